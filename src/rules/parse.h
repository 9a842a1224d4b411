/*
 * parse.h
 *		Parses and type-checks the SQL fragments of a projection.
 */
#ifndef PD_PARSE_H
#define PD_PARSE_H

#include "rules/fragment.h"

extern List *parse_assignments(const Scope *scope, const char *text);
extern Expression *parse_condition(const Scope *scope, const char *text);
extern List *parse_values(const Scope *scope, const char *text);
extern Node *parse_coerce(Node *node, Oid type, int32 typmod);
extern Node *parse_call(Oid function, Oid result_type, List *args);
extern Node *parse_row_as_json(const Environment *environment, ColumnRange range, Oid type);

#endif
