/*
 * skips.c
 *		The events that an operator has told a shard to pass over.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/skips.h"
#include "catalog/tables.h"

/* As SeqRanges of one, ascending. */
List *
skips_read(const Shard *shard)
{
	List *skips = NIL;
	SqlResult rows = shard_run(
		shard, "SELECT seq_id FROM projection_daemon.shard_skip WHERE " SHARD_KEY " ORDER BY 1",
		NULL);

	while (sql_next(&rows))
	{
		int64 seq_id = sql_int8(&rows);

		skips = lappend(skips, event_range(seq_id, seq_id));
	}
	return skips;
}

/* Keeps the letter too, for the next time that the shard passes the event. */
void
skips_add(const Shard *shard, const Letter *letter)
{
	shard_run(shard,
			  "INSERT INTO projection_daemon.shard_skip VALUES ($1, $2, $3, $4, $5, $6)"
			  " ON CONFLICT DO NOTHING",
			  VALUES(value_int8(letter->seq_id), value_uuid(&letter->id),
					 shard->lane->store->ledger->encode_letter(shard->lane->store, letter)));
}

/* Sees to it that each skipped event in (after, upto] has its dead letter. */
void
skips_restore_letters(const Shard *shard, int64 after, int64 upto, List *skips)
{
	foreach_ptr(SeqRange, range, skips)
	{
		int64 seq_id = range->first;
		SqlResult row;

		if (seq_id <= after || seq_id > upto)
			continue;
		row = shard_run(shard,
						"SELECT letter_id, letter FROM projection_daemon.shard_skip"
						" WHERE " SHARD_KEY " AND seq_id = $4",
						VALUES(value_int8(seq_id)));
		if (sql_next(&row))
		{
			pg_uuid_t *id = DatumGetUUIDP(sql_value(&row).datum);

			shard->lane->store->ledger->write_letter(shard->lane->store, id, sql_value(&row),
													 false);
		}
	}
}

/* To another shard of the same lane. */
void
skips_copy(const Shard *from, const Shard *to)
{
	shard_run(
		from,
		"INSERT INTO projection_daemon.shard_skip SELECT $1, $2, $4, seq_id, letter_id, letter"
		" FROM projection_daemon.shard_skip WHERE " SHARD_KEY " ON CONFLICT DO NOTHING",
		VALUES(value_text(to->projection->identity)));
}

/* Of these discarded letters, the copies that skips keep lose all that could quote a payload. */
void
skips_blank_letters(const Store *store, List *letters)
{
	SqlResult rows =
		tables_run("SELECT DISTINCT letter_id FROM projection_daemon.shard_skip WHERE store = $1",
				   VALUES(value_text(store->name)));

	while (sql_next(&rows))
	{
		const pg_uuid_t *id = DatumGetUUIDP(sql_value(&rows).datum);

		foreach_ptr(Letter, letter, letters)
		{
			Letter blank = *letter;

			CHECK_FOR_INTERRUPTS();
			if (memcmp(&letter->id, id, sizeof(pg_uuid_t)) != 0)
				continue;
			blank.message = "the event was skipped, and its dead letter discarded";
			blank.context = blank.stream = NULL;
			tables_run(
				"UPDATE projection_daemon.shard_skip SET letter = $3 WHERE store = $1 AND letter_id = $2",
				VALUES(value_text(store->name), value_uuid(id),
					   store->ledger->encode_letter(store, &blank)));
		}
	}
}

void
skips_remove(const Shard *shard, int64 seq_id)
{
	shard_run(shard, "DELETE FROM projection_daemon.shard_skip WHERE " SHARD_KEY " AND seq_id = $4",
			  VALUES(value_int8(seq_id)));
}
