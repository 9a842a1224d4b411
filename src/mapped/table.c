/*
 * table.c
 *		Any append-only table as a source, through a map from its rows to events.
 *
 * Such a store has one lane.  A mapped tenant_id makes it conjoined.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_sequence.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/names.h"
#include "mapped/lookup.h"
#include "mapped/removal.h"
#include "mapped/table.h"
#include "store/scan.h"

/* A store's details, once only its sequence can be the problem. */
static const char *const sequence_hint = "Set seq_id to a serial or identity column, or pass the "
										 "sequence from which each writer draws its numbers.";

/* The sequence whose next value is the column's default, with nothing done to it; or none. */
static Oid
default_sequence(Oid relid, AttrNumber column)
{
	Relation catalog = table_open(AttrDefaultRelationId, AccessShareLock);
	Node *value = NULL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&keys[0], Anum_pg_attrdef_adrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	ScanKeyInit(&keys[1], Anum_pg_attrdef_adnum, BTEqualStrategyNumber, F_INT2EQ,
				Int16GetDatum(column));
	scan = systable_beginscan(catalog, AttrDefaultIndexId, true, NULL, 2, keys);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
		value = strip_implicit_coercions(stringToNode(TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_attrdef_adbin, catalog->rd_att, &isnull))));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	if (value == NULL || !IsA(value, FuncExpr) || ((FuncExpr *) value)->funcid != F_NEXTVAL)
		return InvalidOid;
	value = linitial(((FuncExpr *) value)->args);
	return IsA(value, Const) ? DatumGetObjectId(((Const *) value)->constvalue) : InvalidOid;
}

/* Finds the sequence that fills the column of numbers, or else says what is wrong. */
static const char *
find_sequence(Store *store)
{
	const TableMap *map = store->map;
	Oid relid = store->events.relid;
	AttrNumber column = get_attnum(relid, map->number_column);
	Oid given = map->sequence != NULL ? names_find_relation(map->sequence, true) : InvalidOid;

	store->sequence = default_sequence(relid, column);
	if (sequence_is_identity(relid, column))
		store->sequence = sequence_owned_by(relid, column);

	if (map->sequence == NULL)
		return OidIsValid(store->sequence)
				   ? NULL
				   : psprintf("no sequence fills column \"%s\" of table %s, so a lower number can "
							  "appear at any time",
							  map->number_column, map->events);
	if (get_rel_relkind(given) != RELKIND_SEQUENCE)
		return psprintf("there is no sequence %s", map->sequence);
	if (OidIsValid(store->sequence) && store->sequence != given)
		return psprintf("column \"%s\" is filled by sequence %s, not %s", map->number_column,
						names_of_relation(store->sequence), map->sequence);
	store->sequence = given;
	return NULL;
}

/* Only the table itself, or its partitions, are read. */
static bool
has_unread_children(Oid relid)
{
	bool partitioned = get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE;
	ListCell *cell;

	for_each_from(cell, find_all_inheritors(relid, NoLock, NULL), 1)
	{
		if (!partitioned || get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			return true;
	}
	return false;
}

static const char *
find_problem(Store *store)
{
	const char *problem;
	const TableMap *map = store->map;
	Oid relid = store->events.relid;
	Oid type = get_atttype(relid, get_attnum(relid, map->number_column));

	if (!OidIsValid(relid))
		return psprintf("table %s does not exist", map->events);

	/* The name may have come to mean the table of a role that has never seen the expressions. */
	if (store->events.owner != map->owner)
		return psprintf("table %s has changed its owner, and must be attached again", map->events);
	if (!OidIsValid(type) || !scan_is_number_type(getBaseType(type)))
		return psprintf("table %s has no column \"%s\" of an integer type", map->events,
						map->number_column);
	if (has_unread_children(relid))
		return psprintf("table %s has a child table or a foreign partition, which cannot be read",
						map->events);
	store->details = unconstify(char *, sequence_hint);
	if (store->replica)
		return NULL;
	problem = find_sequence(store);

	/* The mark shows the sequence's value, and the owner can change the default at any time. */
	if (problem == NULL && pg_class_aclmask(store->sequence, store->events.owner,
											ACL_USAGE | ACL_SELECT | ACL_UPDATE, ACLMASK_ANY) == 0)
		return psprintf("the owner of table %s has no rights on sequence %s", store->map->events,
						names_of_relation(store->sequence));
	return problem;
}

static void
describe(Store *store)
{
	const TableMap *map = store->map;

	store->events_name = store->streams_name = map->events;
	store->events = store->streams = store_describe_table(names_find_relation(map->events, true));
	store->namespace = get_rel_namespace(store->events.relid);
	store->columns.fields[EVENT_SEQ_ID] = map->number_column;
	store->tenancy = map_has_field(store, "tenant_id") ? TENANCY_CONJOINED : TENANCY_SINGLE;
	store->text_streams = !map->uuid_streams;
	store->problem = find_problem(store);
	store->relids = list_make2_oid(store->events.relid, store->sequence);
}

static void
report_problem(const Store *store)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot serve store \"%s\": %s", store->name, store->problem),
			errhint("%s", store->details != NULL && !store->replica
							  ? (char *) store->details
							  : "Mend the table or the arguments, and attach the store again."));
}

static int64
sequence_start(Oid sequence)
{
	HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence));
	int64 start;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for sequence %u", sequence);
	start = ((Form_pg_sequence) GETSTRUCT(tuple))->seqstart;
	ReleaseSysCache(tuple);
	return start;
}

/* Refuses a table whose rows show that its sequence does not say which numbers are to come. */
static void
prepare(Store *store)
{
	const char *column = store->map->number_column;
	Lane *lane = lane_find(store, NULL);
	int64 highest;
	LaneState state;

	if (store->replica)
		return;

	highest = scan_last_event(lane, PG_INT64_MAX, NULL);
	state = lane_lock(lane);
	sequence_check_safe(&state.sequence);
	if (highest > state.sequence.value)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("column \"%s\" has numbers that sequence %s has not given out", column,
				   names_of_relation(store->sequence)),
			errdetail("The highest is " INT64_FORMAT ", and the sequence is at " INT64_FORMAT
					  ". If the client makes its own numbers, a lower one can appear at any time.",
					  highest, state.sequence.value),
			errhint("If the rows were imported, run SELECT setval(%s, " INT64_FORMAT ");",
					quote_literal_cstr(names_of_relation(store->sequence)), highest));
	if (scan_has_unnumbered(lane) || scan_has_below_one(lane) ||
		(highest == 0 && state.sequence.value == 0 && sequence_start(store->sequence) < 1))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the numbers in column \"%s\" must start at 1 or above", column),
				errdetail("A row with a lower number, or with NULL, would never be delivered."),
				errhint("Add an identity column, and set seq_id to that."));
	lane_unlock(state.leaves);

	/* The stores that are recognized lock a stream while they number its next event. */
	if (strcmp(store->map->kind, TABLE_KIND) == 0)
		lookup_check_versions(store);
}

static bool
is_filler(const char *type, size_t length)
{
	return false;
}

/* It is never partitioned by tenant, and append() refuses it. */
const SourceRoutine table_source = {
	.describe = describe,
	.report_problem = report_problem,
	.prepare = prepare,
	.is_filler = is_filler,
	.list_stream_events = lookup_stream_events,
	.list_stream_tenants = lookup_stream_tenants,
	.stream_has_type = lookup_stream_has_type,
	.sample_stream_types = lookup_stream_types,
	.has_streams = lookup_has_tenant,
	.remove_stream = removal_of_stream,
	.trim = removal_of_old,
};
