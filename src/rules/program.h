/*
 * program.h
 *		A fold, compiled: its target, keys and rules.
 */
#ifndef PD_PROGRAM_H
#define PD_PROGRAM_H

#include "catalog/projection.h"
#include "rules/parse.h"
#include "rules/target.h"

/* The most documents that one event may change. */
#define MAX_FAN_OUT 10000

/* An expression for each column of the primary key. */
typedef struct Key
{
	const char *text;
	Expression *parts[INDEX_MAX_KEYS];
	int fan_out; /* the part that yields an array, or -1 */
} Key;

typedef struct Rule
{
	const char *label;
	const Key *key;
	Expression *where;
	List *set; /* Assignments */
	bool deletes;
	bool inserts;
	bool restarts; /* takes a document from a compacted stream's snapshot */
} Rule;

typedef struct RuleList
{
	const char *type;
	size_t length;
	List *rules;
	bool archives; /* the stream, if it has a document */
} RuleList;

typedef struct Program
{
	const Projection *projection;
	Environment environment;
	Target target;
	Scope scope; /* of its rules */

	List *rule_lists;
	RuleList *other_types;
	struct Document *document; /* NULL for a table */
	Oid shape_relid;
	Expression *row_as_json;

	const Key *key;		/* of the rules that have none of their own */
	List *keys;			/* those that have a text */
	bool stream_keyed;	/* every rule finds its row by the stream's id */
	bool row_is_stream; /* and no two ids give the same key */
	bool tenant_keyed;	/* every rule finds its row by the event's tenant */
	bool uses_tenant_key;
	bool deletes;
	const char *per_event; /* why each event is written at once, or NULL */
	bool skips_writes;	   /* but for events that change no row's presence or unique columns */

	MemoryContext context;
	uint64 generation;
} Program;

#endif
