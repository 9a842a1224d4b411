/*
 * incidents.c
 *		What has happened to the events that a projection has passed.
 *
 * The guard in history/ writes an incident in the transaction that causes it, for each
 * projection that it concerns.  So one that is created or rebuilt afterwards has a whole
 * history again.  Rebuilds, batches and health() only ask.
 *
 * Transactions that delete events must not wait for each other here.  So the rows have no
 * key: each widens one that nobody else is changing, or else adds its own.
 *
 * The tenants of a conjoined store share a lane.  The removal of one is a reset under the
 * tenant's own key, which matters only once an event of that tenant comes again.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/memo.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "catalog/marks.h"
#include "store/ranges.h"
#include "store/scan.h"

#define OF_PROJECTION(projection)                                                                  \
	value_text((projection)->store->name), value_text((projection)->identity)

#define UNDELIVERED (INCIDENTS(INCIDENT_MISSED) | INCIDENTS(INCIDENT_ARRIVED))
#define STOPPING (UNDELIVERED | INCIDENTS(INCIDENT_RESET))

/* The tenants that have been removed from a conjoined store, as a process knows them for one projection. */
typedef struct RemovedTenants
{
	bool is_read;
	HTAB *hashes;	   /* of their ids; NULL if there are none */
	int64 absent_upto; /* none of them has an event up to this number */
} RemovedTenants;

static const char *const kind_words[] = {"removed", "adopted", "unrecorded", "changed", "redefined",
										 "missed",	"arrived", "reset",		 NULL};

/* The span of events of which only the numbers are known. */
EventSpan
incidents_span(int64 first, int64 last)
{
	return (EventSpan){first, last, DT_NOBEGIN, DT_NOEND, .tenants.any = true, .streams.any = true};
}

/* The index of a hash in the set, or -1. */
static int
find_hash(const NameSet *set, uint64 hash)
{
	for (int i = 0; i < set->count; i++)
	{
		if (set->hashes[i] == hash)
			return i;
	}
	return -1;
}

static void
add_hash(NameSet *set, uint64 hash)
{
	if (set->any || find_hash(set, hash) >= 0)
		return;
	if (set->count < SPAN_MAX_NAMES)
		set->hashes[set->count++] = hash;
	else
		set->any = true;
}

/* NULL, for a name that is not known, makes the set stand for any. */
void
incidents_add_name(NameSet *set, const char *name)
{
	if (name == NULL)
		set->any = true;
	else
		add_hash(set, names_hash(name, 0));
}

/* May the set have this name?  NULL stands for any. */
bool
incidents_has_name(const NameSet *set, const char *name)
{
	return set->any || (name == NULL ? set->count > 0 : find_hash(set, names_hash(name, 0)) >= 0);
}

/* Takes a name out of a set, unless that stands for any. */
void
incidents_drop_name(NameSet *set, const char *name)
{
	int index = set->any ? -1 : find_hash(set, names_hash(name, 0));

	if (index >= 0)
		set->hashes[index] = set->hashes[--set->count];
}

static void
add_names(NameSet *set, const NameSet *other)
{
	set->any |= other->any;
	for (int i = 0; i < other->count; i++)
		add_hash(set, other->hashes[i]);
}

/* Makes a span cover another, which is not empty. */
void
incidents_widen(EventSpan *span, const EventSpan *other)
{
	bool is_empty = span->first == 0;

	span->first = is_empty ? other->first : Min(span->first, other->first);
	span->last = Max(span->last, other->last);
	span->first_time = is_empty ? other->first_time : Min(span->first_time, other->first_time);
	span->last_time = is_empty ? other->last_time : Max(span->last_time, other->last_time);
	add_names(&span->tenants, &other->tenants);
	add_names(&span->streams, &other->streams);
}

/* A set is stored as an array of bigint, or as NULL if it stands for any. */
static Value
pack_names(const NameSet *set)
{
	Datum numbers[SPAN_MAX_NAMES];

	for (int i = 0; i < set->count; i++)
		numbers[i] = UInt64GetDatum(set->hashes[i]);
	return value_if(!set->any, value_int8_array(numbers, set->count));
}

static void
unpack_names(NameSet *set, Value packed)
{
	Datum *numbers;
	int count = 0;

	set->any = packed.isnull;
	if (!set->any)
		deconstruct_array(DatumGetArrayTypeP(packed.datum), INT8OID, sizeof(int64), FLOAT8PASSBYVAL,
						  TYPALIGN_DOUBLE, &numbers, NULL, &count);
	for (int i = 0; i < count; i++)
		add_hash(set, DatumGetUInt64(numbers[i]));
}

/* Adds a row for an incident. */
static void
insert(const Projection *projection, const Incident *incident)
{
	const EventSpan *span = &incident->span;

	tables_insert(TABLE_HISTORY_INCIDENT,
				  VALUES(OF_PROJECTION(projection), value_text(incident->lane_key),
						 value_text(kind_words[incident->kind]), value_int8(span->first),
						 value_int8(span->last),
						 value_of(TIMESTAMPTZOID, TimestampTzGetDatum(span->first_time)),
						 value_of(TIMESTAMPTZOID, TimestampTzGetDatum(span->last_time)),
						 pack_names(&span->tenants), pack_names(&span->streams),
						 value_of(OIDOID, incident->detached), value_time(incident->noted_at),
						 value_int8((int64) incident->digest), value_int8(incident->fields)));
}

/* A projection's Incidents of these kinds, on one lane or, given NULL, on all that there have been. */
List *
incidents_list(const Projection *projection, const Lane *lane, int kinds)
{
	SqlResult rows = tables_select(
		TABLE_HISTORY_INCIDENT, VALUES(OF_PROJECTION(projection),
									   lane != NULL ? value_text(lane_key(lane)) : NO_MORE_VALUES));
	List *incidents = NIL;

	while (sql_next(&rows))
	{
		const char *key = sql_text(sql_skip_to(&rows, "tenant"));
		IncidentKind kind = names_parse_word("kind", sql_text(&rows), kind_words);
		Incident *incident;

		if (!(kinds & INCIDENTS(kind)))
			continue;
		incident = palloc(sizeof(Incident));
		*incident = (Incident){.kind = kind, .lane_key = key, .place = *tables_place(&rows)};
		incident->span.first = sql_int8(&rows);
		incident->span.last = sql_int8(&rows);
		incident->span.first_time = sql_time(&rows);
		incident->span.last_time = sql_time(&rows);
		unpack_names(&incident->span.tenants, sql_value(&rows));
		unpack_names(&incident->span.streams, sql_value(&rows));
		incident->detached = DatumGetObjectId(sql_value(&rows).datum);
		incident->noted_at = sql_time(&rows);
		incident->digest = (uint64) sql_int8(&rows);
		incident->fields = (uint32) sql_int8(&rows);
		incident->is_own = TransactionIdIsCurrentTransactionId(
			HeapTupleHeaderGetXmin(rows.tuples[rows.next_row - 1]->t_data));
		incidents = lappend(incidents, incident);
	}
	return incidents;
}

/* Deletes an incident's row.  False if another transaction has, which then writes what takes its place. */
bool
incidents_delete(const Incident *incident)
{
	return tables_remove(TABLE_HISTORY_INCIDENT, unconstify(ItemPointerData *, &incident->place),
						 false);
}

/* Records an incident, as part of the earlier ones of its kind.  That of a detached partition stays apart, since it may come back. */
void
incidents_add(const Projection *projection, const Lane *lane, Incident noted)
{
	Incident rest = {.kind = noted.kind, .lane_key = lane_key(lane)};
	Incident *merged = OidIsValid(noted.detached) ? &rest : &noted;

	Assert(projection->kind != KIND_COMPOSITE && noted.span.first > 0);
	noted.lane_key = lane_key(lane);
	noted.noted_at = GetCurrentTimestamp();
	foreach_ptr(Incident, earlier, incidents_list(projection, lane, INCIDENTS(noted.kind)))
	{
		if ((!OidIsValid(earlier->detached) || get_rel_relkind(earlier->detached) == '\0') &&
			earlier->fields == noted.fields && incidents_delete(earlier))
		{
			incidents_widen(&merged->span, &earlier->span);
			merged->noted_at = Max(merged->noted_at, earlier->noted_at);
		}
	}
	insert(projection, &noted);
	if (rest.span.first > 0)
		insert(projection, &rest);
}

/* The same for one that has only a kind and a span. */
void
incidents_note(const Projection *projection, const Lane *lane, IncidentKind kind,
			   const EventSpan *span)
{
	incidents_add(projection, lane, (Incident){.kind = kind, .span = *span});
}

/*
 * Records that a lane has begun anew, if the projection has passed any of its events.  "all_gone"
 * says that none of those has survived, which a span without an end then stands for.
 */
void
incidents_note_reset(Projection *projection, Lane *lane, bool all_gone)
{
	int64 passed = shard_applied_upto(shard_read(projection, lane));
	EventSpan span = incidents_span(1, all_gone ? PG_INT64_MAX : passed);

	foreach_ptr(Projection, part, projection_parts(projection))
	{
		if (passed > 0 && part->tables != NIL)
			incidents_note(part, lane, INCIDENT_RESET, &span);
	}
}

/* Records that all of a tenant's events have been deleted, of which the projection has had some. */
void
incidents_note_tenant_gone(const Projection *projection, const char *tenant, const EventSpan *span)
{
	EventSpan numbers = incidents_span(span->first, span->last);

	incidents_note(projection, &(Lane){.tenant = tenant}, INCIDENT_RESET, &numbers);
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

/* A projection's resets under a tenant's key. */
static List *
list_tenant_resets(const Projection *projection, const char *tenant)
{
	return incidents_list(projection, &(Lane){.tenant = tenant}, INCIDENTS(INCIDENT_RESET));
}

/* It may have tenants too whose incidents have been settled since. */
static RemovedTenants *
get_removed_tenants(const Projection *projection)
{
	static Memo memo;
	RemovedTenants *removed =
		memo_get(&memo, projection->generation, projection->id, sizeof(RemovedTenants));
	HASHCTL control = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(uint64),
					   .hcxt = GetMemoryChunkContext(removed)};

	if (removed->is_read)
		return removed;
	foreach_ptr(Incident, incident, incidents_list(projection, NULL, INCIDENTS(INCIDENT_RESET)))
	{
		if (incident->lane_key[0] == '\0')
			continue;
		if (removed->hashes == NULL)
			removed->hashes =
				hash_create("removed tenants", 8, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		(void) hash_search(removed->hashes, &(uint64){names_hash(incident->lane_key, 0)},
						   HASH_ENTER, NULL);
	}
	removed->is_read = true;
	return removed;
}

/*
 * The tenants that were removed from a conjoined store, and have events again that the shard has
 * yet to read.  The projection is the shard's, or a member of it.
 */
List *
incidents_list_returned(const Projection *projection, const Shard *shard)
{
	RemovedTenants *removed =
		projection->store->tenancy == TENANCY_CONJOINED ? get_removed_tenants(projection) : NULL;
	List *returned = NIL;
	LaneScan *scan;
	int64 mark;

	if (removed == NULL || removed->hashes == NULL)
		return NIL;
	mark = marks_read(shard->lane).value;
	scan = scan_open(shard->lane, ForwardScanDirection, InvalidSnapshot);
	for (scan_seek(scan, Max(shard->position, Min(removed->absent_upto, mark)), PG_INT64_MAX);
		 scan->row != NULL; scan_advance(scan))
	{
		bool isnull;
		Datum value = slot_getattr(scan->row->slot, scan->row->columns[EVENT_TENANT_ID], &isnull);
		char *tenant = isnull ? pstrdup(DEFAULT_TENANT) : TextDatumGetCString(value);
		uint64 hash = names_hash(tenant, 0);

		if (hash_search(removed->hashes, &hash, HASH_FIND, NULL) != NULL &&
			!names_contain(returned, tenant))
		{
			if (list_tenant_resets(projection, tenant) != NIL)
				returned = lappend(returned, pstrdup(tenant));
			else
				(void) hash_search(removed->hashes, &hash, HASH_REMOVE, NULL);
		}
		pfree(tenant);
	}
	scan_close(scan);
	if (returned == NIL)
		removed->absent_upto = mark;
	if (hash_get_num_entries(removed->hashes) == 0)
		removed->hashes = NULL;
	return returned;
}

/* Is the set of this one name, and no other? */
static bool
is_only(const NameSet *set, const char *name)
{
	return !set->any && set->count == 1 && incidents_has_name(set, name);
}

/*
 * Forgets what was noted before a time, for rows that have been computed again since: all, or
 * those of a tenant, or of one of its streams.
 */
void
incidents_forget(const Projection *projection, const char *tenant, const char *stream,
				 TimestampTz before)
{
	if (projection->store->tenancy == TENANCY_SINGLE)
		tenant = NULL;
	foreach_ptr(Projection, part, projection_parts(projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, NULL, INCIDENTS_ALL))
		{
			EventSpan *span = &incident->span;
			bool of_lane = incident->lane_key[0] != '\0';
			bool of_tenant = tenant == NULL || (of_lane ? strcmp(incident->lane_key, tenant) == 0
														: is_only(&span->tenants, tenant));
			NameSet *narrowed = stream != NULL ? &span->streams : &span->tenants;
			const char *name = stream != NULL ? stream : tenant;

			if (incident->noted_at > before)
				continue;
			if (of_tenant && (stream == NULL || is_only(&span->streams, stream)))
				incidents_delete(incident);
			else if ((stream != NULL ? of_tenant : !of_lane) && !narrowed->any &&
					 incidents_has_name(narrowed, name) && incidents_delete(incident))
			{
				incidents_drop_name(narrowed, name);
				insert(part, incident);
			}
		}
	}
}

/* The first of a projection's tables that has rows which may be the tenant's or, given NULL, any.  Else NULL. */
static const char *
find_table_with_rows(const Projection *projection, const char *tenant)
{
	foreach_ptr(char, name, projection->tables)
	{
		if (relations_has_rows(names_find_relation(name, false), "tenant_id", tenant))
			return name;
	}
	return NULL;
}

/* SeqRanges that cover the events which have come below the mark, and which a shard has not had. */
List *
incidents_list_arrived(const Shard *shard)
{
	List *numbers = NIL;

	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		foreach_ptr(Incident, incident,
					incidents_list(part, shard->lane, INCIDENTS(INCIDENT_ARRIVED)))
			numbers = ranges_union(
				numbers, list_make1(event_range(incident->span.first, incident->span.last)));
	}
	return numbers;
}

/* Has incidents_check_shard() anything to look at? */
bool
incidents_may_stop(const Shard *shard)
{
	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		if (incidents_list(part, shard->lane, STOPPING) != NIL ||
			incidents_list_returned(part, shard) != NIL)
			return true;
	}
	return false;
}

/* Stops a shard of a conjoined store before a new tenant adds to the rows of a removed one. */
static void
check_returned(const Projection *projection, const Shard *shard)
{
	foreach_ptr(char, tenant, incidents_list_returned(projection, shard))
	{
		const char *table = find_table_with_rows(projection, tenant);

		if (table != NULL)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(
					"tenant \"%s\" was removed and has events again, and table %s has rows of those that are gone; rebuild that tenant, or call resume() to keep them",
					tenant, table));
		incidents_forget(projection, tenant, NULL, DT_NOEND);
	}
}

/* Raises the error that stops a shard which lacks some events. */
void
incidents_refuse_missed(const Projection *projection, const EventSpan *span)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg(
			"events numbered from " INT64_FORMAT " to " INT64_FORMAT
			" cannot be delivered, since they came after the shard had passed their numbers, or went before it had read them; %s to take in what is there, or call resume() to go on without them",
			span->first, span->last,
			projection->tables != NIL ? "rebuild the projection" : "rewind the projection"));
}

/*
 * Raises the error that stops a shard whose past is lost.  One that has kept no rows over a reset
 * starts afresh.  Since a test suite clears the rows just after the events, they are objected to
 * only once there are new events to apply.
 *
 * Returns the Incidents of events that have arrived above the position, for the caller to settle.
 */
List *
incidents_check_shard(const Shard *shard, bool has_events)
{
	List *ahead = NIL;

	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, shard->lane, STOPPING))
		{
			const char *table;

			if (incident->kind == INCIDENT_ARRIVED && incident->span.first > shard->position)
			{
				ahead = lappend(ahead, incident);
				continue;
			}
			if (incident->kind != INCIDENT_RESET)
				incidents_refuse_missed(part, &incident->span);
			table = find_table_with_rows(part, shard->lane->tenant);
			if (table != NULL && !has_events)
				continue;
			if (table != NULL)
				ereport(
					ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg(
						"the %s, and table %s has rows of the events that are gone; rebuild the projection, or call resume() to keep them",
						shard->lane->tenant != NULL ? "tenant was removed or reset"
													: "store was reset",
						table));
			foreach_ptr(Incident, moot,
						incidents_list(part, shard->lane, INCIDENTS_ALL & ~UNDELIVERED))
				incidents_delete(moot);
		}
		check_returned(part, shard);
	}
	return ahead;
}

/*
 * For an operator who lets a shard go on as it is.  The rows that it has kept over a reset are from
 * then on rows whose events are gone.  Returns whether all of those are, so that its position is void.
 */
bool
incidents_accept(const Shard *shard)
{
	/* Changed events and functions stop no shard, so ending a pause is no decision about them. */
	int changes = INCIDENTS(INCIDENT_CHANGED) | INCIDENTS(INCIDENT_REDEFINED);
	int kinds = STOPPING | (shard->state == SHARD_LIVE ? changes : 0);
	bool all_gone = false;

	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, shard->lane, kinds))
		{
			incidents_delete(incident);
			all_gone |= incident->kind == INCIDENT_RESET && incident->span.last == PG_INT64_MAX;
			if (incident->kind == INCIDENT_RESET &&
				find_table_with_rows(part, shard->lane->tenant) != NULL)
				incidents_note(part, shard->lane, INCIDENT_ADOPTED, &incident->span);
		}

		/* The removal of such a tenant's events stays on record. */
		foreach_ptr(char, tenant, incidents_list_returned(part, shard))
		{
			foreach_ptr(Incident, incident, list_tenant_resets(part, tenant))
				incidents_delete(incident);
		}
	}
	return all_gone;
}

/* For a rewind, which delivers the missed events above its floor.  One to the beginning takes the tables as they are. */
void
incidents_accept_rewind(const Shard *shard, int64 floor)
{
	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, shard->lane, UNDELIVERED))
		{
			if (floor < incident->span.first)
				incidents_delete(incident);
		}
	}
	if (floor > 0)
		return;
	(void) incidents_accept(shard);
	emptied_forget(shard->projection);
}
