/*
 * slices.c
 *		The events and stored rows of those keys that verify() has in memory at one time.
 *
 * A slice whose rows do not fit is split.  That goes over its events and its stored rows once,
 * and notes each in the pieces that it concerns.  So a piece reads only what is its own.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "recompute/slices.h"
#include "store/source.h"

#define PIECES 32

/* What each piece's two lists take before they go to disk. */
#define LIST_KILOBYTES 64

#define EVENTS_PER_PASS 4096

/* To the fold it is a filter that no key passes, and so it hears of them all. */
typedef struct Split
{
	KeyFilter filter;
	Slice *slice;
	List *pieces;
	TupleDesc event_desc;
	int lane; /* the index of the baseline in hand */
} Split;

static TupleDesc
describe_events(void)
{
	TupleDesc desc = CreateTemplateTupleDesc(2);

	TupleDescInitEntry(desc, 1, "lane", INT4OID, -1, 0);
	TupleDescInitEntry(desc, 2, "seq_id", INT8OID, -1, 0);
	return desc;
}

static bool
is_in_slice(const KeyFilter *filter, const Datum *key)
{
	const Slice *slice = (const Slice *) filter;
	uint32 hash = rows_hash(slice->no_rows, key);

	return hash >= slice->first_hash && hash <= slice->last_hash &&
		   (slice->outer == NULL || slice->outer->passes(slice->outer, key));
}

/* The slice of all keys that the scratch's fold takes. */
Slice *
slices_make_whole(Scratch *scratch, Snapshot snapshot, List *baselines)
{
	Slice *slice = palloc(sizeof(Slice));

	*slice = (Slice){.filter = {is_in_slice},
					 .outer = scratch->fold->filter,
					 .no_rows = rows_create(scratch->program, NULL, true),
					 .last_hash = PG_UINT32_MAX,
					 .scratch = scratch,
					 .snapshot = snapshot,
					 .baselines = baselines};
	return slice;
}

/* The filter for a fold that is to have just the slice's rows.  NULL if that is all rows. */
const KeyFilter *
slices_filter(const Slice *slice)
{
	return slice->events != NULL ? &slice->filter : slice->outer;
}

/* Visits the events that a lane's shard has applied, or those of them in some SeqRanges. */
static bool
visit_lane(const Slice *slice, int lane, List *only, SliceVisitor visit, void *arg)
{
	const Baseline *baseline = list_nth(slice->baselines, lane);
	Pass pass = scratch_make_pass(slice->scratch, baseline->shard->lane);

	pass.snapshot = slice->snapshot;
	pass.position = baseline->floor;
	pass.upto = baseline->upto;
	pass.excluded = baseline->unapplied;
	pass.only = only;
	return visit(&pass, baseline, arg);
}

static bool
visit_all_events(const Slice *slice, SliceVisitor visit, void *arg)
{
	const Extent *extent = &slice->scratch->extent;
	const Store *store = extent->projection->store;
	List *only = NIL;

	if (extent->stream != NULL &&
		(only = store->source->list_stream_events(store, store_parse_stream(store, extent->stream),
												  extent->tenant != NULL ? extent->tenant
																		 : DEFAULT_TENANT)) == NIL)
		return true;
	for (int lane = 0; lane < list_length(slice->baselines); lane++)
	{
		if (!visit_lane(slice, lane, only, visit, arg))
			return false;
	}
	return true;
}

/* Gives the visitor passes that cover the slice's events, in order.  False if it has ended that. */
bool
slices_visit_events(Slice *slice, SliceVisitor visit, void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext portion;
	TupleTableSlot *slot;
	List *numbers = NIL;
	bool goes_on = true;
	int lane = 0;

	if (slice->events == NULL)
		return visit_all_events(slice, visit, arg);
	slot = MakeSingleTupleTableSlot(describe_events(), &TTSOpsMinimalTuple);
	portion = AllocSetContextCreate(caller, "projection_daemon slice", ALLOCSET_DEFAULT_SIZES);
	tuplestore_rescan(slice->events);
	for (bool more = true; more && goes_on;)
	{
		more = tuplestore_gettupleslot(slice->events, true, false, slot);
		if (more)
			slot_getallattrs(slot);
		MemoryContextSwitchTo(portion);
		if (numbers != NIL && (!more || DatumGetInt32(slot->tts_values[0]) != lane ||
							   list_length(numbers) == EVENTS_PER_PASS))
		{
			goes_on = visit_lane(slice, lane, numbers, visit, arg);
			numbers = NIL;
			MemoryContextReset(portion);
		}
		if (more)
		{
			lane = DatumGetInt32(slot->tts_values[0]);
			numbers = ranges_append(numbers, DatumGetInt64(slot->tts_values[1]),
									DatumGetInt64(slot->tts_values[1]));
		}
		MemoryContextSwitchTo(caller);
	}
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextDelete(portion);
	return goes_on;
}

/* Goes over the table's rows with the slice's hashes, whether or not they pass the outer filter. */
void
slices_visit_stored(Slice *slice, StoredVisitor visit, void *arg)
{
	const Program *program = slice->scratch->program;
	int ncolumns = program->environment.ncolumns;
	Datum *values = palloc0(ncolumns * sizeof(Datum));
	bool *nulls = memset(palloc(ncolumns * sizeof(bool)), true, ncolumns * sizeof(bool));
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext row_context;
	TupleTableSlot *slot;

	if (slice->stored == NULL)
	{
		scratch_visit_stored(slice->scratch, slice->snapshot, visit, arg);
		return;
	}
	slot = MakeSingleTupleTableSlot(program->target.desc, &TTSOpsMinimalTuple);
	row_context = AllocSetContextCreate(caller, "projection_daemon slice", ALLOCSET_DEFAULT_SIZES);
	while (tuplestore_gettupleslot(slice->stored, true, false, slot))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		memcpy(values, slot->tts_values, slot->tts_nvalid * sizeof(Datum));
		memcpy(nulls, slot->tts_isnull, slot->tts_nvalid * sizeof(bool));
		MemoryContextSwitchTo(row_context);
		visit(slice->scratch, values, nulls, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextDelete(row_context);
}

/* The piece that has a key, or NULL if it is outside the slice. */
static Slice *
find_piece(const Split *split, const Datum *key)
{
	const Slice *first = linitial(split->pieces);
	uint32 hash = rows_hash(first->no_rows, key);

	if (hash < split->slice->first_hash || hash > split->slice->last_hash)
		return NULL;
	return list_nth(split->pieces, (int) ((hash - first->first_hash) /
										  (first->last_hash - first->first_hash + 1)));
}

/* An event comes once for each of its keys, and again in each attempt after a failure. */
static void
add_event(const Split *split, Slice *piece, int64 seq_id)
{
	if (piece == NULL || (piece->last_lane == split->lane && piece->last_seq_id >= seq_id))
		return;
	piece->last_lane = split->lane;
	piece->last_seq_id = seq_id;
	tuplestore_putvalues(piece->events, split->event_desc,
						 (Datum[]){Int32GetDatum(split->lane), Int64GetDatum(seq_id)},
						 (bool[]){false, false});
}

static bool
note_key(const KeyFilter *filter, const Datum *key)
{
	const Split *split = (const Split *) filter;

	add_event(split, find_piece(split, key), split->slice->scratch->fold->base.last_seq_id);
	return false;
}

/* For the pass: an event whose keys cannot be computed is left for the first piece to report. */
static bool
note_keyless(Pass *pass, const Fault *fault)
{
	const Split *split = pass->arg;

	if (fault->kind != FAILURE_EVENT)
		ReThrowError(fault->error);
	add_event(split, linitial(split->pieces), fault->seq_id);
	return true;
}

static bool
sort_events(Pass *pass, const Baseline *baseline, void *arg)
{
	Split *split = arg;

	while (list_nth(split->slice->baselines, split->lane) != baseline)
		split->lane++;
	pass->on_fault = note_keyless;
	pass->arg = split;
	scratch_run(split->slice->scratch, pass);
	return true;
}

static void
sort_stored(Scratch *scratch, Datum *values, bool *nulls, void *split)
{
	tuplestore_putvalues(find_piece(split, values)->stored, scratch->program->target.desc, values,
						 nulls);
}

/* Returns the pieces of a slice that has more than one hash, in order, and releases it. */
List *
slices_split(Slice *slice)
{
	Split split = {.filter = {note_key}, .slice = slice, .event_desc = describe_events()};
	uint64 width = ((uint64) slice->last_hash - slice->first_hash) / PIECES + 1;
	Fold *fold = slice->scratch->fold;

	for (uint64 first = slice->first_hash; first <= slice->last_hash; first += width)
	{
		Slice *piece = memcpy(palloc(sizeof(Slice)), slice, sizeof(Slice));

		piece->first_hash = (uint32) first;
		piece->last_hash = (uint32) Min(first + width - 1, slice->last_hash);
		piece->events = tuplestore_begin_heap(false, false, LIST_KILOBYTES);
		piece->stored = tuplestore_begin_heap(false, false, LIST_KILOBYTES);
		piece->last_lane = -1;
		split.pieces = lappend(split.pieces, piece);
	}
	fold->listed = rows_create(fold->program, NULL, true);
	fold->listed->filter = &split.filter;
	(void) slices_visit_events(slice, sort_events, &split);
	fold->listed = NULL;
	slices_visit_stored(slice, sort_stored, &split);
	slices_release(slice);
	return split.pieces;
}

void
slices_release(Slice *slice)
{
	if (slice->events == NULL)
		return;
	tuplestore_end(slice->events);
	tuplestore_end(slice->stored);
}
