/*
 * scratch.h
 *		A fold that computes a projection's rows beside the live ones.
 */
#ifndef PD_SCRATCH_H
#define PD_SCRATCH_H

#include "fold/step.h"
#include "pass/pass.h"

/* The rows that are computed again. */
typedef struct Extent
{
	Projection *projection;
	List *lanes;
	const char *tenant; /* NULL for all */
	const char *stream; /* likewise */
	const char *rows;	/* likewise; a condition over the key */
} Extent;

typedef struct Scratch
{
	Extent extent;
	Fold *fold;
	const Program *program;
	Evaluator *evaluator; /* for looking at rows outside a pass */
	List *live;			  /* the tables that no rule may read: its own, and its composite's */

	Bitmapset *compared; /* the columns that rules set, or once did */
	Bitmapset *inputs;	 /* those that they only read */
	List *serials;		 /* Assignments of the defaults that are put off until a row is inserted */
} Scratch;

/* Gets a row of the table, in arrays of the program's width. */
typedef void (*StoredVisitor)(Scratch *scratch, Datum *values, bool *nulls, void *arg);

extern Extent scratch_extent(Projection *projection, List *lanes, const char *tenant);
extern Scratch *scratch_open(const Extent *extent, RowStorage *storage);
extern Pass scratch_make_pass(Scratch *scratch, Lane *lane);
extern void scratch_run(Scratch *scratch, Pass *pass);
extern void scratch_list_rows(Scratch *scratch, List *numbers, RowSet *rows);
extern void scratch_check_recomputable(const Scratch *scratch);
extern void scratch_check_tenant(const Program *program);
extern void scratch_close(Scratch *scratch);
extern int scratch_stream_column(const Program *program);
extern char *scratch_text(const Scratch *scratch, const Datum *values, const bool *nulls,
						  int column);
extern void scratch_visit_stored(Scratch *scratch, Snapshot snapshot, StoredVisitor visit,
								 void *arg);

COMPAT_NORETURN extern void scratch_refuse(const Projection *projection, const char *reason);

#endif
