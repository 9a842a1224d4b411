/*
 * rebuilder.c
 *		Finds the next thing to do for a database's rebuilds, for a worker or for catch_up().
 *
 * All state is in the tables, so any process can take any step.  A step holds its
 * slice's lock, and the projection's lock as a batch does.  Planning and merging
 * hold a lock on the whole rebuild instead of a slice's.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"

#include "agent/claim.h"
#include "agent/high_water.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/holes.h"
#include "catalog/marks.h"
#include "catalog/parked.h"
#include "catalog/skips.h"
#include "failures/dead_letters.h"
#include "pass/deadline.h"
#include "recompute/history.h"
#include "recompute/merge.h"
#include "recompute/rebuilder.h"

/* A shorter backlog is over before a second worker has been of use. */
#define MIN_FILL_NUMBERS 200000

/* A rule that ends its process must not do so for ever. */
#define MAX_EXITS 3

/* The rebuild that this process has last had to put off, and now tries after all others. */
static int64 put_off = 0;

static bool
try_lock(const Rebuild *rebuild, const Slice *slice)
{
	return locks_try(LOCK_SLICE,
					 slice != NULL ? hash_bytes_uint32_extended(slice->first_hash, rebuild->id)
								   : (uint64) rebuild->id,
					 ExclusiveLock);
}

/* From the definitions as they are now.  False if the rebuild cannot run. */
static bool
find_extent(const Rebuild *rebuild, Extent *extent)
{
	Catalog *catalog = cache_get();
	Store *store = cache_find_store(catalog, rebuild->store);
	Projection *projection =
		store != NULL ? cache_find_identity(catalog, store, rebuild->identity) : NULL;
	Lane *lane;

	if (projection != NULL && !projection_is_fold(projection))
		rebuilds_end(rebuild->id, REBUILD_CANCELLED, NULL, NULL);
	if (projection == NULL || !projection_is_fold(projection) || !store_is_runnable(store))
		return false;
	*extent = scratch_extent(projection, lane_list(store), rebuild->tenant);
	if (rebuild->tenant == NULL || !store_is_partitioned(store))
		return true;
	lane = lane_find(store, rebuild->tenant);
	if (lane == NULL)
		rebuilds_delete(rebuild->id);
	extent->lanes = list_make1(lane);
	return lane != NULL;
}

/* The caller has just got the projection's lock.  False if the rebuild has ended meanwhile. */
static bool
open_work(Rebuilder *rebuilder, const Rebuild *rebuild, Work *work)
{
	*work = (Work){.rebuild = rebuilds_find(rebuild->id), .options = &rebuilder->options};
	if (work->rebuild == NULL || !find_extent(work->rebuild, &work->extent))
		return false;

	/* As its owner, a worker would wait for a migration without a limit. */
	(void) relations_lock(linitial(work->extent.projection->tables), RowExclusiveLock, NULL, NULL);
	work_open(work);
	return true;
}

static void
close_work(Rebuilder *rebuilder, Work *work)
{
	work_close(work);
	if (!work->stale)
		return;
	rebuilds_restart(work->extent.projection, work->rebuild->tenant);
	rebuilder->wake(work->extent.projection, work->extent.lanes);
}

static void
merge_in_time(void *work)
{
	merge_run(work);
}

static void
merge(Rebuilder *rebuilder, const Rebuild *rebuild, const Extent *extent)
{
	Work work;

	/* Events may have been compacted while they were read.  No shard waits for this yet. */
	if (rebuild->fill_upto == 0 && !rebuild->force)
		history_check(extent, HISTORY_REFUSE);
	claim_for_control(extent->projection->id,
					  rebuild->tenant != NULL || !store_is_partitioned(extent->projection->store)
						  ? linitial(extent->lanes)
						  : NULL);
	rebuilder->wake(extent->projection, extent->lanes);

	/* The shards' locks do not keep out a process that records the failure of an earlier step. */
	if (!rebuilds_lock(rebuild->id) || !open_work(rebuilder, rebuild, &work))
		return;
	deadline_run(0, merge_in_time, &work);
	close_work(rebuilder, &work);
}

/*
 * Do so many of the projection's lanes have a large backlog?  Their fills may not have been
 * added yet.  A new mark is still on its way to the sequence's value.  No lane is locked.
 */
static bool
has_backlogs(Projection *projection, int count)
{
	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		Mark mark = marks_read(lane);
		int64 upto = lane->shares_sequence ? mark.value : mark.sequence_value;
		Shard *shard = upto >= MIN_FILL_NUMBERS ? shard_read(projection, lane) : NULL;

		if (shard != NULL && shard->state != SHARD_STOPPED && shard->failure.kind == FAILURE_NONE &&
			upto - shard->position >= MIN_FILL_NUMBERS && --count == 0)
			return true;
	}
	return false;
}

static void
plan(Rebuilder *rebuilder, Work *work)
{
	if (work->rebuild->fill_upto > 0 && rebuilder->options.slices > 1 &&
		has_backlogs(work->extent.projection, rebuilder->options.slices))
		rebuilder->options.slices = 1;
	work_plan(work);
}

/* Plans the rebuild, takes a step of one of its slices, or merges them.  False if others are at it. */
static bool
advance(Rebuilder *rebuilder, const Rebuild *rebuild, const Extent *extent)
{
	List *slices = slices_list(rebuild->id);
	SliceState lowest = SLICE_READY;
	Slice *chosen = NULL;
	Work work;

	foreach_ptr(Slice, slice, slices)
		lowest = Min(lowest, slice->state);
	foreach_ptr(Slice, slice, slices)
	{
		if (chosen == NULL && slice->state == lowest && lowest != SLICE_READY &&
			try_lock(rebuild, slice))
			chosen = slice;
	}
	if (chosen == NULL && (lowest != SLICE_READY || !try_lock(rebuild, NULL)))
		return false;

	*rebuilder->current = rebuild->id;
	if (chosen == NULL && slices != NIL)
		merge(rebuilder, rebuild, extent);
	else if (!locks_try(LOCK_PROJECTION, extent->projection->id, ShareLock))
		return false;
	else if (open_work(rebuilder, rebuild, &work))
	{
		Slice *slice = chosen != NULL ? slices_read(rebuild->id, chosen->first_hash) : NULL;

		if (slice != NULL && slice->state == lowest)
			work_step(&work, slice);
		else if (slices_list(rebuild->id) == NIL)
			plan(rebuilder, &work);
		close_work(rebuilder, &work);
	}
	return true;
}

/* The first transaction. */
static void
find_work(void *arg)
{
	Rebuilder *rebuilder = arg;
	char *other_version;
	List *rebuilds;

	if (cache_try_get(&other_version) == NULL)
		return;
	slices_sweep();
	rebuilds = rebuilds_list_running();
	for (int i = 0; i < list_length(rebuilds); i++)
	{
		if (((Rebuild *) list_nth(rebuilds, i))->id == put_off)
		{
			rebuilds = list_concat(list_copy_tail(rebuilds, i + 1),
								   list_truncate(list_copy(rebuilds), i + 1));
			break;
		}
	}

	/* Nothing announces that a broken store is whole again. */
	rebuilder->pending = rebuilds != NIL && rebuilder->projection_id == 0;

	/* Several keep the workers busy as they are, and each further slice reads all events again. */
	if (list_length(rebuilds) >= rebuilder->options.slices)
		rebuilder->options.slices = 1;
	foreach_ptr(Rebuild, rebuild, rebuilds)
	{
		Extent extent;

		CHECK_FOR_INTERRUPTS();
		if (!(rebuild->fill_upto > 0 ? rebuilder->takes_fills : rebuilder->takes_online) ||
			!rebuilds_covers(rebuild, rebuilder->tenant) || !find_extent(rebuild, &extent) ||
			(rebuilder->projection_id != 0 && rebuilder->projection_id != extent.projection->id))
			continue;
		rebuilder->pending = true;
		rebuilder->worked = advance(rebuilder, rebuild, &extent);
		if (rebuilder->worked)
			return;
	}
}

/* Has it only been in someone's way? */
static bool
will_pass(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   error->sqlerrcode == ERRCODE_OBJECT_IN_USE ||
		   ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;
}

/* The second transaction.  A fill's shard goes on with ordinary batches, which deal with the cause. */
static void
record_failure(void *arg)
{
	Rebuilder *rebuilder = arg;
	const ErrorData *error = rebuilder->error;
	Rebuild *rebuild;
	Extent extent;
	const char *message;

	(void) cache_get();
	rebuild = rebuilds_find(*rebuilder->current);
	if (rebuild == NULL ||
		(error == NULL && rebuild->fill_upto == 0 && rebuilds_count_exit(rebuild->id) < MAX_EXITS))
		return;

	/* A fill keeps its shard waiting, so it gives way only a few times. */
	if (error != NULL && will_pass(error) &&
		(rebuild->fill_upto == 0 || rebuilds_count_exit(rebuild->id) < MAX_EXITS))
		return;
	message = error != NULL ? attempt_error_text(error) : "workers keep exiting while at it";
	if (error != NULL && error->hint != NULL)
		message = psprintf("%s %s", message, error->hint);
	rebuilds_end(rebuild->id, REBUILD_FAILED,
				 error != NULL ? pstrdup(unpack_sql_state(error->sqlerrcode)) : "57P01", message);
	ereport(rebuild->fill_upto > 0 ? DEBUG1 : LOG,
			errmsg("projection_daemon: the rebuild of \"%s\" has failed: %s",
				   names_with_tenant(rebuild->identity, rebuild->tenant), message),
			errhidestmt(true));
	if (find_extent(rebuild, &extent))
		rebuilder->wake(extent.projection, extent.lanes);
}

/* Takes one step and, if an error ends it, records that in a second transaction. */
void
rebuilder_run(Rebuilder *rebuilder)
{
	*rebuilder->current = rebuilder->exited_on;
	if (rebuilder->exited_on == 0)
	{
		ErrorData *error = rebuilder->transact(find_work, rebuilder);

		if (error == NULL)
			return;
		rebuilder->pending = true;
		rebuilder->worked = false;
		put_off = *rebuilder->current;
		rebuilder->gave_way = will_pass(error);
		if (rebuilder->gave_way && *rebuilder->current == 0)
			return;
		if (*rebuilder->current == 0)
		{
			rebuilder->record_error = error;
			return;
		}
		rebuilder->error = error;
	}
	rebuilder->record_error = rebuilder->transact(record_failure, rebuilder);
	rebuilder->pending = true;
	rebuilder->worked = rebuilder->record_error == NULL && !rebuilder->gave_way;
}

/* Would slices give what batches give?  Their rows are computed from nothing, and inserted once. */
static bool
may_fill(const Shard *shard)
{
	Extent extent = scratch_extent(shard->projection, list_make1(shard->lane), shard->lane->tenant);
	Scratch *scratch = scratch_open(&extent);
	const Applier *applier = &scratch->fold->base;
	bool result =
		applier->buffers && !applier->shared_keys && scratch->independent &&
		!scratch->program->environment.has_subquery &&
		!relations_has_rows(scratch->program->target.relid, "tenant_id", shard->lane->tenant);

	scratch_close(scratch);
	return result;
}

/* Then the workers have enough to do, and can share their reading. */
static bool
has_company(const Shard *shard, int64 upto)
{
	foreach_ptr(
		Projection, other,
		shard_list_running(cache_list_projections(cache_get(), shard->lane->store), shard->lane))
	{
		if (other->id != shard->projection->id &&
			upto - shard_read(other, shard->lane)->position >= MIN_FILL_NUMBERS)
			return true;
	}
	return false;
}

/* A new store's mark gets to its events in steps, and waits for gap_grace at a hole. */
static bool
is_mark_on_its_way(Lane *lane, const Mark *mark, int64 upto)
{
	Peek peek;

	if (upto - mark->value < MIN_FILL_NUMBERS / 2)
		return false;
	peek = high_water_peek(lane, false);
	return peek.mark.value > mark->value ||
		   (peek.outcome == MARK_HELD && peek.probe->holders == NIL);
}

/*
 * For a batch that is about to apply events.  True if it must leave them to a
 * fill, which this may have started, or which waits for the mark.
 */
bool
rebuilder_offer_fill(const Shard *shard, const Mark *mark)
{
	const Projection *projection = shard->projection;
	Lane *lane = shard->lane;
	int64 upto;

	if ((shard->position > 0 && mark->value - shard->position < MIN_FILL_NUMBERS) ||
		!projection_is_fold(projection) || projection->batch_size != 0 ||
		projection->after != NIL || shard->failure.kind != FAILURE_NONE ||
		shard->replay_tenants != NIL)
		return false;
	upto = shard->position < shard->replay_until ? shard->replay_until
												 : scan_last_event(lane, PG_INT64_MAX, NULL);
	if (upto - shard->position < MIN_FILL_NUMBERS ||
		shard->position !=
			lane->store->ledger->read_floor(lane->store, projection->name, lane->tenant))
		return false;

	foreach_ptr(Rebuild, rebuild, rebuilds_list(projection))
	{
		if (rebuilds_covers(rebuild, lane->tenant))
			return rebuild->fill_upto > 0 && rebuild->state == REBUILD_RUNNING;
	}
	if (skips_read(shard) != NIL || holes_read(shard) != NIL || parked_any(projection, lane) ||
		dead_letters_of_tenant(dead_letters_read(projection), lane->tenant) != NIL ||
		has_company(shard, upto) || !may_fill(shard))
		return false;
	if (is_mark_on_its_way(lane, mark, upto))
		return true;
	upto = Min(upto, mark->value);
	if (upto - shard->position < MIN_FILL_NUMBERS)
		return false;
	rebuilds_add(projection, lane->tenant, upto, false);
	return true;
}
