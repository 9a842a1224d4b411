/*
 * inline.h
 *		Inlines an IMMUTABLE evolve function.
 */
#ifndef PD_INLINE_H
#define PD_INLINE_H

#include "nodes/primnodes.h"

extern Node *inline_immutable(FuncExpr *call);

#endif
