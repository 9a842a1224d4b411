/*
 * known.c
 *		The events that a replica has admitted, by the publisher's numbers.
 *
 * The record outlasts the rows, so it recognizes an event that comes again after
 * its row has been deleted, truncated or dropped.  Each event takes two bigints: its
 * local number, and a word with the low bits of the publisher's number and two hashes.
 * A row of replica_known has a block of 64 of the publisher's numbers.
 *
 * Blocks are given up from the oldest on, once they lie far below the oldest row that
 * the lane still has.  Block 0 then says how far that has gone.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "catalog/tables.h"
#include "intake/known.h"
#include "replica/arrival.h"
#include "store/scan.h"

#define BLOCK_BITS 6
#define BLOCK_SIZE (1 << BLOCK_BITS)
#define BLOCK_OF(published) ((published) / BLOCK_SIZE + 1)
#define FORGOTTEN_BLOCK 0

/* The low half of an entry's word has its place in the block and its tenant, the high half its contents. */
#define WORD_PLACE(word) ((word) & (BLOCK_SIZE - 1))
#define WORD_ADDRESS(word) ((uint32) (word))

/* So many numbers below a lane's oldest row are remembered. */
#define REMEMBERED_EVENTS 1000000

/* Tenants that count for themselves take turns, so more than one block is held in memory. */
#define MAX_OPEN_BLOCKS 128

typedef struct Block
{
	const char *counter;
	int64 number;
	Datum *values; /* for each event, its local number and its word */
	int count;
	int room;
	bool is_stored;
	bool is_changed;
	bool is_forgotten;
} Block;

struct Known
{
	const Lane *lane;
	MemoryContext context; /* of the blocks */
	List *blocks;		   /* the newest first */
	int64 oldest_row;	   /* its local number; 0 until it is needed */
};

/* Takes a row's array, and returns its length. */
static int
read_values(SqlResult *row, Datum **values)
{
	int count;

	deconstruct_array(DatumGetArrayTypeP(sql_value(row).datum), INT8OID, sizeof(int64),
					  FLOAT8PASSBYVAL, TYPALIGN_DOUBLE, values, NULL, &count);
	return count;
}

static int
select_block(const Known *known, const char *counter, int64 number, Datum **values)
{
	SqlResult row =
		tables_select(TABLE_REPLICA_KNOWN, VALUES(value_text(known->lane->store->name),
												  value_text(counter), value_int8(number)));

	return sql_next(&row) ? read_values(&row, values) : 0;
}

static void
put_block(const Known *known, const char *counter, int64 number, Datum *values, int count)
{
	tables_put(TABLE_REPLICA_KNOWN, 3,
			   VALUES(value_text(known->lane->store->name), value_text(counter), value_int8(number),
					  value_int8_array(values, count)));
}

/* Gives up the counter's oldest block, if all of its events are old enough. */
static void
forget_oldest(Known *known, const char *counter)
{
	TableScan *scan = tables_scan(
		TABLE_REPLICA_KNOWN, VALUES(value_text(known->lane->store->name), value_text(counter)), 0);
	int64 number = FORGOTTEN_BLOCK;
	int64 newest = 0;
	Datum *values;

	while (number == FORGOTTEN_BLOCK && tables_next(scan))
		number = sql_int8(&scan->row);
	for (int i = number != FORGOTTEN_BLOCK ? read_values(&scan->row, &values) - 2 : -1; i >= 0;
		 i -= 2)
		newest = Max(newest, DatumGetInt64(values[i]));
	if (known->oldest_row == 0)
		known->oldest_row = scan_first_event(known->lane);
	if (newest > 0 && newest < known->oldest_row - REMEMBERED_EVENTS)
	{
		Datum upto = Int64GetDatum(number);

		(void) tables_remove(TABLE_REPLICA_KNOWN, tables_place(&scan->row), true);
		put_block(known, counter, FORGOTTEN_BLOCK, &upto, 1);
	}
	tables_end(scan);
}

/* Writes the blocks that have changed, and lets go of all.  Two old ones may go for each new one. */
static void
flush(Known *known)
{
	MemoryContext caller = MemoryContextSwitchTo(known->context);

	foreach_ptr(Block, block, known->blocks)
		if (block->is_changed)
			put_block(known, block->counter, block->number, block->values, block->count);
	foreach_ptr(Block, block, known->blocks)
		for (int i = 0; i < 2 && block->is_changed && !block->is_stored; i++)
			forget_oldest(known, block->counter);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(known->context);
	known->blocks = NIL;
}

/* The block that has, or would have, the event's number. */
static Block *
get_block(Known *known, const Fingerprint *event)
{
	int64 number = BLOCK_OF(event->published);
	MemoryContext caller;
	Datum *forgotten;
	Block *block;

	Assert(event->published > 0);
	foreach_ptr(Block, open, known->blocks)
		if (open->number == number && strcmp(open->counter, event->counter) == 0)
			return open;
	if (list_length(known->blocks) == MAX_OPEN_BLOCKS)
		flush(known);

	caller = MemoryContextSwitchTo(known->context);
	block = palloc0(sizeof(Block));
	block->counter = pstrdup(event->counter);
	block->number = number;
	block->room = block->count = select_block(known, block->counter, number, &block->values);
	block->is_stored = block->count > 0;
	block->is_forgotten = !block->is_stored &&
						  select_block(known, block->counter, FORGOTTEN_BLOCK, &forgotten) > 0 &&
						  number <= DatumGetInt64(forgotten[0]);
	known->blocks = lcons(block, known->blocks);
	MemoryContextSwitchTo(caller);
	return block;
}

static uint64
make_word(const Fingerprint *event)
{
	return (uint64) event->content_hash << 32 | (uint32) (event->tenant_hash << BLOCK_BITS) |
		   WORD_PLACE((uint64) event->published);
}

Known *
known_open(const Lane *lane)
{
	Known *known = palloc0(sizeof(Known));

	known->lane = lane;
	known->context =
		AllocSetContextCreate(CurrentMemoryContext, "known events", ALLOCSET_DEFAULT_SIZES);
	return known;
}

/*
 * Looks up the row whose local number is *seq_id.  With KNOWN_SAME that becomes the
 * number under which the event was admitted, which may be the same.
 */
Recognition
known_find(Known *known, const Fingerprint *event, int64 *seq_id)
{
	const Block *block = get_block(known, event);
	Recognition result = block->is_forgotten ? KNOWN_FORGOTTEN : KNOWN_NOT;
	uint64 wanted = make_word(event);
	int64 first = 0;

	for (int i = 0; i + 1 < block->count; i += 2)
	{
		uint64 word = DatumGetUInt64(block->values[i + 1]);

		if (WORD_PLACE(word) != WORD_PLACE(wanted))
			continue;
		if (DatumGetInt64(block->values[i]) == *seq_id)
			return KNOWN_SAME;

		/* Where the filter leaves a row out, only its number can be compared. */
		if (word == wanted || !event->is_event)
			first = DatumGetInt64(block->values[i]);
		else if (WORD_ADDRESS(word) == WORD_ADDRESS(wanted) || word == WORD_PLACE(word))
			result = KNOWN_OTHER;
	}
	if (first == 0)
		return result;
	*seq_id = first;
	return KNOWN_SAME;
}

void
known_add(Known *known, const Fingerprint *event, int64 seq_id)
{
	Block *block = get_block(known, event);

	if (block->count + 2 > block->room)
	{
		block->room += 2 * BLOCK_SIZE;
		block->values = block->count > 0
							? repalloc(block->values, block->room * sizeof(Datum))
							: MemoryContextAlloc(known->context, block->room * sizeof(Datum));
	}
	block->values[block->count++] = Int64GetDatum(seq_id);
	block->values[block->count++] = UInt64GetDatum(make_word(event));
	block->is_changed = true;
}

void
known_close(Known *known)
{
	flush(known);
	MemoryContextDelete(known->context);
	pfree(known);
}

/* Has the lane admitted any event since its record was last forgotten? */
bool
known_has_any(const Lane *lane)
{
	return tables_has(TABLE_REPLICA_KNOWN,
					  VALUES(value_text(lane->store->name),
							 lane->tenant != NULL ? value_text(lane->tenant) : NO_MORE_VALUES));
}

/* Like arrival_find_event(), but it also finds an event whose row has gone. */
int64
known_find_event(const Lane *lane, int64 published, const char *tenant)
{
	int64 seq_id = arrival_find_event(lane, published, tenant);
	const char *counter = lane->store->published_tenant != NULL ? tenant : "";
	Datum *values;
	int count;

	if (seq_id > 0 || counter == NULL)
		return seq_id;
	count = select_block(&(Known){.lane = lane}, counter, BLOCK_OF(published), &values);
	for (int i = 0; i + 1 < count; i += 2)
	{
		if (WORD_PLACE(DatumGetInt64(values[i + 1])) == WORD_PLACE(published))
			seq_id = DatumGetInt64(values[i]);
	}
	return seq_id;
}

/* The highest number that the publisher's one sequence has given an event, if that is above this one; or 0. */
int64
known_highest_above(const Store *store, int64 published)
{
	TableScan *scan =
		tables_scan(TABLE_REPLICA_KNOWN, VALUES(value_text(store->name), value_text("")),
					BLOCK_OF(Max(published, 0)) - 1);
	int64 highest = 0;

	while (tables_next(scan))
	{
		int64 number = sql_int8(&scan->row);
		Datum *values;
		int count = read_values(&scan->row, &values);

		CHECK_FOR_INTERRUPTS();
		for (int i = 1; i < count; i += 2)
			highest =
				Max(highest, (number - 1) * BLOCK_SIZE + WORD_PLACE(DatumGetInt64(values[i])));
		pfree(values);
	}
	tables_end(scan);
	return highest > published ? highest : 0;
}

/* How many events have been admitted with local numbers in a range; or -1 if the record has given up any. */
static int64
count_admitted(const Lane *lane, int64 first, int64 last)
{
	TableScan *scan =
		tables_scan(TABLE_REPLICA_KNOWN,
					VALUES(value_text(lane->store->name),
						   lane->tenant != NULL ? value_text(lane->tenant) : NO_MORE_VALUES),
					0);
	int64 admitted = 0;

	while (admitted >= 0 && tables_next(scan))
	{
		bool has_forgotten = sql_int8(sql_skip_to(&scan->row, "block")) == FORGOTTEN_BLOCK;
		Datum *values;
		int count = read_values(&scan->row, &values);

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i + 1 < count; i += 2)
			admitted += DatumGetInt64(values[i]) >= first && DatumGetInt64(values[i]) <= last;
		admitted = has_forgotten ? -1 : admitted;
		pfree(values);
	}
	tables_end(scan);
	return admitted;
}

/* Has each event that was admitted with a local number in this range a row, as after a new copy of the table? */
bool
known_are_all_here(const Lane *lane, int64 first, int64 last)
{
	int64 lacking = count_admitted(lane, first, last);
	int64 previous = 0;
	LaneScan *scan;

	if (lacking <= 0)
		return false;
	scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	for (scan_seek(scan, first - 1, last); scan->row != NULL; scan_advance(scan))
	{
		lacking -= scan->row->seq_id != previous;
		previous = scan->row->seq_id;
	}
	scan_close(scan);
	return lacking == 0;
}

/* Deletes the record of one tenant's lane or, given NULL, the store's. */
void
known_forget(const Store *store, const char *tenant)
{
	(void) tables_delete(
		TABLE_REPLICA_KNOWN,
		VALUES(value_text(store->name), tenant != NULL ? value_text(tenant) : NO_MORE_VALUES));
}
