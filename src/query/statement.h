/*
 * statement.h
 *		Plans and runs the statements of a query projection.
 */
#ifndef PD_STATEMENT_H
#define PD_STATEMENT_H

#include "nodes/params.h"
#include "utils/queryenvironment.h"

#include "query/model.h"

/* A statement's parameters: the first and the last number of a range, and its tenants or NULL. */
#define STATEMENT_PARAMS 3

/* A statement before it is planned. */
typedef struct Draft
{
	const char *sql;   /* NULL for the projection's query itself */
	List *expressions; /* those that statement_embed() has put into the text */
	AggSplit split;	   /* whether its aggregates take or give states instead of values */

	/* If set, it has the query's FROM and WHERE, with this condition on the table's rows. */
	const char *condition;
	Oid relid; /* the events table, or a partition */
} Draft;

/* May change a row that is about to be stored. */
typedef void (*RowHook)(const Model *model, Datum *values, bool *nulls);

/* What a statement is run with.  The rows that it returns are added to "into". */
typedef struct Execution
{
	Model *model;
	QueryEnvironment *environment;
	ParamListInfo params;
	Snapshot snapshot; /* unset: the latest */
	EphemeralNamedRelation into;
	RowHook hook;
	const NullableDatum *seed; /* if set, the state from which its one aggregate starts */
} Execution;

/* Writes a statement.  The measure is NULL unless it is for one. */
typedef void (*Drafter)(Draft *draft, const Model *model, const Measure *measure);

extern char *statement_embed(Draft *draft, const void *expression);
extern EphemeralNamedRelation statement_add_rows(QueryEnvironment *environment, const char *name,
												 TupleDesc desc);
extern void statement_run(const Execution *execution, Drafter drafter, const Measure *measure,
						  Oid relid);
extern void statement_run_once(const Execution *execution, const Draft *draft, bool isolates_rows);

#endif
