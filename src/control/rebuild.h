/*
 * rebuild.h
 *		Clearing a projection's rows and computing them again.
 */
#ifndef PD_REBUILD_H
#define PD_REBUILD_H

#include "control/choice.h"
#include "recompute/scratch.h"

extern Extent rebuild_extent(Choice *choice, const char *stream);
extern void rebuild_check_stream(const Applier *applier, const char *action, const char *stream);
extern void rebuild_check_history(Choice *choice, const char *stream, bool force);
extern void rebuild_start(Choice *choice, const char *stream, bool force);

#endif
