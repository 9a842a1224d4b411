/*
 * key_range.c
 *		Which rows of a fold the events between two times can have fed.
 *
 * A part of a key that only rises with the event's time, as its day does, lies between its values
 * for the first time and the last.  Any other part may have any value.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "recompute/key_range.h"

/* A column's value lies on one side of another, or equals it. */
typedef struct Bound
{
	int column;
	Datum value;
	int side; /* the sign of a comparison with the value that is within the bound */
	FmgrInfo *compare;
} Bound;

struct KeyRange
{
	List *keys; /* for each key that a rule has, a list of Bounds */
};

/* Functions of a time that never fall while their other arguments stay the same. */
static const Oid rising_functions[] = {F_DATE_BIN_INTERVAL_TIMESTAMP_TIMESTAMP,
									   F_DATE_BIN_INTERVAL_TIMESTAMPTZ_TIMESTAMPTZ,
									   F_DATE_TIMESTAMP,
									   F_DATE_TIMESTAMPTZ,
									   F_DATE_TRUNC_TEXT_TIMESTAMP,
									   F_DATE_TRUNC_TEXT_TIMESTAMPTZ,
									   F_DATE_TRUNC_TEXT_TIMESTAMPTZ_TEXT,
									   F_TIMESTAMP_DATE,
									   F_TIMESTAMP_MI_INTERVAL,
									   F_TIMESTAMP_PL_INTERVAL,
									   F_TIMESTAMP_TIMESTAMP_INT4,
									   F_TIMESTAMP_TIMESTAMPTZ,
									   F_TIMESTAMPTZ_DATE,
									   F_TIMESTAMPTZ_MI_INTERVAL,
									   F_TIMESTAMPTZ_PL_INTERVAL,
									   F_TIMESTAMPTZ_TIMESTAMP,
									   F_TIMESTAMPTZ_TIMESTAMPTZ_INT4,
									   F_TIMEZONE_TEXT_TIMESTAMP,
									   F_TIMEZONE_TEXT_TIMESTAMPTZ};

/* Offsets from UTC change at a quarter of an hour, and by less than this many of those. */
#define QUARTER (15 * USECS_PER_MINUTE)
#define SHIFT_QUARTERS 12

/* Is it a constant that keeps a function rising?  A month more makes January 30 and 31 the same day. */
static bool
is_steady(Node *node)
{
	Const *value = (Const *) node;

	return IsA(node, Const) && (value->consttype != INTERVALOID || value->constisnull ||
								DatumGetIntervalP(value->constvalue)->month == 0);
}

/* Is it the event's time, or a rising function of that and of constants? */
static bool
rises_with_time(Node *node)
{
	Oid function = IsA(node, FuncExpr) ? ((FuncExpr *) node)->funcid
				   : IsA(node, OpExpr) ? ((OpExpr *) node)->opfuncid
									   : InvalidOid;
	bool is_known = false;
	int times = 0;

	if (expression_is_field(node, EVENT_TIMESTAMP))
		return true;
	if (IsA(node, RelabelType))
		return rises_with_time((Node *) ((RelabelType *) node)->arg);
	for (size_t i = 0; i < lengthof(rising_functions); i++)
		is_known |= function == rising_functions[i];
	if (!is_known)
		return false;

	/* Only the first of its times may vary: the second of date_bin() is the origin. */
	foreach_ptr(Node, argument,
				IsA(node, FuncExpr) ? ((FuncExpr *) node)->args : ((OpExpr *) node)->args)
	{
		bool is_first_time =
			TypeCategory(exprType(argument)) == TYPCATEGORY_DATETIME && times++ == 0;

		if (is_first_time ? !rises_with_time(argument) : !is_steady(argument))
			return false;
	}
	return times > 0;
}

/* Moves a bound outward to the value that a part of a key has at a time.  False if that is NULL. */
static bool
widen_bound(Bound *bound, bool is_new, const Scratch *scratch, const Expression *part,
			TimestampTz time)
{
	const Column *column = &scratch->program->environment.columns[bound->column];
	Event event = {0};
	bool isnull;
	Datum value;

	event.values[EVENT_TIMESTAMP] = TimestampTzGetDatum(time);
	scratch->evaluator->event = &event;
	value = expression_evaluate(scratch->evaluator, part, &isnull);
	scratch->evaluator->event = NULL;
	if (!isnull && (is_new || (int64) bound->side * DatumGetInt32(FunctionCall2(
														bound->compare, value, bound->value)) <
								  0))
		bound->value = datumCopy(value, column->by_value, column->length);
	return !isnull;
}

/*
 * Adds the bound that a rising part of a key has at one end of a time span, unless that is infinite.
 * Local time falls back when summer time ends, so the hours next to that end are looked at too.
 */
static List *
add_bound(List *bounds, const Scratch *scratch, const Expression *part, int index, TimestampTz end,
		  TimestampTz other_end, int side)
{
	Oid type = scratch->program->environment.columns[index].type;
	Bound *bound = palloc(sizeof(Bound));

	*bound =
		(Bound){index, 0, side, &lookup_type_cache(type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo};
	if (TIMESTAMP_NOT_FINITE(end) || !widen_bound(bound, true, scratch, part, end))
		return bounds;
	for (int i = -SHIFT_QUARTERS; i <= SHIFT_QUARTERS; i++)
	{
		TimestampTz time = (end / QUARTER + i) * QUARTER - (side < 0);

		if (time > Min(end, other_end) && time < Max(end, other_end))
			(void) widen_bound(bound, false, scratch, part, time);
	}
	return lappend(bounds, bound);
}

/* The range for the events from one time to another, both included. */
KeyRange *
key_range_make(const Scratch *scratch, TimestampTz first, TimestampTz last)
{
	const Program *program = scratch->program;
	KeyRange *range = palloc0(sizeof(KeyRange));
	List *keys = list_copy(program->keys);

	if (program->key != NULL)
		keys = list_append_unique_ptr(keys, unconstify(Key *, program->key));
	foreach_ptr(Key, key, keys)
	{
		List *bounds = NIL;

		for (int i = 0; i < program->target.nkeys; i++)
		{
			const Expression *part = key->parts[i];
			int column = program->target.keys[i].column;

			if (i == key->fan_out || part->expr == NULL || !rises_with_time((Node *) part->expr) ||
				part->type != program->environment.columns[column].type)
				continue;
			bounds = add_bound(bounds, scratch, part, column, first, last, 1);
			bounds = add_bound(bounds, scratch, part, column, last, first, -1);
		}
		range->keys = lappend(range->keys, bounds);
	}
	return range;
}

/* Can one of those events have had the key of this row? */
bool
key_range_contains(const KeyRange *range, const Datum *row)
{
	ListCell *cell;

	foreach(cell, range->keys)
	{
		bool is_within = true;

		foreach_ptr(Bound, bound, (List *) lfirst(cell))
		{
			int32 order =
				DatumGetInt32(FunctionCall2(bound->compare, row[bound->column], bound->value));

			is_within &= bound->side > 0 ? order >= 0 : order <= 0;
		}
		if (is_within)
			return true;
	}
	return range->keys == NIL;
}
