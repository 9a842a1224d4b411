/*
 * parts.c
 *		Scratch rows as values that can be stored, many to each.
 *
 * A row is a byte of flags, and its columns as the server passes them between
 * processes.  So a part is good only for the layout that it was made under.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "recompute/parts.h"

#define PART_BYTES (256 * 1024)

#define ROW_PRESENT 0x01 /* otherwise only its key follows */
#define ROW_FAULT 0x02

static bool
is_kept(const Column *column, bool present)
{
	return column->name != NULL && (present || column->is_key);
}

static void
reset_buffer(PartWriter *writer)
{
	resetStringInfo(&writer->buffer);
	appendStringInfoSpaces(&writer->buffer, VARHDRSZ);
}

PartWriter *
parts_begin(const Scratch *scratch, PartSink sink, void *arg)
{
	PartWriter *writer = palloc(sizeof(PartWriter));

	*writer = (PartWriter){.program = scratch->program, .sink = sink, .arg = arg};
	initStringInfo(&writer->buffer);
	reset_buffer(writer);
	return writer;
}

static void
flush(PartWriter *writer)
{
	MemoryContext caller;

	if (writer->buffer.len == VARHDRSZ)
		return;
	caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon part", ALLOCSET_DEFAULT_SIZES));
	SET_VARSIZE(writer->buffer.data, writer->buffer.len);
	writer->sink(PointerGetDatum(writer->buffer.data), writer->arg);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	reset_buffer(writer);
}

/* A value that is toasted in some table may be gone from there by the time that it is read. */
static void
add_value(StringInfo buffer, Datum value, bool isnull, bool by_value, int length)
{
	Datum whole = !isnull && length == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value))
					  ? PointerGetDatum(PG_DETOAST_DATUM(value))
					  : value;
	char *end;

	enlargeStringInfo(buffer, (int) datumEstimateSpace(whole, isnull, by_value, length));
	end = buffer->data + buffer->len;
	datumSerialize(whole, isnull, by_value, length, &end);
	buffer->len = (int) (end - buffer->data);
	if (whole != value)
		pfree(DatumGetPointer(whole));
}

/* A document must have been packed. */
void
parts_add(PartWriter *writer, const Row *row)
{
	const Program *program = writer->program;

	appendStringInfoCharMacro(&writer->buffer, (char) ((row->present ? ROW_PRESENT : 0) |
													   (row->fault != NULL ? ROW_FAULT : 0)));
	for (int i = 0; i < program->target.desc->natts; i++)
	{
		const Column *column = &program->environment.columns[i];

		if (is_kept(column, row->present))
			add_value(&writer->buffer, row->values[i], row->nulls[i], column->by_value,
					  column->length);
	}
	if (row->fault != NULL)
		add_value(&writer->buffer, JsonbPGetDatum(row->fault), false, false, -1);
	if (writer->buffer.len >= PART_BYTES)
		flush(writer);
}

void
parts_end(PartWriter *writer)
{
	flush(writer);
	pfree(writer->buffer.data);
}

/* Saves those of the packed rows in memory that belong to the slice. */
void
parts_save(Scratch *scratch, const Slice *slice, PartSink sink, void *arg)
{
	PartWriter *writer = parts_begin(scratch, sink, arg);
	const RowSet *set = scratch->rows;
	bool all = slice->first_hash == set->first_hash && slice->last_hash == set->last_hash;

	foreach_ptr(Row, row, set->rows)
	{
		uint32 hash = all ? slice->first_hash : rows_hash(set, row->values);

		CHECK_FOR_INTERRUPTS();

		/* Among the rows that differ, one that is absent has to be deleted. */
		if (hash >= slice->first_hash && hash <= slice->last_hash &&
			(row->present || row->fault != NULL || set->closed))
			parts_add(writer, row);
	}
	parts_end(writer);
}

/* Adds a part's rows to those in memory, and frees it. */
void
parts_load(Scratch *scratch, bytea *part)
{
	const Program *program = scratch->program;
	int ncolumns = program->environment.ncolumns;
	RowSet *set = scratch->rows;
	bool closed = set->closed;
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon part", ALLOCSET_DEFAULT_SIZES));
	Datum *values = palloc0(ncolumns * sizeof(Datum));
	bool *nulls = memset(palloc(ncolumns * sizeof(bool)), true, ncolumns * sizeof(bool));

	set->closed = false;
	for (char *next = VARDATA(part); next < (char *) part + VARSIZE(part);)
	{
		char flags = *next++;
		Row *row;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < program->target.desc->natts; i++)
		{
			if (is_kept(&program->environment.columns[i], flags & ROW_PRESENT))
				values[i] = datumRestore(&next, &nulls[i]);
		}
		row = rows_enter(set, values);
		if (row == NULL)
			elog(ERROR, "a scratch row of \"%s\" is outside its slice", program->projection->name);
		if (flags & ROW_PRESENT)
			rows_store(set, row, values, nulls);
		if (flags & ROW_FAULT)
		{
			MemoryContext work = MemoryContextSwitchTo(set->context);
			bool isnull;

			row->fault = DatumGetJsonbP(datumRestore(&next, &isnull));
			MemoryContextSwitchTo(work);
		}
	}
	set->closed = closed;
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	pfree(part);
}
