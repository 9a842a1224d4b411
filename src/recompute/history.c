/*
 * history.c
 *		Keeps a rebuild from replacing rows whose events are gone.
 *
 * A stream that has lost events counts against a projection that may have applied
 * them.  Where each stream has a row, that is one whose row exists.  There a
 * stream that is gone altogether shows too, as a row without a stream; but if no
 * number is missing from the store, no event has ever given that row.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/attempt.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/shard.h"
#include "recompute/history.h"
#include "store/reader.h"
#include "store/source.h"

#define FIRST_CAPACITY 1024

/* The lowest bit of a key's hash says that its stream has been seen. */
#define SEEN UINT64CONST(1)

typedef struct Survey
{
	const Extent *extent;
	Scratch *scratch; /* NULL for a handler */
	MemoryContext context;
	const Lane *lane;
	HistoryTotals totals;
	bool has_gaps;

	/* If each stream has a row: the hashes of the stored keys, sorted. */
	int stream_column;
	int tenant_column;
	uint64 *keys;
	Size nkeys;
	Size capacity;

	int64 lost_streams;
	int64 lost_events;
	int64 orphans; /* rows without a stream */
	int64 archived;
	const char *example;
	const char *archived_example;
} Survey;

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

static void
note_row(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Survey *survey = arg;

	if (survey->nkeys == survey->capacity)
		survey->keys = repalloc_huge(survey->keys, (survey->capacity *= 2) * sizeof(uint64));
	survey->keys[survey->nkeys++] =
		hash_stream(survey, scratch_text(scratch, values, nulls, survey->tenant_column),
					scratch_text(scratch, values, nulls, survey->stream_column));
}

static void
note_orphan(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Survey *survey = arg;
	char *tenant = scratch_text(scratch, values, nulls, survey->tenant_column);
	char *stream = scratch_text(scratch, values, nulls, survey->stream_column);
	const uint64 *key = find_key(survey, hash_stream(survey, tenant, stream));

	if (key != NULL && !(*key & SEEN))
	{
		survey->orphans++;
		set_example(survey, &survey->example, tenant, stream);
	}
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

static void
note_stream(const StreamHistory *stream, void *arg)
{
	Survey *survey = arg;
	const Projection *projection = survey->extent->projection;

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
	if (stream->lost > 0 && (stream->snapshot == NULL || !takes_snapshot(survey, stream->snapshot)))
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

/* For a source that knows its streams only by their events.  Returns the number of those. */
static int64
visit_events(Survey *survey)
{
	Selection all = {.include_archived = true,
					 .fields = FIELD(EVENT_STREAM_ID) | FIELD(EVENT_TENANT_ID)};
	Reader *reader = reader_open(survey->lane, &all, InvalidSnapshot);
	int64 total = 0;

	reader_seek(reader, 0, PG_INT64_MAX);
	while (reader->position < reader->upto)
	{
		Event *events;
		int count = reader_read(reader, MAX_CHUNK_EVENTS, &events);
		MemoryContext caller = MemoryContextSwitchTo(reader->chunk_context);

		for (int i = 0; i < count && survey->keys != NULL; i++)
		{
			StreamHistory stream = {.tenant = event_text(&events[i], EVENT_TENANT_ID),
									.id = event_text(&events[i], EVENT_STREAM_ID)};

			if (stream.id != NULL)
				note_stream(&stream, survey);
		}
		MemoryContextSwitchTo(caller);
		total += count;
	}
	reader_close(reader);
	return total;
}

static void
count_lane(void *arg)
{
	Survey *survey = arg;
	Projection *projection = projection_runner(survey->extent->projection);
	const Store *store = projection->store;
	const Shard *shard = shard_read(projection, unconstify(Lane *, survey->lane));
	int64 highest = Max(scan_last_event(survey->lane, PG_INT64_MAX, NULL), shard->published);
	HistoryTotals totals = store->source->count_history != NULL
							   ? store->source->count_history(store, survey->lane->tenant)
							   : (HistoryTotals){.events = visit_events(survey)};

	survey->totals.has_lost |= totals.has_lost;
	survey->totals.has_archived |= totals.has_archived;
	survey->has_gaps |= totals.events < highest || shard->published > shard->valid_until;

	/* Without a record of streams, only this tells.  A rebuild has counted its events twice. */
	if (store->source->count_history == NULL && store->tenancy == TENANCY_SINGLE &&
		shard->replay_until == 0 && totals.events > 0 && shard->events_total > totals.events)
	{
		survey->lost_events += shard->events_total - totals.events;
		survey->example = MemoryContextStrdup(
			survey->context,
			psprintf("among the events that shard \"%s\" has had", shard->identity));
	}

	/* Whatever its key, a row cannot come back once all of the lane's events have gone. */
	if (survey->stream_column < 0 && shard->events_total > 0 && shard->published > 0 &&
		(totals.events == 0 || shard->valid_until == 0))
	{
		survey->lost_events += shard->published;
		survey->example = MemoryContextStrdup(
			survey->context, psprintf("every stream that shard \"%s\" has had", shard->identity));
	}
}

static void
visit_lane(void *arg)
{
	Survey *survey = arg;
	const Extent *extent = survey->extent;
	const Store *store = extent->projection->store;

	if (store->source->visit_streams != NULL)
		store->source->visit_streams(
			store, survey->lane->tenant != NULL ? survey->lane->tenant : extent->tenant,
			extent->stream, survey->totals.has_lost, note_stream, survey);
	else if (extent->stream == NULL)
		(void) visit_events(survey);
}

/* Each in a subtransaction whose end releases its locks, since there may be thousands. */
static void
for_each_lane(Survey *survey, AttemptFunction function)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon lane", ALLOCSET_DEFAULT_SIZES));

	foreach_ptr(Lane, lane, survey->extent->lanes)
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

/* Runs in a subtransaction that is rolled back. */
static void
survey_history(void *arg)
{
	Survey *survey = arg;
	const Extent *extent = survey->extent;
	Scratch *scratch = survey->scratch =
		projection_is_fold(extent->projection) ? scratch_open(extent, NULL) : NULL;

	survey->stream_column = scratch != NULL ? scratch_stream_column(scratch->program) : -1;
	survey->tenant_column = scratch != NULL && scratch->program->tenant_keyed &&
									extent->projection->store->tenancy != TENANCY_SINGLE
								? target_find_column(&scratch->program->target, "tenant_id")
								: -1;
	if (extent->stream == NULL)
		for_each_lane(survey, count_lane);
	else
		survey->totals.has_lost = survey->stream_column >= 0;
	survey->has_gaps &= survey->stream_column >= 0;

	if (survey->totals.has_lost || survey->totals.has_archived || survey->has_gaps)
	{
		/* The rows come first: one that is written meanwhile has a stream by then. */
		if (survey->stream_column >= 0)
		{
			survey->keys = palloc((survey->capacity = FIRST_CAPACITY) * sizeof(uint64));
			scratch_visit_stored(scratch, InvalidSnapshot, note_row, survey);
			qsort(survey->keys, survey->nkeys, sizeof(uint64), compare_keys);
		}
		for_each_lane(survey, visit_lane);
	}
	for (Size i = 0; survey->has_gaps && i < survey->nkeys; i++)
	{
		if (!(survey->keys[i] & SEEN))
		{
			scratch_visit_stored(scratch, InvalidSnapshot, note_orphan, survey);
			break;
		}
	}
	if (scratch != NULL)
		scratch_close(scratch);
}

/* It reads all of the extent's events, and keeps no lock. */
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

	if (survey.example != NULL && (flags & HISTORY_REFUSE))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("rebuilding \"%s\" would replace rows whose history is gone", name),
			errdetail("Events deleted or compacted: " INT64_FORMAT
					  ". Streams that lack some: " INT64_FORMAT
					  ". Rows that have no stream: " INT64_FORMAT ". An example is %s.",
					  survey.lost_events, survey.lost_streams, survey.orphans, survey.example),
			errhint(
				"Put the events back, rebuild other streams or tenants singly, or pass force => true "
				"to compute the rows from what is left."));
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
