/*
 * saved_rows.c
 *		An online rebuild's scratch rows, which are kept in a table between its steps.
 *
 * A row is stored as the server passes values between processes, so it is good only
 * while the table keeps its columns.  The rebuild's fingerprint sees to that.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "catalog/tables.h"
#include "recompute/saved_rows.h"

/* Changed keys are stored many to a value, of about this size. */
#define CHANGES_BYTES (64 * 1024)

/* Makes a buffer an empty bytea, whose length is set when it is stored. */
static void
begin_bytes(StringInfo buffer)
{
	resetStringInfo(buffer);
	appendStringInfoSpaces(buffer, VARHDRSZ);
}

static Value
end_bytes(StringInfo buffer)
{
	SET_VARSIZE(buffer->data, buffer->len);
	return value_of(BYTEAOID, PointerGetDatum(buffer->data));
}

/* Adds a row's columns to a buffer or, given no nulls, those of its key. */
static void
encode(StringInfo buffer, const Program *program, const Datum *values, const bool *nulls)
{
	for (int i = 0; i < program->target.desc->natts; i++)
	{
		const Column *column = &program->environment.columns[i];
		bool isnull = nulls != NULL && nulls[i];
		Datum value = values[i];
		char *end;

		if (column->name == NULL || (nulls == NULL && !column->is_key))
			continue;

		/* A value that is toasted in some table may be gone from there by the time that it is read. */
		if (!isnull && column->length == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value)))
			value = PointerGetDatum(PG_DETOAST_DATUM(value));
		enlargeStringInfo(
			buffer, (int) datumEstimateSpace(value, isnull, column->by_value, column->length));
		end = buffer->data + buffer->len;
		datumSerialize(value, isnull, column->by_value, column->length, &end);
		buffer->len = (int) (end - buffer->data);
	}
}

/* The reverse, into the current memory context.  It moves *next on. */
static Row
decode(char **next, const Program *program, bool key_only)
{
	int ncolumns = program->environment.ncolumns;
	Row row = {.values = palloc0(ncolumns * sizeof(Datum)),
			   .nulls = memset(palloc(ncolumns * sizeof(bool)), true, ncolumns * sizeof(bool)),
			   .present = !key_only};

	for (int i = 0; i < program->target.desc->natts; i++)
	{
		const Column *column = &program->environment.columns[i];

		if (column->name != NULL && (!key_only || column->is_key))
			row.values[i] = datumRestore(next, &row.nulls[i]);
	}
	return row;
}

/* Reads a stored row from the columns number and contents, and returns its number. */
static int64
read_row(const Program *program, SqlResult *stored, Row *row)
{
	int64 number = sql_int8(stored);
	bytea *contents = DatumGetByteaPP(sql_value(stored).datum);
	char *next = VARDATA_ANY(contents);

	*row = decode(&next, program, false);
	row->place = *tables_place(stored);
	return number;
}

/* Reads the row with this key into the current memory context, and returns its number; or -1. */
static int64
find_row(int64 rebuild, const RowSet *set, const Datum *key, Row *found)
{
	TableScan *scan = tables_scan(TABLE_SCRATCH_ROW,
								  VALUES(value_int8(rebuild), value_int8(rows_hash(set, key))), 0);
	int64 number = -1;

	while (number < 0 && tables_next(scan))
	{
		number = read_row(set->program, &scan->row, found);
		if (!rows_have_same_key(set, key, found->values))
			number = -1;
	}
	tables_end(scan);
	return number;
}

int64
saved_rows_find(const SavedRows *rows, const Datum *key, Row *found)
{
	return find_row(rows->base.id, rows->none, key, found);
}

static MemoryContext
begin_row_memory(void)
{
	return MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon scratch row", ALLOCSET_DEFAULT_SIZES));
}

void
saved_rows_visit(const SavedRows *rows, SavedRowVisitor visit, void *arg)
{
	TableScan *scan =
		tables_scan(TABLE_SCRATCH_ROW, VALUES(value_int8(rows->progress->rebuild)), 0);

	while (tables_next(scan))
	{
		MemoryContext caller = begin_row_memory();
		Row row;
		int64 number = read_row(rows->scratch->program, sql_skip_to(&scan->row, "number"), &row);

		visit(&row, number, arg);
		MemoryContextDelete(MemoryContextSwitchTo(caller));
	}
	tables_end(scan);
}

/* Writes the changed keys that have been noted so far. */
void
saved_rows_write_changes(SavedRows *rows)
{
	if (rows->changes.len > VARHDRSZ)
		tables_insert(TABLE_SCRATCH_CHANGE,
					  VALUES(value_int8(rows->progress->rebuild),
							 value_int8(rows->progress->next_number++), end_bytes(&rows->changes)));
	begin_bytes(&rows->changes);
}

void
saved_rows_note_change(SavedRows *rows, const Datum *key)
{
	encode(&rows->changes, rows->scratch->program, key, NULL);
	if (rows->changes.len >= CHANGES_BYTES)
		saved_rows_write_changes(rows);
}

/* Visits the keys that have been noted as changed, as rows that have only those columns. */
void
saved_rows_visit_changes(const SavedRows *rows, SavedRowVisitor visit, void *arg)
{
	TableScan *scan =
		tables_scan(TABLE_SCRATCH_CHANGE, VALUES(value_int8(rows->progress->rebuild)), 0);

	while (tables_next(scan))
	{
		bytea *keys = DatumGetByteaPCopy(sql_value(sql_skip_to(&scan->row, "keys")).datum);

		for (char *next = VARDATA(keys); next < (char *) keys + VARSIZE(keys);)
		{
			MemoryContext caller = begin_row_memory();
			Row row = decode(&next, rows->scratch->program, true);

			CHECK_FOR_INTERRUPTS();
			visit(&row, -1, arg);
			MemoryContextDelete(MemoryContextSwitchTo(caller));
		}
		pfree(keys);
	}
	tables_end(scan);
}

/* Loads a set's rows from those of a rebuild.  Any process can, as far as they are committed. */
void
saved_rows_load(RowSet *set, int64 rebuild)
{
	MemoryContext caller = begin_row_memory();

	foreach_ptr(Row, row, set->unloaded)
	{
		Row found;

		row->stored = find_row(rebuild, set, row->values, &found) >= 0;
		if (row->stored)
		{
			rows_store(set, row, found.values, found.nulls);
			row->place = found.place;
		}
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

static void
load_rows(RowSet *set)
{
	saved_rows_load(set, set->storage->id);
}

/*
 * The RowStorage's write.  After the comparison it also notes each row as changed, since it
 * may differ from the live one again.
 */
static void
write_rows(RowSet *set)
{
	SavedRows *rows = (SavedRows *) set->storage;
	MemoryContext caller = begin_row_memory();

	foreach_ptr(Row, row, set->rows)
	{
		StringInfoData contents;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(CurrentMemoryContext);
		if (rows->progress->phase > PHASE_COMPARING)
			saved_rows_note_change(rows, row->values);
		if (!row->present && row->stored)
			(void) tables_remove(TABLE_SCRATCH_ROW, &row->place, true);
		if (!row->present || !row->dirty)
			continue;
		initStringInfo(&contents);
		begin_bytes(&contents);
		encode(&contents, set->program, row->values, row->nulls);
		if (row->stored)
			(void) tables_update(TABLE_SCRATCH_ROW, &row->place, "contents",
								 VALUES(end_bytes(&contents)), true);
		else
			tables_insert(TABLE_SCRATCH_ROW,
						  VALUES(value_int8(rows->progress->rebuild),
								 value_int8(rows_hash(set, row->values)),
								 value_int8(rows->progress->next_number++), end_bytes(&contents)));
	}
	saved_rows_write_changes(rows);
	rows->base.is_empty = rows->progress->next_number == 0;
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

static void
check_row(RowSet *set, const Row *row, const Datum *values, const bool *nulls)
{
	constraints_check(((SavedRows *) set->storage)->constraints, set, row, values, nulls);
}

/* Opens a scratch fold that keeps its rows here.  It numbers them from the progress, which the caller writes. */
Scratch *
saved_rows_open(SavedRows *rows, const Extent *extent, RebuildProgress *progress)
{
	*rows = (SavedRows){.base = {.load = load_rows,
								 .write = write_rows,
								 .is_empty = progress->next_number == 0,
								 .id = progress->rebuild},
						.progress = progress};

	/* Rows that another process has loaded must stay in their places until they are written. */
	LockRelationOid(tables_relid(TABLE_SCRATCH_ROW), RowExclusiveLock);
	rows->scratch = scratch_open(extent, &rows->base);
	rows->constraints = constraints_open(rows->scratch, progress->rebuild);
	rows->base.check = constraints_exist(rows->constraints) ? check_row : NULL;
	rows->none = rows_create(rows->scratch->program, NULL, true);
	initStringInfo(&rows->changes);
	begin_bytes(&rows->changes);
	return rows->scratch;
}

void
saved_rows_close(SavedRows *rows)
{
	constraints_close(rows->constraints);
	scratch_close(rows->scratch);
}
