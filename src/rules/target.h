/*
 * target.h
 *		What a fold must know about the table that it writes.
 */
#ifndef PD_TARGET_H
#define PD_TARGET_H

#include "utils/rel.h"

#include "rules/expression.h"

typedef struct KeyColumn
{
	int column;
	Oid equality;
	FmgrInfo hash;
	FmgrInfo equal;
} KeyColumn;

/* The table's columns are the first of the environment's. */
typedef struct Target
{
	Oid relid;
	const char *name; /* qualified and quoted */
	TupleDesc desc;
	Oid array_type; /* of its row type */
	bool partitioned;
	bool has_checks;
	bool has_generated;
	bool has_stricter_partition; /* with constraints or generation expressions of its own */
	bool has_unique;			 /* a further unique index or an exclusion constraint */
	Bitmapset *unique_columns;	 /* that these depend on */
	List *index_expressions;	 /* those that could raise an error */
	List *relids;				 /* it and its partitions */
	List *key_names;			 /* of their primary key constraints */
	int nkeys;
	KeyColumn keys[INDEX_MAX_KEYS];
	const char *tenant_setting; /* that must name a row's tenant, or NULL */
	const char *per_event;		/* why each event must be written at once, or NULL */
} Target;

extern Oid target_find(const char *name);
extern Relation target_open(const char *name, AclMode rights, LOCKMODE mode);
extern void target_describe(Target *target, Environment *environment, Relation table,
							int extra_columns, bool by_id);
extern void target_describe_column(Environment *environment, int index, Form_pg_attribute attribute,
								   Node *default_expr);
extern int target_find_column(const Target *target, const char *name);

#endif
