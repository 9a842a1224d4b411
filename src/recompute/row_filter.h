/*
 * row_filter.h
 *		The argument "rows": a condition over a fold's key.
 */
#ifndef PD_ROW_FILTER_H
#define PD_ROW_FILTER_H

#include "recompute/scratch.h"

typedef struct RowFilter
{
	KeyFilter base;
	const char *sql; /* the condition, as the server spells it for the target */

	/* Private. */
	const Target *target;
	ExprState *state;
	ExprContext *context;
} RowFilter;

extern Node *row_filter_parse(Oid relid, List *keys, const char *condition, const char **sql);
extern RowFilter *row_filter_open(const Program *program, const char *condition);
extern RowFilter *row_filter_for_scratch(Scratch *scratch, const char *condition);

/* The key stands in an array of the program's width.  No filter lets every row pass. */
static inline bool
row_filter_passes(const RowFilter *filter, const Datum *key)
{
	return filter == NULL || filter->base.passes(&filter->base, key);
}

#endif
