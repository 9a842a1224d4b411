/*
 * fragment.h
 *		A piece of a user's SQL in the server's parser, and what its names mean.
 */
#ifndef PD_FRAGMENT_H
#define PD_FRAGMENT_H

#include "parser/parse_node.h"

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
	const char *id_name; /* a further name that can be read, or NULL ... */
	int id_column;		 /* ... and its column */
} Scope;

typedef struct Fragment
{
	const Scope *scope;
	const char *text;
	const char *prefix;
	ParseState *state;
	ErrorContextCallback callback;
} Fragment;

extern Node *fragment_begin(Fragment *fragment, const Scope *scope, const char *prefix,
							const char *text, const char *suffix);
extern void fragment_end(Fragment *fragment);
extern int fragment_find_column(const Environment *environment, ColumnRange range,
								const char *name);

#endif
