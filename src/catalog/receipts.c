/*
 * receipts.c
 *		What a consumer's readers have dealt with, beyond its shard's position.
 *
 * The partitions of a shard advance separately, and the shard has one position.  So each
 * partition has a receipt: the set of numbers at which it has no event left.  That is usually
 * one range.  It lacks the holes that the reader's snapshot showed, and the events that wait
 * behind a letter.  The shard's batches follow the receipts, and a receipt then drops what
 * the shard has passed.
 */
#include "postgres.h"

#include "utils/array.h"

#include "base/compat.h"
#include "catalog/receipts.h"
#include "store/ranges.h"

/* Takes the column "numbers", which has the two ends of each range. */
static List *
read_numbers(SqlResult *row)
{
	List *numbers = NIL;
	Datum *ends;
	int count;

	deconstruct_array(DatumGetArrayTypeP(sql_value(row).datum), INT8OID, sizeof(int64),
					  FLOAT8PASSBYVAL, TYPALIGN_DOUBLE, &ends, NULL, &count);
	for (int i = 0; i + 1 < count; i += 2)
		numbers = ranges_append(numbers, DatumGetInt64(ends[i]), DatumGetInt64(ends[i + 1]));
	return numbers;
}

static Value
value_numbers(List *numbers)
{
	Datum *ends = palloc(sizeof(Datum) * 2 * list_length(numbers));
	int count = 0;

	foreach_ptr(SeqRange, range, numbers)
	{
		ends[count++] = Int64GetDatum(range->first);
		ends[count++] = Int64GetDatum(range->last);
	}
	return value_int8_array(ends, count);
}

/* Reads all of a shard's receipts under one snapshot. */
Receipts
receipts_read(const Shard *shard)
{
	int partitions = shard->projection->partitions;
	Receipts receipts = {.of_partition = palloc0(partitions * sizeof(List *))};
	TableScan *scan = tables_scan(TABLE_SHARD_RECEIPT, VALUES(SHARD_KEY(shard)), 0);

	while (tables_next(scan))
	{
		int partition = sql_int4(&scan->row);
		List *numbers = read_numbers(&scan->row);

		/* A partition that the consumer no longer has keeps only its count. */
		if (partition == RECEIPT_OF_ALL)
			receipts.of_all = numbers;
		else if (partition == RECEIPT_OFFERED)
			receipts.offered = numbers;
		else if (partition >= 0 && partition < partitions)
			receipts.of_partition[partition] = numbers;
		receipts.events += sql_int8(&scan->row);
	}
	tables_end(scan);
	return receipts;
}

/* The numbers that at least one partition has dealt with. */
List *
receipts_list_any(const Shard *shard, const Receipts *receipts)
{
	List *numbers = receipts->of_all;

	for (int i = 0; i < shard->projection->partitions; i++)
		numbers = ranges_union(numbers, receipts->of_partition[i]);
	return numbers;
}

/* The numbers that every partition has dealt with, whose events nobody has to read again. */
List *
receipts_list_common(const Shard *shard, const Receipts *receipts)
{
	List *numbers = receipts->of_partition[0];

	for (int i = 1; i < shard->projection->partitions; i++)
		numbers = ranges_intersect(numbers, receipts->of_partition[i]);
	return ranges_union(numbers, receipts->of_all);
}

/* Has this event, which is the partition's, been dealt with? */
bool
receipts_cover(const Receipts *receipts, int partition, int64 seq_id)
{
	return ranges_contain(receipts->of_partition[partition], seq_id) ||
		   ranges_contain(receipts->of_all, seq_id);
}

/* Adds numbers to a receipt, and events to its count.  Only the numbers in "open" are kept. */
void
receipts_add(const Shard *shard, int partition, List *numbers, List *open, int64 events)
{
	const Value *key = VALUES(SHARD_KEY(shard), value_int4(partition));
	SqlResult row = tables_select(TABLE_SHARD_RECEIPT, key);
	bool found = sql_next(&row);
	Value kept = value_numbers(
		ranges_intersect(ranges_union(found ? read_numbers(&row) : NIL, numbers), open));
	Value count = value_int8(events + (found ? sql_int8(&row) : 0));

	if (!found || !tables_update(TABLE_SHARD_RECEIPT, tables_place(&row), "numbers",
								 VALUES(kept, count), true))
		tables_insert(TABLE_SHARD_RECEIPT, VALUES(key[0], key[1], key[2], key[3], kept, count));
}

/* Takes all but these numbers out of the receipts of a consumer on a lane or, given NULL, of all. */
void
receipts_keep(const Lane *lane, const Projection *projection, List *numbers)
{
	SqlResult rows = tables_select(
		TABLE_SHARD_RECEIPT,
		VALUES(value_text(lane->store->name), value_text(lane_key(lane)),
			   projection != NULL ? value_text(projection->identity) : NO_MORE_VALUES));

	while (sql_next(&rows))
	{
		List *stored = read_numbers(sql_skip_to(&rows, "numbers"));

		if (ranges_subtract(stored, numbers) != NIL)
			(void) tables_update(TABLE_SHARD_RECEIPT, tables_place(&rows), "numbers",
								 VALUES(value_numbers(ranges_intersect(stored, numbers))), true);
	}
}
