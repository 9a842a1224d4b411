/*
 * needs.c
 *		Which rows of a replica its shards still need.
 *
 * A shard needs the rows above its position, and those of its dead letters and parked
 * events.  That is worked out once in a transaction, since shards only move on.
 *
 * A projection with a stream_type also needs the rows of those events' streams, which
 * cannot be kept.  A transaction that deletes one waits for the shard before it commits,
 * and else fails, so that replication brings it again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/clock.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "failures/dead_letters.h"
#include "failures/parking.h"
#include "intake/needs.h"
#include "replica/arrival.h"
#include "store/ranges.h"
#include "store/source.h"

/* Long enough for a running shard to record even a lazy position. */
#define STREAM_PATIENCE SECS(2)

#define NO_SHARD PG_INT64_MAX

/* A stream that has lost an event which a projection with a stream_type has yet to read. */
typedef struct WantedStream
{
	char *id;
	char *tenant;
	int64 seq_id;
} WantedStream;

typedef struct Needs
{
	const Lane *lane;
	int64 read_upto;  /* by all shards */
	int64 typed_upto; /* by those that ask for the type of an event's stream */
	List *failed;	  /* SeqRanges of letters and parked events */
	List *streams;	  /* WantedStreams */
} Needs;

/* The Needs that this transaction has asked for, in TopTransactionContext. */
static List *all_needs = NIL;

/* The lane may be of an earlier copy of the definitions, so stores are compared by name. */
static List *
read_shards(const Lane *lane)
{
	List *shards = NIL;

	foreach_ptr(Projection, projection, cache_get()->projections)
		if (strcmp(projection->store->name, lane->store->name) == 0)
			shards = lappend(shards, shard_read(projection, unconstify(Lane *, lane)));
	return shards;
}

static int64
read_upto(const Shard *shard)
{
	int64 position = shard->replay_tenants != NIL ? shard->replay_seq_id : shard->position;

	return Min(position, shard->valid_until);
}

static bool
asks_for_stream_type(Projection *projection)
{
	foreach_ptr(Projection, part, projection_parts(projection))
		if (part->stream_type != NULL)
			return true;
	return false;
}

/* A shard that asks for stream types and has not read this number, or NULL. */
static const Shard *
find_typed_reader(const Lane *lane, int64 seq_id)
{
	foreach_ptr(Shard, shard, read_shards(lane))
		if (asks_for_stream_type(shard->projection) && read_upto(shard) < seq_id)
			return shard;
	return NULL;
}

/* Until the transaction commits, the shards still see the stream. */
static void
await_readers(const Lane *lane, const WantedStream *stream)
{
	const Store *store = lane->store;
	List *tenants =
		store->source->list_stream_tenants(store, store_parse_stream(store, stream->id));
	TimestampTz started = GetCurrentTimestamp();
	const Shard *shard;

	if (store->tenancy == TENANCY_SINGLE ? tenants != NIL : names_contain(tenants, stream->tenant))
		return;
	while ((shard = find_typed_reader(lane, stream->seq_id)) != NULL)
	{
		if (GetCurrentTimestamp() - started > STREAM_PATIENCE)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("cannot delete stream \"%s\" before shard \"%s\" has read its events",
						   stream->id, shard->identity),
					errdetail("The shard takes events by the type of their stream."),
					errhint("Resume or drop its projection. Replication then goes on by itself."));
		clock_poll_pause(started);
	}
}

static void
transaction_event(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
	{
		all_needs = NIL;
		return;
	}
	foreach_ptr(Needs, needs, all_needs)
	{
		foreach_ptr(WantedStream, stream, needs->streams)
		{
			MemoryContext context =
				AllocSetContextCreate(CurrentMemoryContext, "a stream", ALLOCSET_DEFAULT_SIZES);
			MemoryContext caller = MemoryContextSwitchTo(context);

			PushActiveSnapshot(GetLatestSnapshot());
			await_readers(needs->lane, stream);
			PopActiveSnapshot();
			MemoryContextSwitchTo(caller);
			MemoryContextDelete(context);
		}
	}
}

static void
add_shard(Needs *needs, const Shard *shard)
{
	Projection *projection = shard->projection;

	needs->read_upto = Min(needs->read_upto, read_upto(shard));
	if (asks_for_stream_type(projection))
		needs->typed_upto = Min(needs->typed_upto, read_upto(shard));
	needs->failed = ranges_union(needs->failed, parking_read_numbers(shard, PARKED_ALL));
	if (shard->errors_total > 0)
		needs->failed = ranges_union(
			needs->failed,
			dead_letters_numbers(dead_letters_of_lane(dead_letters_read(projection), shard->lane)));
}

static Needs *
get_needs(const Lane *lane)
{
	static bool is_registered = false;
	MemoryContext caller;
	Needs *needs;

	foreach_ptr(Needs, known, all_needs)
		if (known->lane == lane)
			return known;
	if (!is_registered)
		RegisterXactCallback(transaction_event, NULL);
	is_registered = true;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	needs = palloc(sizeof(Needs));
	*needs = (Needs){.lane = lane, .read_upto = NO_SHARD, .typed_upto = NO_SHARD};
	foreach_ptr(Shard, shard, read_shards(lane))
		add_shard(needs, shard);
	all_needs = lcons(needs, all_needs);
	MemoryContextSwitchTo(caller);
	return needs;
}

/* Has some shard yet to read this row, and so all later ones? */
bool
needs_all_from(const Lane *lane, int64 seq_id)
{
	int64 upto = get_needs(lane)->read_upto;

	return upto != NO_SHARD && (seq_id == 0 || seq_id > upto);
}

bool
needs_row(const Lane *lane, int64 seq_id)
{
	return needs_all_from(lane, seq_id) || ranges_contain(get_needs(lane)->failed, seq_id);
}

/*
 * Notes that the publisher has deleted a committed event of this stream, and so perhaps
 * the stream too.  During an initial copy no shard can be waited for.
 */
void
needs_note_stream(const Lane *lane, int64 seq_id, Value stream, Value tenant)
{
	Needs *needs = get_needs(lane);
	WantedStream *last = needs->streams != NIL ? llast(needs->streams) : NULL;
	WantedStream wanted = {.seq_id = seq_id};
	MemoryContext caller;

	if (seq_id <= needs->typed_upto || stream.isnull || tenant.isnull)
		return;
	wanted.id = store_format_stream(lane->store, stream.datum);
	wanted.tenant = TextDatumGetCString(tenant.datum);
	if (last != NULL && strcmp(last->id, wanted.id) == 0 &&
		strcmp(last->tenant, wanted.tenant) == 0)
	{
		last->seq_id = Max(last->seq_id, seq_id);
		return;
	}
	if (last == NULL && arrival_state(lane) != ARRIVAL_ORDERED)
		return;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	last = palloc(sizeof(WantedStream));
	*last = (WantedStream){pstrdup(wanted.id), pstrdup(wanted.tenant), seq_id};
	needs->streams = lappend(needs->streams, last);
	MemoryContextSwitchTo(caller);
}
