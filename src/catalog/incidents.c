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
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/names.h"
#include "base/relations.h"
#include "catalog/incidents.h"
#include "catalog/losses.h"

#define OF_PROJECTION(projection)                                                                  \
	value_text((projection)->store->name), value_text((projection)->identity)

#define STOPPING (INCIDENTS(INCIDENT_MISSED) | INCIDENTS(INCIDENT_RESET))

static const char *const kind_words[] = {"removed", "adopted", "unrecorded", "changed",
										 "missed",	"reset",   NULL};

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
						 value_of(OIDOID, incident->detached), value_time(incident->noted_at)));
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
		incident->is_own = TransactionIdIsCurrentTransactionId(
			HeapTupleHeaderGetXmin(rows.tuples[rows.next_row - 1]->t_data));
		incidents = lappend(incidents, incident);
	}
	return incidents;
}

/* Deletes an incident's row.  False if another transaction has, which then writes what takes its place. */
static bool
take(const Incident *incident)
{
	return tables_remove(TABLE_HISTORY_INCIDENT, unconstify(ItemPointerData *, &incident->place),
						 false);
}

void
incidents_delete(const Incident *incident)
{
	(void) take(incident);
}

/* Records an incident, as part of the earlier ones of its kind.  That of a detached partition stays apart, since it may come back. */
void
incidents_note(const Projection *projection, const Lane *lane, IncidentKind kind,
			   const EventSpan *span, Oid detached)
{
	Incident noted = {.kind = kind,
					  .lane_key = lane_key(lane),
					  .span = *span,
					  .detached = detached,
					  .noted_at = GetCurrentTimestamp()};
	Incident rest = {.kind = kind, .lane_key = noted.lane_key};
	Incident *merged = OidIsValid(detached) ? &rest : &noted;

	Assert(projection->kind != KIND_COMPOSITE && span->first > 0);
	foreach_ptr(Incident, earlier, incidents_list(projection, lane, INCIDENTS(kind)))
	{
		if ((!OidIsValid(earlier->detached) || get_rel_relkind(earlier->detached) == '\0') &&
			take(earlier))
		{
			incidents_widen(&merged->span, &earlier->span);
			merged->noted_at = Max(merged->noted_at, earlier->noted_at);
		}
	}
	insert(projection, &noted);
	if (rest.span.first > 0)
		insert(projection, &rest);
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
			incidents_note(part, lane, INCIDENT_RESET, &span, InvalidOid);
	}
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
					 incidents_has_name(narrowed, name) && take(incident))
			{
				incidents_drop_name(narrowed, name);
				insert(part, incident);
			}
		}
	}
}

/* The first of a projection's tables that has rows which may be the lane's, or NULL. */
static const char *
find_table_with_rows(const Projection *projection, const Lane *lane)
{
	foreach_ptr(char, name, projection->tables)
	{
		if (relations_has_rows(names_find_relation(name, false), "tenant_id", lane->tenant))
			return name;
	}
	return NULL;
}

/* Has incidents_check_shard() anything to look at? */
bool
incidents_may_stop(const Shard *shard)
{
	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		if (incidents_list(part, shard->lane, STOPPING) != NIL)
			return true;
	}
	return false;
}

/*
 * Raises the error that stops a shard whose past is lost.  One that has kept no rows over a reset
 * starts afresh.  Since a test suite clears the rows just after the events, they are objected to
 * only once there are new events to apply.
 */
void
incidents_check_shard(const Shard *shard, bool has_events)
{
	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, shard->lane, STOPPING))
		{
			const char *table;

			if (incident->kind == INCIDENT_MISSED)
				ereport(
					ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg(
						"events numbered from " INT64_FORMAT " to " INT64_FORMAT
						" cannot be delivered, since they came after the shard had passed their numbers, or went before it had read them; %s to take in what is there, or call resume() to go on without them",
						incident->span.first, incident->span.last,
						part->tables != NIL ? "rebuild the projection" : "rewind the projection"));
			table = find_table_with_rows(part, shard->lane);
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
			foreach_ptr(
				Incident, moot,
				incidents_list(part, shard->lane, INCIDENTS_ALL & ~INCIDENTS(INCIDENT_MISSED)))
				incidents_delete(moot);
		}
	}
}

/*
 * For an operator who lets a shard go on as it is.  The rows that it has kept over a reset are from
 * then on rows whose events are gone.  Returns whether all of those are, so that its position is void.
 */
bool
incidents_accept(const Shard *shard)
{
	/* Changed events stop no shard, so ending a pause is no decision about them. */
	int kinds = STOPPING | (shard->state == SHARD_LIVE ? INCIDENTS(INCIDENT_CHANGED) : 0);
	bool all_gone = false;

	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, shard->lane, kinds))
		{
			incidents_delete(incident);
			all_gone |= incident->kind == INCIDENT_RESET && incident->span.last == PG_INT64_MAX;
			if (incident->kind == INCIDENT_RESET && find_table_with_rows(part, shard->lane) != NULL)
				incidents_note(part, shard->lane, INCIDENT_ADOPTED, &incident->span, InvalidOid);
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
		foreach_ptr(Incident, incident,
					incidents_list(part, shard->lane, INCIDENTS(INCIDENT_MISSED)))
		{
			if (floor < incident->span.first)
				incidents_delete(incident);
		}
	}
	if (floor > 0)
		return;
	(void) incidents_accept(shard);
	losses_forget(shard->projection);
}
