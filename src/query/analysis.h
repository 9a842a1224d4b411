/*
 * analysis.h
 *		Parses a projection's query, and refuses one that cannot be kept current.
 */
#ifndef PD_ANALYSIS_H
#define PD_ANALYSIS_H

#include "nodes/parsenodes.h"

#include "base/compat.h"

typedef struct Analysis
{
	Query *query;
	Oid relid;	   /* the one table that it reads */
	List *path;	   /* range table indexes, through the subqueries in FROM and down to the table */
	List *columns; /* the table's column names by number; empty where one was dropped */
	List *read;	   /* those that the query uses */
} Analysis;

extern Analysis *analysis_parse(const char *text);
extern bool analysis_is_repeatable(Oid function);
extern bool analysis_is_column(const Analysis *analysis, const Node *value, const char *column);
extern Expr *analysis_expose(Analysis *analysis, const char *column);
extern Query *analysis_copy_over(const Analysis *analysis, Query *rows);
COMPAT_NORETURN extern void analysis_refuse(const char *construct, const char *reason,
											const char *hint);

#endif
