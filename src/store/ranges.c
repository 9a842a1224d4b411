/*
 * ranges.c
 *		Sets of event numbers, as lists of SeqRanges.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgroids.h"

#include "base/compat.h"
#include "store/ranges.h"

/* Adds numbers that begin no lower than the last range does, joining the two if they touch. */
List *
ranges_append(List *ranges, int64 first, int64 last)
{
	SeqRange *previous = ranges != NIL ? llast(ranges) : NULL;

	CHECK_FOR_INTERRUPTS();
	Assert(previous == NULL || previous->first <= first);
	if (first > last)
		return ranges;
	if (previous == NULL || previous->last < first - 1)
		return lappend(ranges, event_range(first, last));
	previous->last = Max(previous->last, last);
	return ranges;
}

/* All numbers above this one. */
List *
ranges_above(int64 number)
{
	return number < PG_INT64_MAX ? list_make1(event_range(number + 1, PG_INT64_MAX)) : NIL;
}

/* The numbers that are in either set.  A merged range expires when the last of its parts does. */
List *
ranges_union(List *left, List *right)
{
	List *result = NIL;
	int l = 0;
	int r = 0;

	while (l < list_length(left) || r < list_length(right))
	{
		bool from_left = r == list_length(right) ||
						 (l < list_length(left) && ((SeqRange *) list_nth(left, l))->first <=
													   ((SeqRange *) list_nth(right, r))->first);
		const SeqRange *next = from_left ? list_nth(left, l++) : list_nth(right, r++);
		SeqRange *last;

		if (next->first > next->last)
			continue;
		result = ranges_append(result, next->first, next->last);
		last = llast(result);
		last->expires_at = Max(last->expires_at, next->expires_at);
	}
	return result;
}

/* The index of the first range that reaches up to the number, or the length of the list. */
int
ranges_seek(List *ranges, int64 number)
{
	int low = 0;
	int high = list_length(ranges);

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (((SeqRange *) list_nth(ranges, middle))->last < number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool
ranges_contain(List *ranges, int64 number)
{
	int index = ranges_seek(ranges, number);

	return index < list_length(ranges) && ((SeqRange *) list_nth(ranges, index))->first <= number;
}

List *
ranges_intersect(List *left, List *right)
{
	List *result = NIL;

	foreach_ptr(SeqRange, range, left)
	{
		for (int i = ranges_seek(right, range->first); i < list_length(right); i++)
		{
			const SeqRange *other = list_nth(right, i);

			if (other->first > range->last)
				break;
			result = ranges_append(result, Max(range->first, other->first),
								   Min(range->last, other->last));
		}
	}
	return result;
}

/* The numbers of the first set that are not in the second. */
List *
ranges_subtract(List *left, List *right)
{
	List *others = NIL;
	int64 passed = 0;

	foreach_ptr(SeqRange, range, right)
	{
		others = ranges_append(others, passed + 1, range->first - 1);
		passed = range->last;
	}
	return ranges_intersect(left, list_concat(others, ranges_above(passed)));
}

/* How many numbers there are in the set. */
int64
ranges_count(List *ranges)
{
	int64 count = 0;

	foreach_ptr(SeqRange, range, ranges)
		count += range->last - range->first + 1;
	return count;
}

/* The set as an int8multirange. */
Value
ranges_to_value(List *ranges)
{
	StringInfoData text;

	initStringInfo(&text);
	foreach_ptr(SeqRange, range, ranges)
	{
		appendStringInfo(&text, "%s[" INT64_FORMAT ",", text.len > 0 ? "," : "", range->first);
		if (range->last < PG_INT64_MAX)
			appendStringInfo(&text, INT64_FORMAT, range->last + 1);
		appendStringInfoChar(&text, ')');
	}
	return value_of(
		INT8MULTIRANGEOID,
		OidInputFunctionCall(F_MULTIRANGE_IN, psprintf("{%s}", text.data), INT8MULTIRANGEOID, -1));
}
