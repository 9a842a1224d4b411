/*
 * step.h
 *		One event's way through a fold's rules.
 */
#ifndef PD_STEP_H
#define PD_STEP_H

#include "applier/applier.h"
#include "fold/rows.h"

/* An event's first rule that may apply, and the rows that it concerns. */
typedef struct Match
{
	int rule; /* past the last if there is none */
	int nrows;
	Row **rows;
	Row *only_row;
} Match;

typedef struct Fold
{
	Applier base;
	const Program *program;
	Relation table;
	bool defers_checks; /* the write follows at once, or a trigger may yet mend the row */

	/* See fold_detach().  Whoever calls that may set the others. */
	RowStorage *storage;
	const KeyFilter *filter;
	RowSet *listed;		 /* if set, the events' rows are entered here, and no rule runs */
	bool skips_archived; /* an archived event begins no row */

	/* Is told what a rule has done to a row.  That is jsonb, or 0 if there is none. */
	void (*on_change)(void *arg, const char *outcome, Datum row);
	void *on_change_arg;

	/* Of the current attempt. */
	Evaluator *evaluator;
	RowSet *rows;
	MemoryContext match_context;
	ResultRelInfo *checks; /* with the two below, set up on first use */
	EState *checks_state;
	TupleTableSlot *checks_slot;
	const Rule *rule; /* being evaluated, for the error's context */
	bool must_write;  /* for a program that skips writes */

	List *archived; /* the events that are to archive their streams, as SeqRanges */
} Fold;

extern void step_match(Fold *fold, const Event *event, Match *match);
extern void step_apply(Fold *fold, const Event *event, Match *match);
extern void step_check_out(Fold *fold, Row *row);
extern void step_list_candidates(Fold *fold, const Event *event,
								 Row *(*get_row)(RowSet *, const Datum *) );
extern Row *step_enter_default_row(Fold *fold, const Event *event);

#endif
