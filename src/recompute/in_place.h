/*
 * in_place.h
 *		Clearing a projection's rows and computing them again.
 */
#ifndef PD_IN_PLACE_H
#define PD_IN_PLACE_H

#include "catalog/choice.h"
#include "recompute/scratch.h"

typedef enum ErasedRow
{
	ERASED_ROW,
	ERASED_NO_ROW, /* the stream could have a row of its own, but has none */
	ERASED_NOTHING /* the projection has no row for each stream */
} ErasedRow;

extern Extent in_place_extent(Choice *choice, const char *stream);
extern void in_place_check_stream(const Applier *applier, const char *action, const char *stream);
extern void in_place_check_history(Choice *choice, const char *stream, bool force);
extern void in_place_check_rows(Choice *choice, const char *rows, bool force);
extern void in_place_rebuild_rows(Choice *choice, const char *rows, bool force);
extern void in_place_start(Choice *choice, const char *stream, bool force);
extern ErasedRow in_place_erase_stream(const Projection *projection, Lane *lane, Value stream,
									   const char *tenant, List *numbers);

#endif
