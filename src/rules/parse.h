/*
 * parse.h
 *		Parses and type-checks the SQL fragments of a projection.
 */
#ifndef PD_PARSE_H
#define PD_PARSE_H

#include "rules/expression.h"

/* The columns [first, end) of the row. */
typedef struct ColumnRange
{
	int first;
	int end;
} ColumnRange;

/* What the names in a fragment mean.  "e" is always the event. */
typedef struct Scope
{
	Environment *environment;
	const char *label; /* the fragment, for messages */
	const char *row_name;
	ColumnRange readable;
	ColumnRange assignable;
} Scope;

extern List *parse_assignments(const Scope *scope, const char *text);
extern Expression *parse_condition(const Scope *scope, const char *text);
extern List *parse_values(const Scope *scope, const char *text);
extern Node *parse_coerce(Node *node, Oid type, int32 typmod);
extern Node *parse_call(Oid function, Oid result_type, List *args);
extern Node *parse_row(List *fields, Oid type);
extern Node *parse_row_as_json(const Environment *environment, ColumnRange range, Oid type);

#endif
