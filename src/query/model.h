/*
 * model.h
 *		A query, taken apart into its keys, what is stored for each group, and its results.
 */
#ifndef PD_MODEL_H
#define PD_MODEL_H

#include "catalog/projection.h"
#include "query/analysis.h"

typedef enum SlotRole
{
	SLOT_PART = 0x01, /* 0 in a group's row; in the row of an input, its measure's part */
	SLOT_KEY = 0x02,
	SLOT_STATE = 0x04, /* an aggregate's state, or a value of the row that DISTINCT ON keeps */
	SLOT_INPUT = 0x08, /* an argument of an aggregate whose inputs are stored */
	SLOT_SEAL = 0x10   /* see seal.c */
} SlotRole;

#define ALL_SLOTS 0x1F
#define ALL_INPUTS PG_INT32_MAX

typedef struct Measure Measure;

/* A column of the state table. */
typedef struct Slot
{
	SlotRole role;
	const char *name;
	Var *var;	  /* for it, in a statement's first range table entry */
	Expr *source; /* over the query's FROM; NULL for an aggregate's state and an input's ordinal */
	Measure *measure;
	const char *signature; /* of the aggregate, if its state is of type internal */
} Slot;

/* A call of an aggregate.  It has a state, or stored inputs, or with DISTINCT perhaps both. */
struct Measure
{
	Aggref *call;
	Slot *state;		 /* NULL unless states can be combined */
	int part;			 /* 0 unless inputs are stored */
	Aggref *over_inputs; /* the call, with the slots of those as its arguments */
	int kept;			 /* how many of a group's first inputs can show, or ALL_INPUTS */

	/* Set if it takes its inputs in the order of the events, and can go on from the last. */
	Slot *running; /* its state after that one */
	Slot *value;
	bool is_strict; /* it passes over NULLs */
};

/* A column of the target. */
typedef struct Output
{
	const char *name;
	Expr *value;	 /* over a group's results */
	const Slot *key; /* NULL unless it is part of the target's key */
} Output;

typedef struct Model
{
	Analysis *analysis;
	const char *target;
	const char *state_table;
	const char *secret;
	const char *number_column;
	Expr *number; /* the event's, as a bigint */

	List *slots;
	List *measures;
	const Slot *first_number; /* of the earliest event that a group's row rests on */
	const Slot *last_number;  /* of the latest; NULL unless a measure has a running state */
	const Slot *input_number; /* of the event that an input of such a measure is from */
	const char
		*only;	 /* a condition over the target's key, outside which no group is written; or NULL */
	List *order; /* for DISTINCT ON: what picks a group's row, as ORDER BY items over slots */
	const char *tenant_column; /* of the events table, or NULL */
	bool tenant_keyed;		   /* the key includes it, under the name tenant_id */

	/* A group's results are its keys, and then a value for each measure or state slot. */
	List *results; /* their expressions in the query */
	int nkeys;
	List *outputs;
	Expr *having; /* over the results; may be NULL */

	List *statements; /* see statement.c */
} Model;

extern Model *model_build(const Projection *projection);
extern Model *model_get(const Projection *projection);
extern List *model_list_slots(const Model *model, int roles);
extern List *model_list_key_columns(const Model *model);
extern char *model_write_order(const char *value, const SortGroupClause *clause);
extern void model_break_ties(const Model *model, Query *query);

#endif
