/*
 * sightings.c
 *		Reads the rows that a statement has touched, before it and after, into a verdict.
 *
 * The hooks collect only numbers.  What has become of those is then seen by reading the lane under
 * two snapshots.  So it does not matter which kind of statement it was, whether a trigger has
 * skipped a row, or whether a row has moved to another partition, as Marten's archiving does.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "base/locks.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/marks.h"
#include "history/guarded.h"
#include "history/sightings.h"
#include "marten/compaction.h"
#include "store/ranges.h"
#include "store/scan.h"

/* Numbers are compared so many at a time. */
#define PORTION 4096

#define SIGHTED_FIELDS                                                                             \
	(FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID) | FIELD(EVENT_STREAM_ID) |                         \
	 FIELD(EVENT_TIMESTAMP) | FIELD(MAP_IS_ARCHIVED))

/* One version of a row. */
typedef struct Version
{
	Sighting sighting;
	uint32 fields[EVENT_NATTS]; /* hashes, like the rest */
	uint32 stream_type;
	uint32 *columns; /* for each Stake, of the columns in its terms */
} Version;

/* A reading, which is repeated leniently if the table's map fails on a row. */
typedef struct Reading
{
	Lane *lane;
	Verdict *verdict;
	bool lenient;

	const Touched *touched;
	Snapshot before;
	bool may_have_changed;
	bool is_append;
	CommandId command;
	List *leaves;
	int64 after;
	Oid detached;
	Oid attached; /* the partition whose rows arrive, rather than go */
} Reading;

/* Numbers that this transaction has deleted, and so may put into another partition. */
typedef struct Deleted
{
	uint64 lane_id;
	List *numbers;
} Deleted;

/* In TopTransactionContext. */
static List *deleted = NIL;

/* Adds a number to its lane's entry, in the current memory context. */
List *
sightings_add(List *touched, Lane *lane, int64 seq_id)
{
	Touched *entry = NULL;

	for (int i = list_length(touched) - 1; i >= 0 && entry == NULL; i--)
	{
		if (((Touched *) list_nth(touched, i))->lane->id == lane->id)
			entry = list_nth(touched, i);
	}
	if (entry == NULL)
	{
		entry = palloc(sizeof(Touched));
		*entry = (Touched){lane, palloc(8 * sizeof(int64)), 0, 8};
		touched = lappend(touched, entry);
	}
	if (entry->count == entry->capacity)
		entry->numbers = repalloc_huge(entry->numbers, (entry->capacity *= 2) * sizeof(int64));
	entry->numbers[entry->count++] = seq_id;
	return touched;
}

/* The same for a row of one of the store's tables, unless it is in no lane that can be read. */
List *
sightings_add_row(List *touched, Store *store, Relation leaf, TupleTableSlot *row, int64 seq_id)
{
	char *tenant = NULL;
	Lane *lane;

	if (store_is_partitioned(store))
	{
		bool isnull;
		Datum value = slot_getattr(
			row, get_attnum(RelationGetRelid(leaf), store->columns.fields[EVENT_TENANT_ID]),
			&isnull);

		tenant = isnull ? NULL : TextDatumGetCString(value);
	}
	lane = lane_find(store, tenant);
	if (tenant != NULL)
		pfree(tenant);
	return lane != NULL && lane->problem == NULL && seq_id > 0
			   ? sightings_add(touched, lane, seq_id)
			   : touched;
}

/* The names of the columns whose values decide what a projection gets of a row.  Archiving changes no event. */
List *
sightings_list_columns(const Store *store, Relation table)
{
	List *names = list_make1(pstrdup(store->columns.fields[EVENT_SEQ_ID]));
	Bitmapset *read = NULL;

	for (int field = 0; field < MAP_NFIELDS && store->map != NULL; field++)
	{
		if (field != MAP_IS_ARCHIVED)
			pull_varattnos((Node *) map_compile(store, table)->fields[field], 1, &read);
	}
	for (int i = 0; i < table->rd_att->natts; i++)
	{
		if (bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, read) ||
			bms_is_member(0 - FirstLowInvalidHeapAttributeNumber, read))
			names = lappend(names, pstrdup(NameStr(TupleDescAttr(table->rd_att, i)->attname)));
	}
	for (int field = 0; field < EVENT_NFIELDS; field++)
	{
		if (store->columns.fields[field] != NULL)
			names = lappend(names, pstrdup(store->columns.fields[field]));
	}
	if (store->columns.is_skipped != NULL)
		names = lappend(names, pstrdup(store->columns.is_skipped));
	foreach_ptr(Projection, projection, cache_list_definitions(cache_get(), store))
	{
		if (projection->kind != KIND_COMPOSITE)
			names = list_concat(names, terms_of(projection).columns);
	}
	return names;
}

static char *
read_text(const LeafScan *row, EventField field)
{
	return scan_has_value(row, row->columns[field])
			   ? TextDatumGetCString(scan_get_value(row, row->columns[field]))
			   : NULL;
}

static bool
read_flag(const LeafScan *row, AttrNumber column)
{
	return scan_has_value(row, column) && DatumGetBool(scan_get_value(row, column));
}

/* The header of the scan's current row. */
static HeapTupleHeader
read_header(const LaneScan *scan)
{
	return ExecFetchSlotHeapTuple(scan->row->slot, false, NULL)->t_data;
}

/* Looks at the scan's current row, and makes the fields readable. */
static Sighting
sight(LaneScan *scan, uint32 fields)
{
	const Store *store = scan->lane->store;
	LeafScan *row = scan->row;
	Sighting seen = {.seq_id = row->seq_id};
	AttrNumber stream = row->columns[EVENT_STREAM_KEY];

	seen.is_own = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(read_header(scan)));
	if (row->mapped == NULL)
		slot_getallattrs(row->slot);
	else if (mapper_begin_row(row->mapped, row->seq_id))
		mapper_fill(row->mapped, fields);
	else
		return seen;

	/* A type that the map has failed on is everyone's dead letter. */
	seen.type = scan->mapper != NULL && scan->mapper->lenient ? NULL : read_text(row, EVENT_TYPE);
	seen.is_event = !read_flag(row, row->is_skipped) &&
					(seen.type == NULL || !store->source->is_filler(seen.type, strlen(seen.type)));
	seen.archived = read_flag(row, row->is_archived);
	seen.tenant = read_text(row, EVENT_TENANT_ID);
	seen.stream = scan_has_value(row, stream)
					  ? store_format_stream(store, scan_get_value(row, stream))
					  : NULL;
	seen.has_time = scan_has_value(row, row->columns[EVENT_TIMESTAMP]);
	seen.time =
		seen.has_time ? DatumGetTimestampTz(scan_get_value(row, row->columns[EVENT_TIMESTAMP])) : 0;
	return seen;
}

/* Zero for NULL, and for a column that the leaf lacks. */
static uint32
hash_field(const LeafScan *row, AttrNumber column, Oid type)
{
	int16 length;
	bool by_value;

	if (!scan_has_value(row, column))
		return 0;
	get_typlenbyval(type, &length, &by_value);
	return datum_image_hash(scan_get_value(row, column), by_value, length) | 1;
}

/* Of some named columns of the current row, as they are stored. */
static uint32
hash_columns(const LeafScan *row, List *names)
{
	uint32 hash = 0;

	foreach_ptr(char, name, names)
	{
		AttrNumber column = get_attnum(RelationGetRelid(row->heap), name);
		bool isnull = true;
		Datum value = column > 0 ? slot_getattr(row->slot, column, &isnull) : 0;
		Form_pg_attribute attribute = isnull ? NULL : TupleDescAttr(row->heap->rd_att, column - 1);

		hash = hash_combine(
			hash, isnull ? 0 : datum_image_hash(value, attribute->attbyval, attribute->attlen) | 1);
	}
	return hash;
}

/* Takes what a later comparison needs of the scan's current row. */
static Version *
read_version(const Reading *reading, LaneScan *scan)
{
	Version *version = palloc0(sizeof(Version));
	const LeafScan *row = scan->row;
	MemoryContext caller;

	version->sighting =
		sight(scan, SIGHTED_FIELDS |
						(reading->may_have_changed ? ALL_FIELDS | FIELD(MAP_STREAM_TYPE) : 0));
	if (!reading->may_have_changed)
		return version;
	version->columns = palloc(list_length(reading->verdict->stakes) * sizeof(uint32));

	/* Hashing detoasts, and payloads can be large. */
	caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row", ALLOCSET_SMALL_SIZES));
	for (int field = EVENT_ID; field < EVENT_NATTS; field++)
		version->fields[field] =
			hash_field(row, row->columns[field], store_column_type(reading->lane->store, field));
	version->stream_type = hash_field(row, row->stream_type, TEXTOID);
	foreach_ptr(Stake, stake, reading->verdict->stakes)
		version->columns[foreach_current_index(stake)] = hash_columns(row, stake->terms.columns);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return version;
}

/* Opens the reading's lane under a snapshot or, without one, under the latest. */
static LaneScan *
open_scan(const Reading *reading, Snapshot snapshot)
{
	LaneScan *scan = scan_open(reading->lane, ForwardScanDirection, snapshot);

	if (scan->mapper != NULL)
		scan->mapper->lenient = reading->lenient;
	return scan;
}

/* The Versions that a snapshot has of the rows in some SeqRanges. */
static List *
read_versions(const Reading *reading, Snapshot snapshot, List *numbers)
{
	LaneScan *scan = open_scan(reading, snapshot);
	List *versions = NIL;

	foreach_ptr(SeqRange, range, numbers)
	{
		for (scan_seek(scan, range->first - 1, range->last); scan->row != NULL; scan_advance(scan))
			versions = lappend(versions, read_version(reading, scan));
	}
	scan_close(scan);
	return versions;
}

/* The portion of the sorted numbers that begins at an index, as SeqRanges. */
static List *
portion_at(const Touched *touched, Size start)
{
	List *numbers = NIL;

	for (Size i = start; i < Min(start + PORTION, touched->count); i++)
		numbers = ranges_append(numbers, touched->numbers[i], touched->numbers[i]);
	return numbers;
}

/* Tells each projection that would make something else of the new version. */
static void
compare_versions(Verdict *verdict, const Version *old, const Version *new)
{
	uint32 differing = 0;

	for (int field = EVENT_ID; field < EVENT_NATTS; field++)
		differing |= old->fields[field] != new->fields[field] ? FIELD(field) : 0;
	verdict->is_eventful |= differing != 0 || old->stream_type != new->stream_type ||
							old->sighting.is_event != new->sighting.is_event;

	/* Compacting puts a snapshot in the place of the last event that it removes. */
	if (verdict->lane->store->map == NULL && compaction_is_snapshot(new->sighting.type) &&
		(differing & (FIELD(EVENT_TYPE) | FIELD(EVENT_ID))))
	{
		verdict_add_removed(verdict, &old->sighting);
		return;
	}

	foreach_ptr(Stake, stake, verdict->stakes)
	{
		bool took = verdict_takes(stake, &old->sighting);
		bool takes = verdict_takes(stake, &new->sighting);
		int index = foreach_current_index(stake);

		if (!stake->terms.keeps_state)
		{
			/* It has no rows to mend, and the row is an event only from now on. */
			if (!took && takes && !old->sighting.is_own)
				verdict_add_arrived(stake, &new->sighting, false);
		}
		else if (took != takes ||
				 (took && (old->columns[index] != new->columns[index] ||
						   (!stake->terms.takes_all_rows && (differing & FIELD(EVENT_TYPE))) ||
						   (old->stream_type != new->stream_type &&
							stake->projection->stream_type != NULL))))
			verdict_add_changed(stake, &old->sighting, &new->sighting, 0);
		else if (took && differing != 0 && !stake->terms.takes_all_rows)
			verdict_add_changed(stake, &old->sighting, &new->sighting, differing);
		verdict->is_eventful |= old->columns[index] != new->columns[index];
	}
}

/* How many of the versions, from an index on, have this number. */
static int
count_run(List *versions, int start, int64 seq_id)
{
	int end = start;

	while (end < list_length(versions) &&
		   ((Version *) list_nth(versions, end))->sighting.seq_id == seq_id)
		end++;
	return end - start;
}

/* The numbers of the versions, less those of this transaction's own new events. */
static List *
list_published(const Reading *reading, List *versions)
{
	int64 mark = marks_read(reading->lane).value;
	List *numbers = NIL;

	foreach_ptr(Version, version, versions)
	{
		if (!version->sighting.is_own || version->sighting.seq_id <= mark)
			numbers = ranges_append(numbers, version->sighting.seq_id, version->sighting.seq_id);
	}
	return numbers;
}

/* Compares what two snapshots have of the rows in some SeqRanges. */
static void
compare_portion(const Reading *reading, List *numbers)
{
	List *after = read_versions(reading, InvalidSnapshot, numbers);
	Reading earlier = *reading;
	List *before;
	int old = 0;
	int new = 0;

	/* Rows that are gone need no hashes. */
	earlier.may_have_changed &= after != NIL;
	before = read_versions(&earlier, reading->before, numbers);
	foreach_ptr(SeqRange, range, numbers)
	{
		for (int64 offset = 0; offset <= range->last - range->first; offset++)
		{
			int64 seq_id = range->first + offset;
			int olds = count_run(before, old, seq_id);
			int news = count_run(after, new, seq_id);

			reading->verdict->is_eventful |= news == 0;

			/* While a row is being moved, there are two with its number.  One that no snapshot has came and went. */
			if (news == 0 && olds == 0)
				verdict_add_removed(reading->verdict,
									&(Sighting){.seq_id = seq_id, .is_event = true});
			for (int i = 0; i < olds && news == 0; i++)
				verdict_add_removed(reading->verdict,
									&((Version *) list_nth(before, old + i))->sighting);
			for (int i = 0; i < Min(olds, news) && reading->may_have_changed; i++)
				compare_versions(reading->verdict, list_nth(before, old + i),
								 list_nth(after, new + i));
			old += olds;
			new += news;
		}
	}
	if (reading->may_have_changed)
		verdict_add_rekeyed(reading->verdict, list_published(reading, before), reading->before);
}

/* Has this transaction deleted a row with this number? */
static bool
was_deleted_here(const Lane *lane, int64 seq_id)
{
	foreach_ptr(Deleted, entry, deleted)
	{
		if (entry->lane_id == lane->id && ranges_contain(entry->numbers, seq_id))
			return true;
	}
	return false;
}

/* Has this command of this transaction inserted the scan's current row? */
static bool
is_inserted_by(const LaneScan *scan, CommandId command)
{
	HeapTupleHeader header = read_header(scan);

	return !(header->t_infomask & HEAP_UPDATED) &&
		   TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header)) &&
		   HeapTupleHeaderGetCmin(header) == command;
}

/* Counts the rows in some SeqRanges that the reading's command has inserted. */
static void
find_arrived_in(const Reading *reading, List *numbers)
{
	Mark mark = marks_read(reading->lane);
	int64 horizon =
		reading->lane->store->append_mode == APPEND_QUICK ? PG_INT64_MAX : mark_hole_horizon(&mark);
	LaneScan *scan = open_scan(reading, InvalidSnapshot);
	List *arrived = NIL;
	List *taken = NIL; /* by other rows */

	foreach_ptr(SeqRange, range, numbers)
	{
		for (scan_seek(scan, range->first - 1, Min(range->last, mark.value)); scan->row != NULL;
			 scan_advance(scan))
		{
			Sighting seen = sight(scan, SIGHTED_FIELDS);

			if (!is_inserted_by(scan, reading->command))
				taken = ranges_append(taken, seen.seq_id, seen.seq_id);
			else if (!was_deleted_here(reading->lane, seen.seq_id))
				arrived =
					lappend(arrived, memcpy(palloc(sizeof(Sighting)), &seen, sizeof(Sighting)));
		}
	}
	scan_close(scan);

	/* Marten archives an event by inserting a copy, and deleting the original afterwards. */
	foreach_ptr(Sighting, seen, arrived)
	{
		bool is_taken = ranges_contain(taken, seen->seq_id);

		if (is_taken && seen->archived)
			continue;
		foreach_ptr(Stake, stake, reading->verdict->stakes)
			verdict_add_arrived(stake, seen, seen->seq_id > horizon && !is_taken);
	}
}

/* Goes over the touched numbers, a portion at a time. */
static void
read_touched(void *arg)
{
	Reading *reading = arg;
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon portion", ALLOCSET_DEFAULT_SIZES));

	for (Size start = 0; start < reading->touched->count; start += PORTION)
	{
		(reading->is_append ? find_arrived_in
							: compare_portion)(reading, portion_at(reading->touched, start));
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* The number up to which nobody cares what becomes of the rows. */
static int64
find_indifference(const Verdict *verdict)
{
	int64 upto = PG_INT64_MAX;

	foreach_ptr(Stake, stake, verdict->stakes)
	{
		if (stake->terms.keeps_state || OidIsValid(verdict->detached))
			return 0;
		if (stake->unread != NIL)
			upto = Min(upto, ((SeqRange *) linitial(stake->unread))->first - 1);
	}
	return upto;
}

/* Hashes what a projection gets of a row.  The index is that of its stake. */
static uint32
hash_for(const Stake *stake, int index, const Version *version)
{
	uint32 parts[EVENT_NATTS + 3] = {0};

	for (int field = EVENT_ID; field < EVENT_NATTS && !stake->terms.takes_all_rows; field++)
		parts[field] = stake->ignored_fields & FIELD(field) ? 0 : version->fields[field];
	parts[EVENT_NATTS] = (uint32) version->sighting.seq_id;
	parts[EVENT_NATTS + 1] = version->columns[index];
	parts[EVENT_NATTS + 2] = stake->projection->stream_type != NULL ? version->stream_type : 0;
	return hash_bytes((const unsigned char *) parts, sizeof(parts));
}

/* Counts the rows of the reading's leaves as removed or, up to the mark, as arrived. */
static void
read_leaves(void *arg)
{
	Reading *reading = arg;
	LaneScan *scan = open_scan(reading, InvalidSnapshot);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row", ALLOCSET_SMALL_SIZES);
	bool arrive = OidIsValid(reading->attached);
	int64 after = arrive ? 0 : Max(reading->after, find_indifference(reading->verdict));
	int64 upto = arrive ? marks_read(reading->lane).value : PG_INT64_MAX;

	if (arrive)
		verdict_recall_absences(reading->verdict, reading->attached);
	scan_keep_leaves(scan, reading->leaves);
	for (scan_seek(scan, after, upto); scan->row != NULL; scan_advance(scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Version *version = read_version(reading, scan);
		const Sighting *seen = &version->sighting;

		if (!arrive)
			verdict_add_removed(reading->verdict, seen);
		foreach_ptr(Stake, stake, reading->verdict->stakes)
		{
			if (arrive && !was_deleted_here(reading->lane, seen->seq_id))
				verdict_add_arrived(stake, seen, false);
			if (reading->may_have_changed && verdict_takes(stake, seen))
				verdict_add_to_digest(stake, seen->seq_id,
									  hash_for(stake, foreach_current_index(stake), version));
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	scan_close(scan);
	MemoryContextDelete(context);
}

/* Goes over the rows of a partition that is the lane's no more. */
static void
read_stragglers(void *arg)
{
	Reading *reading = arg;
	Lane departed = *reading->lane;
	LaneScan *scan;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row", ALLOCSET_SMALL_SIZES);

	departed.relid = reading->detached;
	scan = open_scan(&(Reading){.lane = &departed, .lenient = reading->lenient}, InvalidSnapshot);
	verdict_recall_absences(reading->verdict, reading->detached);
	for (scan_seek(scan, reading->after, PG_INT64_MAX); scan->row != NULL; scan_advance(scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Sighting seen = sight(scan, SIGHTED_FIELDS);

		verdict_add_straggler(reading->verdict, &seen);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	scan_close(scan);
	MemoryContextDelete(context);
}

/* Works out the digest of each stake. */
static void
read_digests(void *arg)
{
	Reading *reading = arg;
	LaneScan *scan = open_scan(reading, InvalidSnapshot);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row", ALLOCSET_SMALL_SIZES);
	int64 upto = 0;

	foreach_ptr(Stake, stake, reading->verdict->stakes)
	{
		stake->digest = 0;
		if (stake->applied != NIL)
			upto = Max(upto, ((SeqRange *) llast(stake->applied))->last);
	}
	for (scan_seek(scan, 0, upto); scan->row != NULL; scan_advance(scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Version *version = read_version(reading, scan);

		foreach_ptr(Stake, stake, reading->verdict->stakes)
		{
			if (verdict_takes(stake, &version->sighting) &&
				ranges_contain(stake->applied, version->sighting.seq_id))
				stake->digest += DIGEST_OF(hash_for(stake, foreach_current_index(stake), version));
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	scan_close(scan);
	MemoryContextDelete(context);
}

/* Sets the digests of a verdict's stakes by the lane's rows.  False if those cannot be read. */
bool
sightings_digest(Lane *lane, Verdict *verdict)
{
	Reading reading = {.lane = lane, .verdict = verdict, .may_have_changed = true};

	if (attempt_run(read_digests, &reading) == NULL)
		return true;
	reading.lenient = true;
	return attempt_run(read_digests, &reading) == NULL;
}

/* Carries out a reading.  A lenient one costs a subtransaction for each field, so it comes second. */
static Verdict *
read_into_verdict(Reading reading, AttemptFunction read)
{
	CommandCounterIncrement();
	reading.verdict = verdict_begin(reading.lane);
	reading.verdict->detached = reading.detached;
	if (reading.verdict->stakes == NIL)
	{
		reading.verdict->is_eventful = true;
		return reading.verdict;
	}
	if (reading.lane->store->map == NULL)
		read(&reading);
	else if (attempt_run(read, &reading) != NULL)
	{
		reading.lenient = true;
		reading.verdict = verdict_begin(reading.lane);
		reading.verdict->detached = reading.detached;
		read(&reading);
	}
	return reading.verdict;
}

static int
compare_numbers(const void *left, const void *right)
{
	int64 a = *(const int64 *) left;
	int64 b = *(const int64 *) right;

	return (a > b) - (a < b);
}

/* What has become of some rows since a snapshot.  Unless they may have changed, only whether they are gone. */
Verdict *
sightings_compare(Touched *touched, Snapshot before, bool may_have_changed)
{
	Reading reading = {.lane = touched->lane,
					   .touched = touched,
					   .before = before,
					   .may_have_changed = may_have_changed};

	qsort(touched->numbers, touched->count, sizeof(int64), compare_numbers);

	/* Rows that have only moved, as when an append archives its stream, are not worth a wait. */
	if (!verdict_try_to_hold_off_rebuilds(touched->lane->store))
	{
		Verdict *verdict = read_into_verdict(reading, read_touched);

		if (!verdict->is_eventful)
			return verdict;
		verdict_hold_off_rebuilds(touched->lane->store);
	}
	return read_into_verdict(reading, read_touched);
}

/* Records what it means that a command has inserted the reading's rows, if any is at or below the stored mark. */
static void
judge_arrived(void *arg)
{
	const Reading *reading = arg;

	if (reading->touched->numbers[0] <= marks_read(reading->lane).value)
		verdict_enforce(read_into_verdict(*reading, read_touched), 0);
}

/* Sees to rows that a command of this transaction may have inserted below the mark.  An append must not fail, so this only warns. */
void
sightings_check_arrived(Touched *touched, CommandId command)
{
	Reading reading = {
		.lane = touched->lane, .touched = touched, .is_append = true, .command = command};
	ErrorData *error;

	qsort(touched->numbers, touched->count, sizeof(int64), compare_numbers);
	error = attempt_run(judge_arrived, &reading);
	if (error != NULL)
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("could not tell the shards of store \"%s\" of event " INT64_FORMAT
					   ", which may lie below their positions",
					   touched->lane->store->name, touched->numbers[0]),
				errdetail("%s", attempt_error_text(error)));
}

/* What it would mean if the lane lost the rows above a number that these of its leaves have. */
Verdict *
sightings_list_leaves(Lane *lane, List *leaves, int64 after, Oid detached)
{
	verdict_hold_off_rebuilds(lane->store);
	return read_into_verdict((Reading){.lane = lane,
									   .leaves = leaves,
									   .after = after,
									   .detached = detached,
									   .may_have_changed = OidIsValid(detached)},
							 read_leaves);
}

/* What it means that a partition has been attached with its rows. */
Verdict *
sightings_list_attached(Lane *lane, Oid partition)
{
	verdict_hold_off_rebuilds(lane->store);
	return read_into_verdict((Reading){.lane = lane,
									   .leaves = relations_list_leaves(partition),
									   .attached = partition,
									   .may_have_changed = true},
							 read_leaves);
}

/* What it means that a partition has been detached, if rows above a number have landed in it since it was judged. */
Verdict *
sightings_list_stragglers(Lane *lane, Oid partition, int64 after)
{
	verdict_hold_off_rebuilds(lane->store);
	return read_into_verdict((Reading){.lane = lane, .after = after, .detached = partition},
							 read_stragglers);
}

/* Is the scan's current row one of its lane?  Tenants can share a partition. */
static bool
is_of_lane(const LaneScan *scan)
{
	const LeafScan *row = scan->row;

	if (scan->lane->tenant == NULL)
		return true;
	slot_getallattrs(row->slot);
	return scan_has_value(row, row->columns[EVENT_TENANT_ID]) &&
		   scan_text_equals(scan_get_value(row, row->columns[EVENT_TENANT_ID]), scan->lane->tenant);
}

/* Counts the rows with after < seq_id <= upto that a command has inserted, and adds them to a list of Touched, if given. */
static int64
count_inserted(Lane *lane, CommandId command, int64 after, int64 upto, List **touched)
{
	LaneScan *scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	int64 count = 0;

	for (scan_seek(scan, after, upto); scan->row != NULL; scan_advance(scan))
	{
		if (!is_inserted_by(scan, command) || !is_of_lane(scan))
			continue;
		count++;
		if (touched != NULL)
			*touched = sightings_add(*touched, lane, scan->row->seq_id);
	}
	scan_close(scan);
	return count;
}

/*
 * For a command that has inserted so many rows into an events table without showing them.  Only
 * if they are not all found above the mark is the rest of the table searched.
 */
void
sightings_check_inserted(Oid events, CommandId command, int64 count)
{
	Store *store = count > 0 ? guarded_find_store(events, false) : NULL;
	List *written = NIL;
	List *arrived = NIL;

	if (store == NULL)
		return;
	foreach_ptr(Lane, lane, lane_list(store))
	{
		CHECK_FOR_INTERRUPTS();
		if (lane->problem == NULL && (locks_hold_for_writing(lane->relid) ||
									  get_rel_relkind(lane->relid) == RELKIND_PARTITIONED_TABLE))
			written = lappend(written, lane);
	}
	if (list_length(written) == 1 && marks_read(linitial(written)).value == 0)
		return;
	foreach_ptr(Lane, lane, written)
		count -= count_inserted(lane, command, marks_read(lane).value, PG_INT64_MAX, NULL);
	foreach_ptr(Lane, lane, written)
	{
		if (count > 0)
			count -= count_inserted(lane, command, 0, marks_read(lane).value, &arrived);
	}
	foreach_ptr(Touched, rows, arrived)
		sightings_check_arrived(rows, command);
}

static void
forget_deleted(void *arg)
{
	deleted = NIL;
}

/* Remembers the numbers of a DELETE until the transaction ends. */
void
sightings_remember_deleted(List *touched)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	foreach_ptr(Touched, rows, touched)
	{
		Deleted *entry;

		if (deleted == NIL)
		{
			MemoryContextCallback *callback = palloc0(sizeof(MemoryContextCallback));

			callback->func = forget_deleted;
			MemoryContextRegisterResetCallback(TopTransactionContext, callback);
		}
		entry = palloc0(sizeof(Deleted));
		entry->lane_id = rows->lane->id;
		qsort(rows->numbers, rows->count, sizeof(int64), compare_numbers);
		for (Size i = 0; i < rows->count; i++)
			entry->numbers = ranges_append(entry->numbers, rows->numbers[i], rows->numbers[i]);
		deleted = lappend(deleted, entry);
	}
	MemoryContextSwitchTo(caller);
}
