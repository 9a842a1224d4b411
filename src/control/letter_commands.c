/*
 * letter_commands.c
 *		Retrying and discarding the dead letters of some shards.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "agent/claim.h"
#include "agent/tracker.h"
#include "catalog/rebuilds.h"
#include "control/letter_commands.h"
#include "control/offer.h"
#include "daemon/wake.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "pass/user_code.h"
#include "store/source.h"

/* Retries on each chosen shard that has something to retry, or to release. */
void
letter_commands_retry(const Choice *choice, Retry *retry)
{
	Letters letters = dead_letters_read(choice->projection);

	retry->tenant =
		retry->any && !store_is_partitioned(choice->projection->store) ? choice->tenant : NULL;
	foreach_ptr(Lane, lane, choice->lanes)
	{
		Letters of_lane = dead_letters_of_lane(letters, lane);
		Applier *applier;
		Shard *shard;

		CHECK_FOR_INTERRUPTS();
		if (of_lane.count == 0 && !parking_has_any(choice->projection, lane))
			continue;
		shard = shard_read(choice->projection, lane);
		if (!retry_prepare(retry, shard, of_lane))
			continue;
		if (retry_has_events(retry) && shard->projection->kind == KIND_CONSUMER)
		{
			lane_check_usable(lane);
			offer_letters(retry, shard);
		}
		else if (retry_has_events(retry))
		{
			lane_check_usable(lane);
			applier = user_code_open(shard->projection, lane);
			if (applier->shared_keys)
				claim_keys_for_control(shard->projection->id);
			retry_run(retry, applier);
			user_code_close(applier);
		}
		tracker_change_shard(
			shard,
			&(Transition){.kind = ON_LETTERS, .applied = retry->applied, .errors = retry->errors});

		/* It may have paused for want of room for more parked keys. */
		if (shard->failure.kind != FAILURE_NONE && shard->projection->on_error == ON_ERROR_PARK)
			tracker_change_shard(shard, &(Transition){.kind = ON_RETRY});
		wake_shards(shard->projection, list_make1(lane));
	}
}

/* Picks the letters that a discard is about. */
typedef struct Discard
{
	const Projection *projection;
	const pg_uuid_t *id;
	const char *tenant;
	const char *stream; /* as letters spell it */
	List *numbers;		/* of its present events, for the letters that do not name it */
	const char *stream_tenant;

	MemoryContext context;
	Letters letters;
	int64 of_tenant; /* letters, whatever their id and stream */
} Discard;

static bool
is_same_tenant(const char *left, const char *right)
{
	return left != NULL && right != NULL && strcmp(left, right) == 0;
}

/* Finds a tenant under which a letter names the stream. */
static void
note_stream_tenant(const Letter *letter, void *arg)
{
	Discard *discard = arg;

	if (discard->stream_tenant == NULL && letter->tenant != NULL && letter->stream != NULL &&
		strcmp(letter->stream, discard->stream) == 0)
		discard->stream_tenant = MemoryContextStrdup(discard->context, letter->tenant);
}

/* Finds the stream's tenant and events.  It may be gone, and known only from its letters. */
static void
find_stream(Discard *discard, Choice *choice, const char *stream)
{
	Store *store = choice->projection->store;
	Value key = store_parse_stream(store, stream);

	discard->stream = store_format_stream(store, key.datum);
	if (store->tenancy == TENANCY_SINGLE)
		discard->tenant = NULL;
	if (choice->tenant == NULL && store->source->list_stream_tenants(store, key) == NIL)
		dead_letters_visit(choice->projection, note_stream_tenant, discard);
	if (discard->stream_tenant != NULL)
		return;
	discard->stream_tenant = choice_stream_tenant(choice, stream);
	discard->numbers = store->source->list_stream_events(store, key, discard->stream_tenant);
}

/* Is a letter of the stream to discard?  Raises an error if several tenants could be meant. */
static bool
is_of_stream(const Discard *discard, const Letter *letter)
{
	const Store *store = discard->projection->store;

	if (letter->stream == NULL)
		return ranges_contain(discard->numbers, letter->seq_id) &&
			   (!store_is_partitioned(store) ||
				is_same_tenant(letter->tenant, discard->stream_tenant));
	if (strcmp(letter->stream, discard->stream) != 0)
		return false;
	if (store->tenancy != TENANCY_SINGLE && letter->tenant != NULL &&
		!is_same_tenant(letter->tenant, discard->stream_tenant))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("several tenants have or had a stream \"%s\"", discard->stream),
				errhint("Pass tenant, such as \"%s\" or \"%s\".", discard->stream_tenant,
						letter->tenant));
	return true;
}

/* A LetterVisitor that collects the letters which match the discard. */
static void
pick_letter(const Letter *letter, void *arg)
{
	Discard *discard = arg;
	Letters *letters = &discard->letters;

	if (discard->tenant != NULL && !is_same_tenant(letter->tenant, discard->tenant) &&
		(discard->stream == NULL || letter->stream != NULL))
		return;
	discard->of_tenant++;
	if ((discard->stream != NULL && !is_of_stream(discard, letter)) ||
		(discard->id != NULL && memcmp(discard->id, &letter->id, sizeof(pg_uuid_t)) != 0))
		return;
	skips_blank_letter(discard->projection->store, discard->projection, letter);
	letters->items =
		repalloc_huge(letters->items, pg_nextpower2_32(letters->count + 1) * sizeof(LetterRef));
	letters->items[letters->count++] = (LetterRef){
		letter->seq_id, letter->id,
		letter->tenant != NULL ? MemoryContextStrdup(discard->context, letter->tenant) : NULL, 0};
}

/* The letters that a release has made. */
typedef struct NewLetters
{
	int64 count;
	int64 first;
} NewLetters;

static void
count_new_letter(const RetryOutcome *outcome, void *arg)
{
	NewLetters *letters = arg;

	if (letters->count++ == 0)
		letters->first = outcome->seq_id;
}

/* Gives up the letters that match, applies what has waited for them, and returns their number.  Both conditions may be NULL. */
int64
letter_commands_discard(Choice *choice, const pg_uuid_t *id, const char *stream)
{
	Projection *projection = choice->projection;
	Store *store = projection->store;
	Discard discard = {.projection = projection,
					   .id = id,
					   .tenant = choice->tenant,
					   .context = CurrentMemoryContext,
					   .letters.items = palloc(sizeof(LetterRef))};
	NewLetters failed = {0};
	int64 count;

	if (stream != NULL)
		find_stream(&discard, choice, stream);
	dead_letters_visit(projection, pick_letter, &discard);

	/* A tenant that is gone and has left no letters is a mistake, which this raises. */
	if (discard.of_tenant == 0 && choice->tenant != NULL && store_is_partitioned(store))
		(void) choice_find_tenant(store, choice->tenant);
	foreach_ptr(Lane, lane, choice->lanes)
	{
		if (discard.letters.count > 0)
			unapplied_note_discarded(shard_read_own(projection, lane),
									 dead_letters_numbers(dead_letters_filter(
										 discard.letters, ranges_above(0), lane->tenant)));
	}

	/* An online rebuild may count on these letters to stay. */
	if (discard.letters.count > 0)
		rebuilds_restart(projection, store->tenancy != TENANCY_SINGLE ? choice->tenant : NULL);
	count = dead_letters_delete(store, discard.letters);

	letter_commands_retry(choice, &(Retry){.report = count_new_letter, .arg = &failed});
	if (failed.count > 0)
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("events that waited have failed, and are dead letters now: " INT64_FORMAT,
					   failed.count),
				errdetail("The first is event " INT64_FORMAT ".", failed.first));
	return count;
}
