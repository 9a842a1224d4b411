/*
 * rebuild.h
 *		Clearing a projection's rows and computing them again.
 */
#ifndef PD_REBUILD_H
#define PD_REBUILD_H

#include "control/choice.h"

extern void rebuild_start(Choice *choice, const char *stream);

#endif
