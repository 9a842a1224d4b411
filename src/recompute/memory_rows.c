/*
 * memory_rows.c
 *		Scratch rows that are kept in memory, for verify() and preview().
 */
#include "postgres.h"

#include "miscadmin.h"

#include "recompute/memory_rows.h"

static void
load_rows(RowSet *set)
{
	foreach_ptr(Row, row, set->unloaded)
	{
		const Row *kept = rows_find(((MemoryRows *) set->storage)->kept, row->values);

		CHECK_FOR_INTERRUPTS();
		row->stored = kept != NULL && kept->present;
		if (row->stored)
			rows_store(set, row, kept->values, kept->nulls);
	}
}

static void
write_rows(RowSet *set)
{
	RowSet *kept = ((MemoryRows *) set->storage)->kept;

	foreach_ptr(Row, row, set->rows)
	{
		CHECK_FOR_INTERRUPTS();
		if (row->present && row->dirty)
			rows_store(kept, rows_enter(kept, row->values), row->values, row->nulls);
		else if (!row->present && row->stored)
			rows_delete(kept, rows_find(kept, row->values));
	}
	set->storage->is_empty = kept->rows == NIL;
}

/* Forgets all rows. */
void
memory_rows_clear(MemoryRows *rows)
{
	rows->base =
		(RowStorage){.load = load_rows, .write = write_rows, .is_empty = true, .is_final = true};
	rows_clear(rows->kept);
}

/* Opens a scratch fold that keeps its rows here, in the current memory context. */
Scratch *
memory_rows_open(MemoryRows *rows, const Extent *extent)
{
	Scratch *scratch = scratch_open(extent, &rows->base);

	rows->kept = rows_create(scratch->program, &rows->base, true);
	memory_rows_clear(rows);
	return scratch;
}
