/*
 * expression.h
 *		SQL expressions over an event and a row, planned once and evaluated in memory.
 */
#ifndef PD_EXPRESSION_H
#define PD_EXPRESSION_H

#include "nodes/execnodes.h"
#include "nodes/plannodes.h"
#include "utils/jsonb.h"

#include "store/store.h"

typedef struct Expression
{
	int number;
	Oid type;
	Expr *expr;			/* for the expression evaluator, or ... */
	PlannedStmt *plan;	/* ... with a subquery, for the executor */
	Bitmapset *columns; /* those of the row that it reads */
	bool looks_up;		/* it reads a table, or has a function that may */
	List *payload_keys; /* the constants in e.data->'Key' */
} Expression;

/* What an assignment does with the column's old value.  With any but the first, NULL gives NULL. */
typedef enum OwnUse
{
	OWN_NOT_NEEDED,
	OWN_COPIED,	 /* x = x */
	OWN_CHANGED, /* x = upper(x) */
	OWN_ADDED_TO /* x = x + 1 */
} OwnUse;

typedef struct Assignment
{
	int column;
	Expression *value;
	bool from_json; /* the value is jsonb, which is read as the column's type in .NET's format */
	OwnUse own_use;
	bool may_clear;	  /* the rule spells out a NULL, or has nullif() */
	bool needs_value; /* the event fails if the column is NULL beforehand; see counters.c */
} Assignment;

/* A column of the row that the rules work on: the target's, or a document's member. */
typedef struct Column
{
	const char *name; /* NULL if it has been dropped */
	Oid type;
	int32 typmod;
	Oid collation;
	int16 length;
	bool by_value;

	const char *read_only; /* why a rule may not assign it, or NULL */
	bool is_key;
	bool is_member;			  /* of a document, and not in the table */
	bool not_null;			  /* in the table */
	bool required;			  /* NOT NULL, in the table or among a document's members */
	bool assigned;			  /* an existing row's value can change */
	Node *default_expr;		  /* before planning, for SET x = DEFAULT */
	Expression *initial;	  /* for a new row; NULL for NULL */
	Expression *generated;	  /* computed after each event */
	Expression *domain_check; /* for a new row, if it is still NULL */
} Column;

#define HIDDEN_INT8_COLUMN                                                                         \
	((Column){.type = INT8OID, .typmod = -1, .length = sizeof(int64), .by_value = true})

/* What a projection's expressions share, and what they turn out to need. */
typedef struct Environment
{
	const Store *store;
	int ncolumns;
	Column *columns;

	int nexpressions;
	uint32 fields;		 /* of the event */
	uint32 named_fields; /* those that are read by themselves, not as part of the whole event */
	bool has_subquery;	 /* such a plan holds no locks, and is good for one transaction */
	bool has_volatile;	 /* a function that may, like pg_notify(), keep memory */
	bool reads_settings; /* through current_setting() */
	List *relations;	 /* that subqueries read */
	Oid opaque_function; /* a user's function that may read any table */
} Environment;

/* One event and one row at a time. */
typedef struct Evaluator
{
	const Environment *environment;
	const Event *event;
	Datum *values; /* a working copy of the row */
	bool *nulls;
	Datum *new_values; /* those of a SET list, before they are stored */
	bool *new_nulls;
	JsonbValue *sources;  /* for each column, what an Assignment from_json has last read */
	const Column *column; /* being assigned or read, for an error to name */

	ExprContext *context; /* results live in its per-tuple memory */
	ExprState **states;
} Evaluator;

extern Node *expression_field(const Environment *environment, EventField field);
extern Node *expression_event(const Environment *environment);
extern Node *expression_column(const Environment *environment, int column);
extern bool expression_is_field(const Node *node, EventField field);
extern bool expression_is_column(const Node *node, int column);
extern Node *expression_wipe_failure(Oid type);
extern void expression_check_fields(const Environment *environment);
extern Node *expression_from_catalog(const Environment *environment, Node *stored, Oid relid);
extern Expression *expression_plan(Environment *environment, Node *node);
extern Assignment *expression_assignment(int column, Expression *value);

extern Evaluator *expression_begin(const Environment *environment);
extern Datum expression_evaluate(Evaluator *evaluator, const Expression *expression, bool *isnull);
extern void expression_assign(Evaluator *evaluator, int column, const Expression *expression);
extern void expression_assign_all(Evaluator *evaluator, List *assignments);
extern void expression_end(Evaluator *evaluator);

/* Can its expressions be evaluated twice, and in another process, without anyone noticing? */
static inline bool
expression_is_portable(const Environment *environment)
{
	return !environment->has_subquery && !environment->has_volatile &&
		   !environment->reads_settings && !OidIsValid(environment->opaque_function);
}

static inline void
expression_set(Evaluator *evaluator, int column, Datum value)
{
	evaluator->values[column] = value;
	evaluator->nulls[column] = false;
}

#endif
