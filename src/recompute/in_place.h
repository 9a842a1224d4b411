/*
 * in_place.h
 *		Clearing a projection's rows and computing them again.
 */
#ifndef PD_IN_PLACE_H
#define PD_IN_PLACE_H

#include "catalog/choice.h"
#include "recompute/scratch.h"

extern Extent in_place_extent(Choice *choice, const char *stream);
extern void in_place_check_stream(const Applier *applier, const char *action, const char *stream);
extern void in_place_check_history(Choice *choice, const char *stream, bool force);
extern void in_place_start(Choice *choice, const char *stream, bool force);

#endif
