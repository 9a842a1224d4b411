/*
 * leaf.h
 *		Finding and changing single rows of a replica's table, past the executor's hooks.
 */
#ifndef PD_LEAF_H
#define PD_LEAF_H

#include "store/scan.h"

/* Looks up rows by one of their two numbers. */
typedef struct LeafSearch
{
	Relation leaf;
	TupleTableSlot *row;

	/* Private. */
	NumberColumn numbers;
	Relation index;
	IndexScanDesc scan;
} LeafSearch;

extern LeafSearch *leaf_open_search(Relation leaf, const char *column, Snapshot snapshot);
extern void leaf_seek(LeafSearch *search, int64 number);
extern bool leaf_next(LeafSearch *search);
extern void leaf_close_search(LeafSearch *search);

extern Value leaf_read_column(Relation leaf, TupleTableSlot *row, const char *name, Oid type);
extern int64 leaf_read_number(Relation leaf, TupleTableSlot *row, const char *column);
extern int64 leaf_hash_key(Relation leaf, TupleTableSlot *row);
extern bool leaf_rows_are_equal(Relation leaf, TupleTableSlot *a, TupleTableSlot *b);

/* None of these fires a trigger.  The last two need the row locked. */
extern bool leaf_lock_row(Relation leaf, TupleTableSlot *row);
extern void leaf_insert(Relation leaf, TupleTableSlot *row);
extern void leaf_renumber(Relation leaf, TupleTableSlot *row, int64 seq_id);
extern void leaf_delete(Relation leaf, TupleTableSlot *row);

#endif
