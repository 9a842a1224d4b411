/*
 * tracker.c
 *		The one place through which every state of a shard or mark is published.
 *
 * A state is stamped with the node number and the time, and then shown to each
 * observer.  One writes Marten's progression rows; the other writes our own,
 * which keep the statistics, and the same facts where Marten's table lacks the
 * columns.  Both write in the publisher's transaction.
 */
#include "postgres.h"

#include "agent/tracker.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/marks.h"

typedef struct State
{
	TrackerChange change;
	const Store *store;
	Telemetry telemetry;

	Shard *shard;
	int64 position;

	const Lane *lane;
	Mark *mark;

	/* A heartbeat. */
	List *projections;
	int rows;
	bool complete;
} State;

typedef void (*Observer)(State *state);

/*
 * A row at 0 for a tenant without events would make Marten's waits hang, since
 * its own shards have no row there.
 */
static bool
has_mark_row(const Lane *lane, const Mark *mark)
{
	return lane->tenant == NULL || mark->witness_seq_id > 0;
}

static void
write_mark_row(const State *state)
{
	char *name = names_with_tenant(MARK_ROW_NAME, state->lane->tenant);
	bool reset = state->change == TRACK_MARK_RESET;

	if (has_mark_row(state->lane, state->mark))
		progression_raise_mark(state->store, name, state->mark->row_value, reset,
							   &state->telemetry);
	else if (reset)
		progression_delete(state->store, name);
}

static void
write_heartbeats(State *state)
{
	const Store *store = state->store;
	List *shards = shard_list_beating(store, state->projections);
	List *marks = NIL;
	ListCell *cell;

	foreach(cell, marks_list_tenants(store))
		marks =
			lappend(marks, names_with_tenant(MARK_ROW_NAME,
											 store_is_partitioned(store) ? lfirst(cell) : NULL));

	state->rows = list_length(shards) + list_length(marks);
	state->complete = progression_beat(store, shards, false, &state->telemetry);
	state->complete &= progression_beat(store, marks, true, &state->telemetry);
}

static void
observe_in_progression(State *state)
{
	Shard *shard = state->shard;

	switch (state->change)
	{
		case TRACK_PROGRESS:
			if (!progression_swap(state->store, shard->identity, &shard->progress, state->position,
								  &state->telemetry))
				ereport(
					ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("progression row \"%s\" was moved by another writer", shard->identity),
					errhint("Is a .NET daemon running the same projection?"),
					err_generic_string(PG_DIAG_TABLE_NAME, PROGRESSION_TABLE));
			break;
		case TRACK_POSITION:
			if (state->position > 0)
				progression_set(state->store, shard->identity, state->position, &state->telemetry);
			else
				progression_delete(state->store, shard->identity);
			break;
		case TRACK_STATUS:
		case TRACK_FAILURE:
			progression_describe(state->store, shard->identity, &state->telemetry,
								 state->change == TRACK_STATUS);
			break;
		case TRACK_OWN_ROW:
		case TRACK_OWN_MARK:
			break;
		case TRACK_MARK:
		case TRACK_MARK_RESET:
			write_mark_row(state);
			break;
		case TRACK_HEARTBEAT:
			write_heartbeats(state);
			break;
	}
}

static void
observe_in_own_rows(State *state)
{
	if (state->mark != NULL)
	{
		state->mark->node = state->telemetry.node;
		marks_write(state->lane, state->mark);
	}
	else if (state->change == TRACK_HEARTBEAT)
	{
		marks_stamp(state->store, state->telemetry.node);
		if (!state->store->has_telemetry)
			shard_beat(state->store, state->projections, &state->telemetry);
	}
	else
	{
		/* A move by someone else must stay visible until a batch has dealt with it. */
		if (state->change == TRACK_PROGRESS || state->change == TRACK_POSITION ||
			!state->shard->stored)
			state->shard->last_position = state->position;
		state->shard->progress.position = state->position;
		state->shard->node = state->telemetry.node;
		state->shard->heartbeat = state->telemetry.heartbeat;
		shard_write(state->shard);
	}
}

static void
publish(State *state)
{
	static const Observer observers[] = {observe_in_progression, observe_in_own_rows};

	if (state->telemetry.node == 0)
		state->telemetry.node = settings_node_number;
	state->telemetry.heartbeat = GetCurrentTimestamp();

	for (size_t i = 0; i < lengthof(observers); i++)
		observers[i](state);
}

const char *
tracker_status(const Shard *shard)
{
	if (shard_is_stopped(shard))
		return STATUS_STOPPED;
	return shard->failure.kind != FAILURE_NONE ? STATUS_PAUSED : STATUS_RUNNING;
}

static const char *
marten_category(FailureKind kind)
{
	if (kind == FAILURE_EVENT)
		return "ApplyEvent";
	return kind == FAILURE_CONFLICT ? "ProgressionOutOfOrder" : "Other";
}

/* The caller holds the shard's lock. */
void
tracker_publish_shard(Shard *shard, TrackerChange change, int64 position)
{
	const Failure *failure = &shard->failure;
	State state = {
		.change = change, .store = shard->lane->store, .shard = shard, .position = position};

	if (failure->kind != FAILURE_NONE)
		state.telemetry = (Telemetry){.pause_reason = failure->message,
									  .failure_category = marten_category(failure->kind),
									  .failure_seq_id = failure->seq_id,
									  .failure_event_type = failure->event_type,
									  .failure_tenant = failure->tenant};
	state.telemetry.status = tracker_status(shard);
	publish(&state);
}

/* The caller holds the mark's lock. */
void
tracker_publish_mark(const Lane *lane, Mark *mark, TrackerChange change)
{
	publish(&(State){.change = change,
					 .store = lane->store,
					 .telemetry.status = STATUS_RUNNING,
					 .lane = lane,
					 .mark = mark});
}

/* For all of a store's marks and running shards.  False if a row was locked. */
bool
tracker_publish_heartbeat(const Store *store, List *projections, int *rows)
{
	State state = {.change = TRACK_HEARTBEAT, .store = store, .projections = projections};

	publish(&state);
	*rows = state.rows;
	return state.complete;
}

/* Do the rows say something other than a publication would? */
bool
tracker_shard_is_outdated(const Shard *shard)
{
	const Progress *row = &shard->progress;

	if (!shard->stored || !row->exists)
		return true;
	if (!shard->lane->store->has_telemetry)
		return shard->node != settings_node_number;
	return row->node != settings_node_number || row->status == NULL ||
		   strcmp(row->status, tracker_status(shard)) != 0;
}

bool
tracker_mark_is_outdated(const Lane *lane, const Mark *mark)
{
	Progress row;

	if (!mark->stored || mark->node != settings_node_number)
		return true;
	if (!has_mark_row(lane, mark))
		return false;
	row = progression_read(lane->store, names_with_tenant(MARK_ROW_NAME, lane->tenant));
	return !row.exists || row.position < mark->row_value;
}
