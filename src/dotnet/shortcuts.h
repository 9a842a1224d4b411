/*
 * shortcuts.h
 *		Quicker equals of the three jsonb functions that rules spend their time in.
 */
#ifndef PD_SHORTCUTS_H
#define PD_SHORTCUTS_H

#include "nodes/execnodes.h"

extern void shortcuts_install(ExprState *state);

#endif
