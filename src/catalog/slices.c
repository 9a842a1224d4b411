/*
 * slices.c
 *		The tables of a rebuild's slices, and of their scratch rows.
 *
 * A slice is written only under its lock.  Neither table is dumped.
 */
#include "postgres.h"

#include "utils/array.h"

#include "base/compat.h"
#include "catalog/slices.h"
#include "catalog/tables.h"
#include "store/event.h"

#define SLICE_KEY "rebuild = $1 AND first_hash = $2"
#define KEY_OF(slice) value_int8((slice)->rebuild), value_int8((slice)->first_hash)

/* The lists of holes and letters are shared, and so must not be changed in place. */
Slice *
slices_copy(const Slice *slice)
{
	Slice *copy = memcpy(palloc(sizeof(Slice)), slice, sizeof(Slice));

	copy->places = NIL;
	foreach_ptr(Place, place, slice->places)
		copy->places = lappend(copy->places, memcpy(palloc(sizeof(Place)), place, sizeof(Place)));
	return copy;
}

/* With their ranges and states alone. */
List *
slices_list(int64 rebuild)
{
	SqlResult rows =
		tables_run("SELECT first_hash, last_hash, state FROM projection_daemon.rebuild_slice"
				   " WHERE rebuild = $1 ORDER BY 1",
				   VALUES(value_int8(rebuild)));
	List *slices = NIL;

	while (sql_next(&rows))
	{
		Slice *slice = palloc0(sizeof(Slice));

		slice->rebuild = rebuild;
		slice->first_hash = (uint32) sql_int8(&rows);
		slice->last_hash = (uint32) sql_int8(&rows);
		slice->state = sql_int4(&rows);
		slices = lappend(slices, slice);
	}
	return slices;
}

/* For each place: its position, the number of its holes, and both ends of each. */
static Value
encode_places(List *places)
{
	ArrayBuildState *numbers = initArrayResult(INT8OID, CurrentMemoryContext, false);

#define ADD(number)                                                                                \
	accumArrayResult(numbers, Int64GetDatum(number), false, INT8OID, CurrentMemoryContext)
	foreach_ptr(Place, place, places)
	{
		ADD(place->position);
		ADD(list_length(place->holes));
		foreach_ptr(SeqRange, hole, place->holes)
		{
			ADD(hole->first);
			ADD(hole->last);
		}
	}
	return value_of(INT8ARRAYOID, makeArrayResult(numbers, CurrentMemoryContext));
}

static List *
decode_places(List *tenants, Value encoded)
{
	const int64 *next = (const int64 *) ARR_DATA_PTR(DatumGetArrayTypePCopy(encoded.datum));
	List *places = NIL;

	foreach_ptr(char, tenant, tenants)
	{
		Place *place = palloc0(sizeof(Place));

		place->tenant = tenant;
		place->position = *next++;
		for (int64 holes = *next++; holes > 0; holes--, next += 2)
			place->holes = lappend(place->holes, event_range(next[0], next[1]));
		places = lappend(places, place);
	}
	return places;
}

/* NULL if it is gone. */
Slice *
slices_read(int64 rebuild, uint32 first_hash)
{
	Slice *slice = palloc0(sizeof(Slice));
	SqlResult row;
	List *tenants;

	*slice = (Slice){.rebuild = rebuild, .first_hash = first_hash};
	row = tables_run("SELECT last_hash, state, layout, tenants, places, letters, events, done"
					 " FROM projection_daemon.rebuild_slice WHERE " SLICE_KEY,
					 VALUES(KEY_OF(slice)));
	if (!sql_next(&row))
		return NULL;
	slice->last_hash = (uint32) sql_int8(&row);
	slice->state = sql_int4(&row);
	slice->layout = sql_int8(&row);
	tenants = sql_text_list(&row);
	slice->places = decode_places(tenants, sql_value(&row));
	slice->letters = sql_text_list(&row);
	slice->events = sql_int8(&row);
	slice->done = DatumGetFloat8(sql_value(&row).datum);
	return slice;
}

void
slices_write(const Slice *slice)
{
	List *tenants = NIL;

	foreach_ptr(Place, place, slice->places)
		tenants = lappend(tenants, unconstify(char *, place->tenant));
	tables_run("INSERT INTO projection_daemon.rebuild_slice"
			   " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (rebuild, first_hash)"
			   " DO UPDATE SET (last_hash, state, layout, tenants, places, letters, events, done) ="
			   " ($3, $4, $5, $6, $7, $8, $9, $10)",
			   VALUES(KEY_OF(slice), value_int8(slice->last_hash), value_int4(slice->state),
					  value_int8(slice->layout), value_text_list(tenants),
					  encode_places(slice->places), value_text_list(slice->letters),
					  value_int8(slice->events), value_float8(slice->done)));
}

/* 0 if it has none. */
int
slices_last_part(const Slice *slice)
{
	SqlResult row =
		tables_run("SELECT max(part) FROM projection_daemon.rebuild_part WHERE " SLICE_KEY,
				   VALUES(KEY_OF(slice)));

	return sql_next(&row) ? sql_int4(&row) : 0;
}

void
slices_add_part(const Slice *slice, Datum rows)
{
	tables_run(
		"INSERT INTO projection_daemon.rebuild_part VALUES ($1, $2, $3, $4)",
		VALUES(KEY_OF(slice), value_int4(slices_last_part(slice) + 1), value_of(BYTEAOID, rows)));
}

/* The next part with *after < number <= upto, whose number *after gets; or NULL. */
bytea *
slices_read_part(const Slice *slice, int *after, int upto)
{
	SqlResult row =
		tables_run("SELECT part, rows FROM projection_daemon.rebuild_part WHERE " SLICE_KEY
				   " AND part > $3 AND part <= $4 ORDER BY 1 LIMIT 1",
				   VALUES(KEY_OF(slice), value_int4(*after), value_int4(upto)));

	if (!sql_next(&row))
		return NULL;
	*after = sql_int4(&row);
	return DatumGetByteaPCopy(sql_value(&row).datum);
}

void
slices_delete_parts(const Slice *slice, int upto)
{
	tables_run("DELETE FROM projection_daemon.rebuild_part WHERE " SLICE_KEY " AND part <= $3",
			   VALUES(KEY_OF(slice), value_int4(upto)));
}

/* Deletes what belongs to no running rebuild.  A worker that has such a row locked sweeps later. */
void
slices_sweep(void)
{
	static const char *const tables[] = {"rebuild_slice", "rebuild_part"};

	for (size_t i = 0; i < lengthof(tables); i++)
		tables_run(
			psprintf("DELETE FROM projection_daemon.%1$s WHERE ctid = ANY (ARRAY("
					 "SELECT ctid FROM projection_daemon.%1$s WHERE rebuild <> ALL (ARRAY("
					 " SELECT id FROM projection_daemon.rebuild_state WHERE state = 'running'))"
					 " FOR UPDATE SKIP LOCKED))",
					 tables[i]),
			NULL);
}
