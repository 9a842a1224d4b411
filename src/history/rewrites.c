/*
 * rewrites.c
 *		Guards the events against an ALTER TABLE that computes a column anew, or takes one away.
 *
 * No snapshot shows the old rows afterwards.  So what each projection has read of them is summed
 * up into a digest, before and after.  A change of type that keeps the events as they were, as
 * from integer to bigint or from json to jsonb, then concerns nobody.  A new map is judged
 * in the same way.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/names.h"
#include "catalog/cache.h"
#include "history/guarded.h"
#include "history/rewrites.h"
#include "history/sightings.h"
#include "store/map.h"

/* May a column's values change with its type?  If not, the server does not read the table, and neither must we. */
static bool
converts_values(Relation table, const char *name, const ColumnDef *wanted)
{
	AttrNumber column = get_attnum(RelationGetRelid(table), name);
	Form_pg_attribute old = column > 0 ? TupleDescAttr(table->rd_att, column - 1) : NULL;
	int32 typmod;
	Type type = LookupTypeName(NULL, wanted->typeName, &typmod, true);
	Oid type_oid = type != NULL ? typeTypeId(type) : InvalidOid;
	Node *value;

	if (type != NULL)
		ReleaseSysCache(type);
	if (old == NULL || type == NULL)
		return false;
	if (wanted->raw_default != NULL)
		return true;
	value = coerce_to_target_type(
		NULL, (Node *) makeVar(1, column, old->atttypid, old->atttypmod, old->attcollation, 0),
		old->atttypid, type_oid, typmod, COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	if (value == NULL)
		return false;
	value = (Node *) expression_planner((Expr *) value);
	while (IsA(value, RelabelType) || IsA(value, CoerceToDomain))
		value = (Node *) (IsA(value, RelabelType) ? ((RelabelType *) value)->arg
												  : ((CoerceToDomain *) value)->arg);
	return !IsA(value, Var);
}

/* The command's actions that set a column's type or its generating expression. */
static List *
list_actions(const AlterTableStmt *command)
{
	List *actions = NIL;

	foreach_ptr(AlterTableCmd, action, command->cmds)
	{
		if (action->subtype == AT_AlterColumnType || compat_sets_expression(action))
			actions = lappend(actions, action);
	}
	return actions;
}

/* May one of these actions change a column that decides what a projection gets? */
static bool
may_change_events(const Store *store, List *actions)
{
	Relation table = table_open(store->events.relid, NoLock);
	List *columns = sightings_list_columns(store, table);
	bool may = false;

	foreach_ptr(AlterTableCmd, action, actions)
		may |= names_contain(columns, action->name) &&
			   (action->subtype != AT_AlterColumnType ||
				converts_values(table, action->name, castNode(ColumnDef, action->def)));
	table_close(table, NoLock);
	return may;
}

/* Returns a Verdict with digests for each lane.  A map matters only to rows that were made of its events. */
static List *
sum_up(Store *store, bool for_map)
{
	List *verdicts = NIL;

	foreach_ptr(Lane, lane, lane_list(store))
	{
		Verdict *verdict;

		CHECK_FOR_INTERRUPTS();
		if (lane->problem != NULL)
			continue;
		verdict = verdict_begin(lane);
		foreach_ptr(Stake, stake, verdict->stakes)
		{
			if (stake->terms.keeps_state && !stake->terms.takes_all_rows)
				stake->ignored_fields = ~(terms_find_fields(stake->projection) | FIELD(EVENT_TYPE));
			else if (for_map)
				stake->applied = NIL;
		}
		if (sightings_digest(lane, verdict) || !for_map)
			verdicts = lappend(verdicts, verdict);
	}
	return verdicts;
}

/* Takes the command's locks, and returns a Verdict with digests for each lane. */
List *
rewrites_begin(const AlterTableStmt *command)
{
	List *actions = list_actions(command);
	Oid relid = actions != NIL ? RangeVarGetRelid(command->relation, NoLock, true) : InvalidOid;
	Store *store = OidIsValid(relid) ? guarded_find_store(relid, false) : NULL;

	foreach_ptr(AlterTableCmd, action, command->cmds)
	{
		if (action->subtype == AT_DropColumn)
			rewrites_lose_column(command->relation, action->name);
	}
	if (store == NULL || !has_privs_of_role(GetUserId(), store->events.owner))
		return NIL;
	verdict_hold_off_rebuilds(store);
	LockRelationOid(relid, AccessExclusiveLock);
	store = guarded_find_store(relid, false);
	if (store == NULL || !may_change_events(store, actions))
		return NIL;
	(void) find_all_inheritors(relid, AccessExclusiveLock, NULL);
	return sum_up(store, false);
}

/* The same before a store gets another map.  The caller has claimed its projections. */
List *
rewrites_begin_map(Store *store)
{
	return sum_up(store, true);
}

/* Which of its events a command concerns is not known. */
static EventSpan
all_applied(const Stake *stake)
{
	return incidents_span(1, ((SeqRange *) llast(stake->applied))->last);
}

/* The fields of an event that come from a column.  The type, which every projection reads, stands for the filter too. */
static uint32
find_fields_of(const Store *store, const char *name)
{
	Relation table = table_open(store->events.relid, AccessShareLock);
	int column = get_attnum(store->events.relid, name) - FirstLowInvalidHeapAttributeNumber;
	uint32 fields = 0;

	for (int field = EVENT_ID; field < MAP_NFIELDS; field++)
	{
		const char *stored = field < EVENT_NFIELDS ? store->columns.fields[field] : NULL;
		Bitmapset *read = NULL;

		if (store->map != NULL)
			pull_varattnos((Node *) map_compile(store, table)->fields[field], 1, &read);
		if (bms_is_member(column, read) || (stored != NULL && strcmp(stored, name) == 0))
			fields |= FIELD(field == MAP_FILTER ? EVENT_TYPE : field);
	}
	table_close(table, AccessShareLock);
	return fields;
}

/* Refuses or records that a column is dropped or renamed, since another may take its place. */
void
rewrites_lose_column(const RangeVar *table, const char *column)
{
	Oid relid = RangeVarGetRelid(table, NoLock, true);
	Store *store = OidIsValid(relid) ? guarded_find_store(relid, false) : NULL;
	bool is_read = false;
	uint32 fields;

	if (store == NULL || !has_privs_of_role(GetUserId(), store->events.owner) ||
		get_attnum(relid, column) <= 0)
		return;
	fields = find_fields_of(store, column);
	foreach_ptr(Projection, projection, cache_list_definitions(cache_get(), store))
		is_read |= projection->kind != KIND_COMPOSITE &&
				   (fields != 0 || names_contain(terms_of(projection).columns, column));
	if (!is_read)
		return;
	verdict_hold_off_rebuilds(store);
	LockRelationOid(relid, AccessExclusiveLock);
	(void) find_all_inheritors(relid, AccessExclusiveLock, NULL);
	foreach_ptr(Lane, lane, lane_list(store))
	{
		Verdict *verdict = verdict_begin(lane);

		CHECK_FOR_INTERRUPTS();
		foreach_ptr(Stake, stake, verdict->stakes)
		{
			if (stake->applied == NIL || !stake->terms.keeps_state)
				continue;
			if (names_contain(stake->terms.columns, column))
				stake->changed = all_applied(stake);
			else if (fields != 0 && !stake->terms.takes_all_rows)
				stake->touched = all_applied(stake);
			stake->touched_fields = fields;
		}
		verdict_enforce(verdict, 0);
	}
}

/* Refuses or records what the command has changed.  Where the events cannot be read any more, that is all of them. */
void
rewrites_end(List *rewritten)
{
	foreach_ptr(Verdict, before, rewritten)
	{
		Store *store;
		Lane *lane;
		bool is_readable;

		CommandCounterIncrement();
		store = guarded_find_store(before->lane->store->events.relid, false);
		lane = store != NULL ? lane_find(store, before->lane->tenant) : NULL;
		foreach_ptr(Stake, stake, before->stakes)
			stake->other_digest = stake->digest;
		is_readable = lane != NULL && lane->problem == NULL && sightings_digest(lane, before);
		foreach_ptr(Stake, stake, before->stakes)
		{
			if (stake->applied == NIL || (is_readable && stake->digest == stake->other_digest))
				continue;
			if (stake->terms.keeps_state)
				stake->changed = all_applied(stake);
			else if (is_readable && DIGEST_COUNT(stake->digest) > DIGEST_COUNT(stake->other_digest))
				stake->missed = all_applied(stake);
		}
		verdict_enforce(before, 0);
	}
}
