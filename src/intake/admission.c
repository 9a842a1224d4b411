/*
 * admission.c
 *		Decides which of the rows that have arrived on a replica are new events.
 *
 * An event is known by the publisher's number.  Its row can arrive more than once: when a
 * table is copied again, or when the publisher moves it to another partition in any way
 * but one transaction's delete and insert.  So before the mark passes a row, it is looked
 * up in known.c.  One that has been here gets its old local number back, and takes the
 * place of the old row if that is still there.  No shard ever sees its new number.
 *
 * A number that comes again with other contents may be a changed event, or a new one from
 * a publisher that has been reset.  Nothing here can tell, so the lane starts afresh and
 * its shards wait for an operator.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/tables.h"
#include "intake/admission.h"
#include "intake/kept.h"
#include "intake/known.h"
#include "intake/missed.h"
#include "replica/arrival.h"
#include "replica/leaf.h"
#include "store/ranges.h"

typedef struct Admitting
{
	const Lane *lane;
	LaneScan *scan;
	Known *known;
	bool is_first; /* the record is empty, and is made from all the rows that there are */
	MemoryContext context;
	NumberColumn *published; /* of each leaf */
	List *searches;			 /* a LeafSearch by local number for each leaf, once one is needed */
	List *missed;			 /* from missed_read(), once a row has come back to an empty place */
	bool has_read_missed;
	Admission result;
} Admitting;

/* Hashes a field of the scan's row, or gives 0 for NULL. */
static uint32
hash_field(const LaneScan *scan, EventField field)
{
	const LeafScan *row = scan->row;
	int16 length;
	bool by_value;

	if (row->mapped != NULL)
		mapper_fill(row->mapped, FIELD(field));
	if (!scan_has_value(row, row->columns[field]))
		return 0;
	get_typlenbyval(store_column_type(scan->lane->store, field), &length, &by_value);
	return datum_image_hash(scan_get_value(row, row->columns[field]), by_value, length) | 1;
}

/* For a map of nothing but the number.  Neither the order of the columns counts, nor one that is NULL. */
static uint32
hash_row(const LeafScan *row)
{
	uint32 hash = 0;

	slot_getallattrs(row->slot);
	for (int i = 0; i < row->heap->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(row->heap->rd_att, i);

		if (!column->attisdropped && !row->slot->tts_isnull[i] && i + 1 != row->numbers.column)
			hash += datum_image_hash(row->slot->tts_values[i], column->attbyval, column->attlen);
	}
	return hash;
}

/*
 * An event's id, if it has one, says all, and so does a time with a fraction of a second.  The
 * payload, which may be masked later, is the last resort.
 */
static uint32
hash_contents(const LaneScan *scan)
{
	const LeafScan *row = scan->row;
	AttrNumber time = row->columns[EVENT_TIMESTAMP];
	uint32 hash = hash_field(scan, EVENT_ID);

	if (row->mapped == NULL || !row->mapped->lacks_id)
		return hash;
	if (list_length(scan->lane->store->map->fields) <= 1)
		return hash_row(row);
	hash = hash_combine(hash_field(scan, EVENT_STREAM_KEY), hash_field(scan, EVENT_TYPE));
	hash = hash_combine(hash, hash_field(scan, EVENT_TIMESTAMP));
	if (scan_has_value(row, time) &&
		DatumGetTimestampTz(scan_get_value(row, time)) % USECS_PER_SEC != 0)
		return hash;
	return hash_combine(hash_combine(hash, hash_field(scan, EVENT_DATA)),
						hash_field(scan, EVENT_BDATA));
}

static Fingerprint
take_fingerprint(const Admitting *state)
{
	const LaneScan *scan = state->scan;
	const LeafScan *row = scan->row;
	Fingerprint event = {.counter = "", .is_event = true};

	event.published = scan_read_number(row->slot, state->published[row - scan->leaves]);
	if (row->mapped != NULL)
		event.is_event = mapper_begin_row(row->mapped, row->seq_id);
	else
		slot_getallattrs(row->slot);
	if (event.is_event)
	{
		event.tenant_hash = hash_field(scan, EVENT_TENANT_ID) >> 1;
		event.content_hash = hash_contents(scan);
	}
	if (row->mapped != NULL)
		mapper_rest(scan->mapper);
	if (state->lane->store->published_tenant != NULL &&
		scan_has_value(row, row->columns[EVENT_TENANT_ID]))
		event.counter = TextDatumGetCString(scan_get_value(row, row->columns[EVENT_TENANT_ID]));
	return event;
}

/* Stands on the row that has this local number now, or returns NULL. */
static LeafSearch *
find_row(Admitting *state, int64 seq_id)
{
	/* An index scan allocates as it goes, and outlasts the row. */
	MemoryContext caller = MemoryContextSwitchTo(state->context);
	LeafSearch *found = NULL;

	for (int i = 0; i < state->scan->nleaves && found == NULL; i++)
	{
		if (i == list_length(state->searches))
			state->searches =
				lappend(state->searches, leaf_open_search(state->scan->leaves[i].heap,
														  ARRIVAL_COLUMN, SnapshotSelf));
		leaf_seek(list_nth(state->searches, i), seq_id);
		if (leaf_next(list_nth(state->searches, i)))
			found = list_nth(state->searches, i);
	}
	MemoryContextSwitchTo(caller);
	return found;
}

/* A row that replication has just deleted may have passed its number on, so the refresh has to start over. */
static void
lock_row(Relation leaf, TupleTableSlot *row)
{
	if (!leaf_lock_row(leaf, row))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not lock a row of table \"%s\", which has just been deleted",
					   RelationGetRelationName(leaf)));
}

/* Notes the shards that have passed this number while it had no row. */
static void
note_return(Admitting *state, int64 seq_id)
{
	MemoryContext caller = MemoryContextSwitchTo(state->context);

	if (!state->has_read_missed)
		state->missed = missed_read(state->lane);
	state->has_read_missed = true;
	foreach_ptr(Missed, missed, state->missed)
		if (ranges_contain(missed->numbers, seq_id))
			state->result.lacking =
				list_append_unique_ptr(state->result.lacking, missed->projection);
	MemoryContextSwitchTo(caller);
}

/* Gives the scan's row its old number.  False if that now belongs to another event. */
static bool
put_back(Admitting *state, const Fingerprint *event, int64 seq_id)
{
	const Store *store = state->lane->store;
	const LeafScan *row = state->scan->row;
	LeafSearch *old = find_row(state, seq_id);

	if (old != NULL &&
		leaf_read_number(old->leaf, old->row, store->published_number) != event->published)
		return false;

	/* By this lock a refresh of another lane knows that its transaction has written events. */
	LockRelationOid(store->events.relid, RowExclusiveLock);
	lock_row(row->heap, row->slot);
	state->result.renumbered = true;
	if (old == NULL)
		note_return(state, seq_id);
	else
	{
		/* Of the two rows the later one stays, unless the publisher has deleted that too. */
		lock_row(old->leaf, old->row);
		if (kept_release(store->events.relid, row->heap, row->slot))
		{
			leaf_delete(row->heap, row->slot);
			return true;
		}
		(void) kept_release(store->events.relid, old->leaf, old->row);
		kept_note_removal(old->leaf, old->row);
		leaf_delete(old->leaf, old->row);
	}
	leaf_renumber(row->heap, row->slot, seq_id);
	return true;
}

/* Deals with the scan's row.  False if there is no telling whether it is a new event. */
static bool
admit_row(Admitting *state)
{
	Fingerprint event = take_fingerprint(state);
	int64 seq_id = state->scan->row->seq_id;
	Recognition recognition;

	if (event.published <= 0)
		return true;
	recognition = known_find(state->known, &event, &seq_id);
	if (recognition == KNOWN_SAME)
	{
		if (seq_id == state->scan->row->seq_id || put_back(state, &event, seq_id))
			return true;
	}
	else if (recognition == KNOWN_NOT || state->is_first)
	{
		known_add(state->known, &event, seq_id);
		return true;
	}
	ereport(LOG,
			errmsg("projection_daemon: number " INT64_FORMAT " has arrived again in store \"%s\"",
				   event.published, state->lane->store->name),
			recognition == KNOWN_FORGOTTEN
				? errdetail("The event that had it is too old to be recognized.")
				: errdetail("The event has changed, or the publisher has been reset."),
			errhint("Rebuild or rewind the store's projections."));
	return false;
}

/*
 * Admits the rows with after < local number <= upto, which the mark is about to pass.  The
 * caller holds the mark's lock, and publishes the mark in this transaction.
 */
Admission
admission_run(const Lane *lane, int64 after, int64 upto)
{
	Admitting state = {
		.lane = lane, .is_first = !known_has_any(lane), .context = CurrentMemoryContext};
	MemoryContext row_context;
	LaneScan *scan;

	if (state.is_first)
		after = 0;
	if (after >= upto)
		return state.result;

	scan = state.scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	if (scan->mapper != NULL)
		scan->mapper->lenient = true;
	state.known = known_open(lane);
	state.published = palloc(scan->nleaves * sizeof(NumberColumn));
	for (int i = 0; i < scan->nleaves; i++)
		state.published[i] = scan_find_numbers(scan->leaves[i].heap, lane->store->published_number);

	row_context = AllocSetContextCreate(state.context, "admitting a row", ALLOCSET_DEFAULT_SIZES);
	for (scan_seek(scan, after, upto); scan->row != NULL && !state.result.is_reset;
		 scan_advance(scan))
	{
		MemoryContextSwitchTo(row_context);
		state.result.is_reset = !admit_row(&state);
		MemoryContextSwitchTo(state.context);
		MemoryContextReset(row_context);
	}
	MemoryContextDelete(row_context);
	foreach_ptr(LeafSearch, search, state.searches)
		leaf_close_search(search);
	scan_close(scan);
	known_close(state.known);

	if (state.result.is_reset)
	{
		known_forget(lane->store, lane->tenant);
		arrival_number(lane, 0);
	}
	return state.result;
}

/* For when the local numbers of one tenant's lane or, given NULL, of the store have lost their meaning. */
void
admission_forget(const Store *store, const char *tenant)
{
	known_forget(store, tenant);
	(void) tables_delete(
		TABLE_REPLICA_MISSED,
		VALUES(value_text(store->name), tenant != NULL ? value_text(tenant) : NO_MORE_VALUES));
}
