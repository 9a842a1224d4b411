/*
 * program.h
 *		A fold, compiled: its target, keys and rules.
 */
#ifndef PD_PROGRAM_H
#define PD_PROGRAM_H

#include "catalog/projection.h"
#include "rules/parse.h"
#include "rules/target.h"
#include "store/lane.h"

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
	bool only_inserts; /* it does not hold for a row that exists */
	bool guesses_key;  /* an event for which the key is NULL or fails has no row */
	bool restarts;	   /* takes a document from a compacted stream's snapshot */
} Rule;

/* Does it take the row to tell whether the rule holds? */
static inline bool
rule_depends_on_row(const Rule *rule)
{
	return rule->only_inserts || (rule->where != NULL && rule->where->columns != NULL);
}

typedef struct RuleList
{
	const char *type;
	size_t length;
	List *rules;
	bool archives; /* the stream, if it has a document */
} RuleList;

struct Program;

/*
 * How a fold's rows hold what the rules assign.  In a table, that is a column for
 * each value, and every function is unset.  documents/ keeps the values in JSON.
 * Functions with an evaluator work on the row that it stands on.
 */
typedef struct RowFormat
{
	bool fans_out; /* a key may be an array, which gives a row for each element */

	/* Compiling: how many columns it needs in memory besides the table's. */
	int (*count_extra_columns)(const Projection *projection);
	/* Whether the key leaves out what partitioning has added to the primary key. */
	bool (*is_keyed_by_id)(const Projection *projection, Relation table);
	void (*before_rules)(struct Program *program);
	void (*after_rules)(struct Program *program);
	List *(*lint)(const struct Program *program);

	/* The rules for a type that the format takes although no listed rule names it, or NULL. */
	const RuleList *(*classify)(const struct Program *program, const char *type, size_t length,
								bool listed);
	/* Has another writer applied the event to the row with these values? */
	bool (*has_event)(const struct Program *program, const Datum *values, const bool *nulls,
					  const Event *event);
	/* Of two stored rows with one key, is the first outdated by the second? */
	bool (*is_older)(const struct Program *program, const Datum *values, const bool *nulls,
					 const Datum *other_values, const bool *other_nulls);

	/* Before the first rule meets a row that is new, or has just been loaded. */
	void (*start)(const struct Program *program, Evaluator *evaluator, bool is_new);
	/* Before an expression over the row is evaluated. */
	void (*read)(const struct Program *program, Evaluator *evaluator, const Expression *reader);
	/* Runs a rule's assignments.  False if that leaves no row. */
	bool (*assign)(const struct Program *program, Evaluator *evaluator, const Rule *rule,
				   bool is_new);
	/* Marks the row as deleted.  Only for a program with soft_deletes. */
	void (*mark_deleted)(const struct Program *program, Evaluator *evaluator);
	/* Makes the table's columns what is to be stored.  Only for a program that packs. */
	void (*pack)(const struct Program *program, Evaluator *evaluator);
	/* Carries out the events, as SeqRanges, that have met a RuleList which archives. */
	void (*archive)(const struct Program *program, const Lane *lane, List *events);
} RowFormat;

typedef struct Program
{
	const Projection *projection;
	Environment environment;
	Target target;
	Scope scope; /* of its rules */

	List *rule_lists;
	RuleList *other_types;
	const RowFormat *format;
	void *details;		 /* the format's own */
	bool packs;			 /* values wait in extra columns until the row is written */
	bool soft_deletes;	 /* a deleted row stays, and is marked */
	int json_column;	 /* the one that holds the whole row as JSON, or -1 */
	int modified_column; /* the time of the last write, or -1 */
	Oid shape_relid;
	Expression *row_as_json;

	const Key *key;		/* of the rules that have none of their own */
	List *keys;			/* those that have a text */
	bool stream_keyed;	/* every rule finds its row by the stream's id */
	bool row_is_stream; /* and no two ids give the same key */
	bool tenant_keyed;	/* every rule finds its row by the event's tenant */
	bool uses_tenant_key;
	bool deletes;
	bool independent;	   /* what an event does to a row depends on no other row */
	const char *per_event; /* why each event is written at once, or NULL */
	bool skips_writes;	   /* but for events that change no row's presence or unique columns */

	MemoryContext context;
	uint64 generation;
} Program;

/* All of its RuleLists, with the one for every other type. */
static inline List *
program_all_lists(const Program *program)
{
	List *lists = list_copy(program->rule_lists);

	return program->other_types != NULL ? lappend(lists, program->other_types) : lists;
}

#endif
