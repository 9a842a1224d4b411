/*
 * skips.c
 *		The events that an operator has told a shard to pass over.
 */
#include "postgres.h"

#include "failures/skips.h"
#include "store/ranges.h"

/* The numbers of the shard's skipped events, as SeqRanges. */
List *
skips_read(const Shard *shard)
{
	SqlResult rows = tables_select(TABLE_SHARD_SKIP, VALUES(SHARD_KEY(shard)));
	List *skips = NIL;

	while (sql_next(&rows))
	{
		int64 seq_id = sql_int8(&rows);

		skips = ranges_append(skips, seq_id, seq_id);
	}
	return skips;
}

/* Records a skip with a copy of its letter, for the next time that the shard passes the event. */
void
skips_add(const Shard *shard, const Letter *letter)
{
	const Store *store = shard->lane->store;

	tables_put(TABLE_SHARD_SKIP, 4,
			   VALUES(SHARD_KEY(shard), value_int8(letter->seq_id), value_uuid(&letter->id),
					  store->ledger->encode_letter(store, letter)));
}

/* Sees to it that each skipped event with after < seq_id <= upto has its dead letter. */
void
skips_restore_letters(const Shard *shard, int64 after, int64 upto)
{
	const Store *store = shard->lane->store;
	TableScan *scan = tables_scan(TABLE_SHARD_SKIP, VALUES(SHARD_KEY(shard)), after);

	while (tables_next(scan) && sql_int8(&scan->row) <= upto)
	{
		pg_uuid_t *id = DatumGetUUIDP(sql_value(&scan->row).datum);

		store->ledger->write_letter(store, id, sql_value(&scan->row), false);
	}
	tables_end(scan);
}

/* Gives another shard of the same lane these skips too. */
void
skips_copy(const Shard *from, const Shard *to)
{
	SqlResult rows = tables_select(TABLE_SHARD_SKIP, VALUES(SHARD_KEY(from)));

	while (sql_next(&rows))
	{
		Value seq_id = sql_value(&rows);
		Value id = sql_value(&rows);

		tables_put(TABLE_SHARD_SKIP, 4, VALUES(SHARD_KEY(to), seq_id, id, sql_value(&rows)));
	}
}

/* For a letter that is discarded: takes all that could quote a payload out of the copy that a skip keeps. */
void
skips_blank_letter(const Store *store, const Projection *runner, const Letter *letter)
{
	const char *tenant =
		store_is_partitioned(store) && letter->tenant != NULL ? letter->tenant : "";
	SqlResult row = tables_select(TABLE_SHARD_SKIP,
								  VALUES(value_text(store->name), value_text(tenant),
										 value_text(runner->identity), value_int8(letter->seq_id)));
	Letter blank = *letter;

	if (!sql_next(&row))
		return;
	blank.id = *DatumGetUUIDP(sql_value(&row).datum);
	blank.message = "the event was skipped, and its dead letter discarded";
	blank.context = blank.stream = NULL;
	(void) tables_update(TABLE_SHARD_SKIP, tables_place(&row), "letter",
						 VALUES(store->ledger->encode_letter(store, &blank)), true);
}

void
skips_remove(const Shard *shard, int64 seq_id)
{
	(void) tables_delete(TABLE_SHARD_SKIP, VALUES(SHARD_KEY(shard), value_int8(seq_id)));
}
