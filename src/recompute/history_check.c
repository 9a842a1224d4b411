/*
 * history_check.c
 *		Keeps a rebuild from replacing rows whose events are gone.
 *
 * The guard has recorded an incident for each removal of events that the projection had applied.
 * A row is in danger if those may have fed it, as far as its tenant, its stream and the times in
 * its key tell.
 *
 * Marten's streams count their events, so there it also shows which of them lack some, whenever
 * those went, and which have a snapshot in their place.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/incidents.h"
#include "intake/known.h"
#include "recompute/history_check.h"
#include "recompute/key_range.h"
#include "recompute/query_rebuild.h"
#include "recompute/row_filter.h"
#include "store/reader.h"
#include "store/source.h"

#define FIRST_CAPACITY 1024

/* The lowest bit of a key's hash says that its stream has been seen. */
#define SEEN UINT64CONST(1)

#define LOSSES                                                                                     \
	(INCIDENTS(INCIDENT_REMOVED) | INCIDENTS(INCIDENT_ADOPTED) | INCIDENTS(INCIDENT_UNRECORDED))

typedef struct Loss
{
	Incident *incident;
	KeyRange *keys; /* NULL for a handler */
} Loss;

typedef struct Survey
{
	const Extent *extent;
	Scratch *scratch; /* NULL for a handler */
	RowFilter *filter;
	MemoryContext context;
	List *losses;
	List *lanes; /* those of the extent that have not begun anew */
	const Lane *lane;
	HistoryTotals totals;

	/* If each stream has a row, and the source lists its streams: the hashes of the stored keys, sorted. */
	int stream_column;
	int tenant_column;
	bool spells_stream; /* that column's text is the stream's id */
	uint64 *keys;
	Size nkeys;
	Size capacity;

	/* The first row that a loss may have fed, and how many there are. */
	const char *row_example;
	const char *cause;
	int64 rows;

	int64 lost_streams;
	int64 lost_events;
	int64 archived;
	const char *example;
	const char *archived_example;
} Survey;

/* The hash of a stream as a row's key, with its tenant if that is part of the key. */
static uint64
hash_stream(const Survey *survey, const char *tenant, const char *stream)
{
	return names_hash(stream,
					  survey->tenant_column >= 0 && tenant != NULL ? names_hash(tenant, 0) : 0) &
		   ~SEEN;
}

static int
compare_keys(const void *left, const void *right)
{
	uint64 a = *(const uint64 *) left & ~SEEN;
	uint64 b = *(const uint64 *) right & ~SEEN;

	return (a > b) - (a < b);
}

static uint64 *
find_key(const Survey *survey, uint64 key)
{
	return bsearch(&key, survey->keys, survey->nkeys, sizeof(uint64), compare_keys);
}

/* Keeps the first stream as the example for a message. */
static void
set_example(const Survey *survey, const char **example, const char *tenant, const char *stream)
{
	if (*example == NULL)
		*example = MemoryContextStrdup(
			survey->context,
			tenant != NULL && survey->extent->projection->store->tenancy != TENANCY_SINGLE
				? psprintf("\"%s\" of tenant \"%s\"", stream, tenant)
				: psprintf("\"%s\"", stream));
}

/* Adds a stored row to the survey's keys. */
static void
note_row(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Survey *survey = arg;

	if (!row_filter_passes(survey->filter, values))
		return;
	if (survey->nkeys == survey->capacity)
		survey->keys = repalloc_huge(survey->keys, (survey->capacity *= 2) * sizeof(uint64));
	survey->keys[survey->nkeys++] =
		hash_stream(survey, scratch_text(scratch, values, nulls, survey->tenant_column),
					scratch_text(scratch, values, nulls, survey->stream_column));
}

/* Does the projection say what to do with an event of this very type? */
static bool
takes_snapshot(const Survey *survey, const char *type)
{
	const Selection *selection;
	const void *tag;

	if (survey->scratch == NULL)
		return names_contain(survey->extent->projection->event_types, type);
	selection = &survey->scratch->fold->base.selection;
	tag = selection->classify(selection->classify_arg, type, strlen(type));
	return tag != NULL && tag != survey->scratch->program->other_types;
}

/* Has the projection passed events that nobody guarded? */
static bool
is_unrecorded(const Survey *survey)
{
	foreach_ptr(Loss, loss, survey->losses)
	{
		if (loss->incident->kind == INCIDENT_UNRECORDED)
			return true;
	}
	return false;
}

/* Takes in what a source knows of one stream. */
static void
note_stream(const StreamHistory *stream, void *arg)
{
	Survey *survey = arg;
	const Projection *projection = survey->extent->projection;
	bool has_snapshot = stream->snapshot != NULL && takes_snapshot(survey, stream->snapshot);

	/* A snapshot that the projection takes stands for the events that compacting has removed. */
	foreach_ptr(Loss, loss, survey->losses)
	{
		const NameSet *tenants = &loss->incident->span.tenants;

		if (has_snapshot && loss->incident->kind == INCIDENT_REMOVED &&
			(survey->stream_column >= 0 ||
			 (!tenants->any && tenants->count == 1 && incidents_has_name(tenants, stream->tenant))))
			incidents_drop_name(&loss->incident->span.streams, stream->id);
	}

	if (survey->keys != NULL)
	{
		uint64 *key = find_key(survey, hash_stream(survey, stream->tenant, stream->id));

		if (key == NULL)
			return;
		*key |= SEEN;
	}
	if (projection->stream_type != NULL && stream->type != NULL &&
		strcmp(stream->type, projection->stream_type) != 0)
		return;

	/* A stream does not tell which rows it has fed, so a choice among shared rows rests on the incidents. */
	if (stream->lost > 0 && !has_snapshot &&
		(survey->filter == NULL || survey->keys != NULL || is_unrecorded(survey)))
	{
		survey->lost_streams++;
		survey->lost_events += stream->lost;
		set_example(survey, &survey->example, stream->tenant, stream->id);
	}
	else if (stream->archived && !projection->include_archived)
	{
		survey->archived++;
		set_example(survey, &survey->archived_example, stream->tenant, stream->id);
	}
}

/* Finds out cheaply whether the lane in hand has any stream that lacks events or is archived. */
static void
count_lane(void *arg)
{
	Survey *survey = arg;
	const Store *store = survey->lane->store;
	HistoryTotals totals = store->source->count_history(store, survey->lane->tenant);

	survey->totals.has_lost |= totals.has_lost;
	survey->totals.has_archived |= totals.has_archived;
}

/* Goes over the extent's streams in the lane in hand. */
static void
visit_lane(void *arg)
{
	Survey *survey = arg;
	const Extent *extent = survey->extent;
	const Store *store = extent->projection->store;

	store->source->visit_streams(
		store, survey->lane->tenant != NULL ? survey->lane->tenant : extent->tenant, extent->stream,
		survey->totals.has_lost, note_stream, survey);
}

/* Each in a subtransaction whose end releases its locks, since there may be thousands. */
static void
for_each_lane(Survey *survey, AttemptFunction function)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon lane", ALLOCSET_DEFAULT_SIZES));

	foreach_ptr(Lane, lane, survey->lanes)
	{
		ErrorData *error;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(CurrentMemoryContext);
		survey->lane = lane;
		error = lane->problem == NULL ? attempt_and_roll_back(function, survey) : NULL;
		if (error != NULL)
			ReThrowError(error);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Has any of the projection's tables a row that may be the extent's? */
static bool
has_rows(const Extent *extent)
{
	foreach_ptr(char, name, extent->projection->tables)
	{
		Oid relid = names_find_relation(name, true);

		if (OidIsValid(relid) && relations_has_rows(relid, "tenant_id", extent->tenant))
			return true;
	}
	return false;
}

/* Asks a source that lists its streams which of them lack events, and which are archived. */
static void
survey_streams(Survey *survey)
{
	if (survey->extent->stream == NULL)
		for_each_lane(survey, count_lane);
	else
		survey->totals.has_lost = survey->stream_column >= 0;
	if (!survey->totals.has_lost && !survey->totals.has_archived &&
		(survey->losses == NIL || survey->stream_column < 0))
		return;

	/* The rows come first: one that is written meanwhile has a stream by then. */
	if (survey->stream_column >= 0)
	{
		survey->keys = palloc((survey->capacity = FIRST_CAPACITY) * sizeof(uint64));
		scratch_visit_stored(survey->scratch, InvalidSnapshot, note_row, survey);
		qsort(survey->keys, survey->nkeys, sizeof(uint64), compare_keys);
	}
	for_each_lane(survey, visit_lane);
}

/*
 * For events that nobody guarded: may some be gone?  Without a list of streams, only a lane that
 * has every number is known to be whole.  With one, that tells, unless all events are gone.
 */
static bool
may_lack_events(const Survey *survey, const Lane *lane, int64 upto)
{
	int64 position = 0;

	if (lane->problem != NULL)
		return false;
	if (lane->store->source->visit_streams != NULL)
		return survey->stream_column >= 0 || scan_last_event(lane, upto, NULL) == 0;
	while (!mark_walk(lane, &(LaneState){.sequence.increment = 1}, &position, upto, PG_INT32_MAX))
		CHECK_FOR_INTERRUPTS();
	return position < upto;
}

/*
 * Is it the rebuild of a stream whose events this very transaction has deleted?  That is how
 * a stream was erased before there was erase_stream(), and the row is meant to go.
 */
static bool
is_erasure(const Extent *extent, const Incident *incident)
{
	const Store *store = extent->projection->store;

	return extent->stream != NULL && incident->is_own && incident->kind == INCIDENT_REMOVED &&
		   store->source->list_stream_events(store, store_parse_stream(store, extent->stream),
											 extent->tenant != NULL ? extent->tenant
																	: DEFAULT_TENANT) == NIL;
}

/* Has the extent's tenant been removed from a conjoined store, and made again? */
static bool
is_back(const Extent *extent, Lane *lane)
{
	Projection *runner = projection_runner(extent->projection);

	return lane->tenant == NULL &&
		   names_contain(incidents_list_returned(extent->projection, shard_read(runner, lane)),
						 extent->tenant);
}

/* Finds the incidents of the extent that have cost it events, and the lanes whose streams are worth a look. */
static void
list_losses(Survey *survey)
{
	const Extent *extent = survey->extent;

	foreach_ptr(Lane, lane, extent->lanes)
	{
		bool was_reset = incidents_list(extent->projection, lane, INCIDENTS(INCIDENT_RESET)) != NIL;

		/* Marten's reset is a new start, whereas a mapped table may have been truncated only to make room. */
		if (was_reset && !store_has_own_ledger(lane->store))
			continue;
		if (extent->tenant != NULL && is_back(extent, lane))
			continue;
		survey->lanes = lappend(survey->lanes, lane);
		foreach_ptr(Incident, incident, incidents_list(extent->projection, lane, LOSSES))
		{
			const EventSpan *span = &incident->span;
			Loss *loss;

			if (!incidents_has_name(&span->tenants, extent->tenant) ||
				is_erasure(extent, incident) ||
				(lane->store->replica && !was_reset && incident->kind == INCIDENT_REMOVED &&
				 lane->problem == NULL && known_are_all_here(lane, span->first, span->last)) ||
				(incident->kind == INCIDENT_UNRECORDED &&
				 !may_lack_events(survey, lane, span->last)))
				continue;
			loss = palloc(sizeof(Loss));
			*loss = (Loss){incident,
						   survey->scratch != NULL
							   ? key_range_make(survey->scratch, span->first_time, span->last_time)
							   : NULL};
			survey->losses = lappend(survey->losses, loss);
		}
	}
}

/* What an incident has cost, for a message. */
static char *
describe_loss(const Incident *incident)
{
	const EventSpan *span = &incident->span;

	if (incident->kind == INCIDENT_ADOPTED)
		return pstrdup("The projection has taken over rows that it did not compute");
	if (incident->kind == INCIDENT_UNRECORDED)
		return psprintf("Events up to number " INT64_FORMAT
						" are missing, and may have been removed before they were guarded",
						span->last);
	return psprintf("Events that it has applied have been removed, with numbers from " INT64_FORMAT
					" to " INT64_FORMAT "%s",
					span->first, span->last,
					TIMESTAMP_NOT_FINITE(span->last_time)
						? ""
						: psprintf(" and times up to %s", timestamptz_to_str(span->last_time)));
}

/* May a loss have fed the row of this tenant and stream?  Either is NULL if the row is not one's own. */
static bool
may_have_fed(const Survey *survey, const Loss *loss, const char *tenant, const char *stream)
{
	const Incident *incident = loss->incident;
	const uint64 *key;

	if (tenant != NULL && incident->lane_key[0] != '\0' && strcmp(incident->lane_key, tenant) != 0)
		return false;
	if (!incidents_has_name(&incident->span.tenants, tenant) ||
		!incidents_has_name(&incident->span.streams, survey->spells_stream ? stream : NULL))
		return false;
	if (survey->keys == NULL || !incident->span.streams.any || incident->kind == INCIDENT_ADOPTED)
		return true;

	/* The incident does not name its streams, but one that is still there has told for itself. */
	key = find_key(survey, hash_stream(survey, tenant, stream));
	return key != NULL && !(*key & SEEN);
}

/* Counts a stored row if a loss may have fed it. */
static void
check_row(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Survey *survey = arg;
	const Target *target = &scratch->program->target;
	char *tenant = scratch_text(scratch, values, nulls, survey->tenant_column);
	char *stream = scratch_text(scratch, values, nulls, survey->stream_column);
	List *parts = NIL;

	if (!row_filter_passes(survey->filter, values))
		return;
	foreach_ptr(Loss, loss, survey->losses)
	{
		if (!may_have_fed(survey, loss, tenant, stream) || !key_range_contains(loss->keys, values))
			continue;
		if (survey->rows++ > 0)
			return;
		for (int i = 0; i < target->nkeys; i++)
			parts = lappend(parts, scratch_text(scratch, values, nulls, target->keys[i].column));
		survey->row_example = MemoryContextStrdup(survey->context, names_join(parts));
		survey->cause = MemoryContextStrdup(survey->context, describe_loss(loss->incident));
		return;
	}
}

/* Runs in a subtransaction that is rolled back. */
static void
survey_history(void *arg)
{
	Survey *survey = arg;
	const Extent *extent = survey->extent;
	const Store *store = extent->projection->store;
	Scratch *scratch = survey->scratch =
		projection_is_fold(extent->projection) ? scratch_open(extent, NULL) : NULL;

	survey->stream_column = scratch != NULL ? scratch_stream_column(scratch->program) : -1;
	survey->tenant_column =
		scratch != NULL && scratch->program->tenant_keyed && store->tenancy != TENANCY_SINGLE
			? target_find_column(&scratch->program->target, "tenant_id")
			: -1;
	survey->spells_stream = survey->stream_column >= 0 && scratch->program->row_is_stream;
	survey->filter = scratch != NULL ? row_filter_for_scratch(scratch, extent->rows) : NULL;

	list_losses(survey);
	if (store->source->visit_streams != NULL)
		survey_streams(survey);

	if (scratch == NULL)
	{
		foreach_ptr(Loss, loss, survey->losses)
		{
			if (survey->cause == NULL && may_have_fed(survey, loss, NULL, NULL) &&
				(extent->rows == NULL || query_rebuild_reaches(extent, loss->incident->span.last)))
				survey->cause = MemoryContextStrdup(survey->context, describe_loss(loss->incident));
		}
		return;
	}
	if (survey->losses != NIL)
		scratch_visit_stored(scratch, InvalidSnapshot, check_row, survey);
	scratch_close(scratch);
}

/* Raises the error for a survey that has found rows in danger. */
COMPAT_NORETURN static void
refuse(const Survey *survey, int flags)
{
	const char *detail = psprintf("%s.", survey->cause != NULL ? survey->cause : "");

	if (survey->example != NULL)
		detail = psprintf("Events deleted or compacted: " INT64_FORMAT
						  ". Streams that lack some: " INT64_FORMAT ". An example is %s.",
						  survey->lost_events, survey->lost_streams, survey->example);
	else if (survey->rows > 0)
		detail =
			psprintf("%s Rows that this concerns: " INT64_FORMAT ". An example has the key %s.",
					 detail, survey->rows, survey->row_example);
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("rebuilding \"%s\" would replace rows whose history is gone",
			   survey->extent->projection->name),
		errdetail("%s", detail),
		flags & HISTORY_REPLACE
			? errhint(
				  "Give the new query another name and target, or first drop the projection and its table.")
			: errhint(
				  "Choose other rows with the argument rows, tenant or stream, or pass force => true to compute them from what is left."));
}

/* Refuses or warns, as the flags say.  On Marten's store it counts the extent's events.  It keeps no lock. */
void
history_check(const Extent *extent, int flags)
{
	const char *name = extent->projection->name;
	Survey survey = {.extent = extent, .context = CurrentMemoryContext};
	MemoryContext work;
	ErrorData *error;

	if (!has_rows(extent))
		return;
	work = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon history",
								 ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(work);
	error = attempt_and_roll_back(survey_history, &survey);
	MemoryContextSwitchTo(survey.context);
	if (error != NULL)
		ReThrowError(error);
	MemoryContextDelete(work);

	if ((survey.example != NULL || survey.cause != NULL) && (flags & HISTORY_REFUSE))
		refuse(&survey, flags);
	if (survey.archived > 0 && (flags & HISTORY_WARN))
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("rebuilding \"%s\" leaves out archived streams", name),
			errdetail("%s: " INT64_FORMAT ". An example is %s.",
					  survey.stream_column >= 0 ? "Rows that go with them"
												: "Streams that may have added to its rows",
					  survey.archived, survey.archived_example),
			errhint(
				"To keep them, create the projection with include_archived => true and replace => true, and rebuild it."));
}

/* The time of the latest event up to a number or, if none is left, the present. */
static TimestampTz
find_latest_time(const Lane *lane, int64 upto)
{
	Reader *reader = reader_open(
		lane, &(Selection){.include_archived = true, .optional_fields = FIELD(EVENT_TIMESTAMP)},
		InvalidSnapshot);
	TimestampTz latest = DT_NOBEGIN;

	reader_seek(reader, 0, upto);
	for (Event *event; (event = reader_next(reader)) != NULL;)
		latest = Max(latest, event->nulls[EVENT_TIMESTAMP]
								 ? DT_NOEND
								 : DatumGetTimestampTz(event->values[EVENT_TIMESTAMP]));
	reader_close(reader);
	return latest != DT_NOBEGIN ? latest : GetCurrentTimestamp();
}

/*
 * For a new projection, whose shards have their start: records where its rows come from.  Those
 * that another daemon or an inline projection has left are from this store's events, but nobody
 * has guarded those for them.  Any others may hold anything.
 */
void
history_note_start(Projection *projection)
{
	bool is_taken_over = projection->adopted || projection->start_from == START_INLINE_TO_ASYNC;

	/* A transaction that has removed or changed events has not told this projection. */
	locks_take(LOCK_HISTORY, lane_id(projection->store, ""), ShareLock);
	if (!has_rows(&(Extent){.projection = projection}))
	{
		incidents_forget(projection, NULL, NULL, DT_NOEND);
		return;
	}
	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		EventSpan span = incidents_span(1, shard_read(projection, lane)->position);

		CHECK_FOR_INTERRUPTS();
		if (span.last == 0 || lane->problem != NULL)
			continue;
		if (!is_taken_over && map_has_field(lane->store, "timestamp"))
			span.last_time = find_latest_time(lane, span.last);
		incidents_note(projection, lane, is_taken_over ? INCIDENT_UNRECORDED : INCIDENT_ADOPTED,
					   &span);
	}
}
