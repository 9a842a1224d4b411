/*
 * row_order.c
 *		Sorts a fold's rows by their key.
 */
#include "postgres.h"

#include "utils/sortsupport.h"
#include "utils/typcache.h"

#include "fold/row_order.h"

/* Fewer rows touch too few pages for their order to matter. */
#define MIN_SORTED_ROWS 256

typedef struct RowOrder
{
	int nkeys;
	SortSupportData keys[INDEX_MAX_KEYS];
} RowOrder;

static int
compare_rows(const void *left, const void *right, void *arg)
{
	const Row *a = lfirst((const ListCell *) left);
	const Row *b = lfirst((const ListCell *) right);
	RowOrder *order = arg;
	int result = 0;

	for (int i = 0; i < order->nkeys && result == 0; i++)
	{
		int column = order->keys[i].ssup_attno;

		result = ApplySortComparator(a->values[column], a->nulls[column], b->values[column],
									 b->nulls[column], &order->keys[i]);
	}
	return result;
}

/* Puts Rows into the order of the primary key, so that writing them visits each page of its index once. */
void
row_order_sort(const Program *program, List *rows)
{
	RowOrder *order;

	if (list_length(rows) < MIN_SORTED_ROWS)
		return;
	order = palloc0(sizeof(RowOrder));
	for (; order->nkeys < program->target.nkeys; order->nkeys++)
	{
		SortSupport key = &order->keys[order->nkeys];
		int index = program->target.keys[order->nkeys].column;
		Form_pg_attribute column = TupleDescAttr(program->target.desc, index);
		Oid less = lookup_type_cache(column->atttypid, TYPECACHE_LT_OPR)->lt_opr;

		if (!OidIsValid(less))
			break;
		key->ssup_cxt = CurrentMemoryContext;
		key->ssup_collation = column->attcollation;
		key->ssup_attno = (AttrNumber) index;
		PrepareSortSupportFromOrderingOp(less, key);
	}
	qsort_interruptible(rows->elements, list_length(rows), sizeof(ListCell), compare_rows, order);
}
