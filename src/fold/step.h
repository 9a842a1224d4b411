/*
 * step.h
 *		One event's way through a fold's rules.
 */
#ifndef PD_STEP_H
#define PD_STEP_H

#include "applier/applier.h"
#include "fold/rows.h"

/* What one event did to one row. */
typedef struct FoldChange
{
	const char *outcome;
	Datum row; /* jsonb, or 0 if there is no row */
} FoldChange;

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

	/* Of the current attempt. */
	Evaluator *evaluator;
	RowSet *rows;
	MemoryContext match_context;
	ResultRelInfo *checks; /* with the two below, set up on first use */
	EState *checks_state;
	TupleTableSlot *checks_slot;
	const Rule *rule; /* being evaluated, for the error's context */
	bool must_write;  /* for a program that skips writes */
	bool previewing;
	List *changes;

	List *archived; /* the events that are to archive their streams, as SeqRanges */

	/* Of an attempt that keeps its rows in memory, and can go on after an error. */
	bool in_memory;
	Match match;	   /* of the event in hand */
	int64 done_seq_id; /* of the last event that is done with */
} Fold;

extern void step_match(Fold *fold, const Event *event, Match *match);
extern void step_apply(Fold *fold, const Event *event, Match *match);
extern void step_check_out(Fold *fold, Row *row);
extern void step_list_candidates(Fold *fold, Event *event, Row *(*get_row)(RowSet *, const Datum *),
								 List **rows);
extern Row *step_enter_default_row(Fold *fold, const Event *event);

#endif
