/*
 * matching.c
 *		Finds the elements of a changed array among those that it had before.
 *
 * Of several equal ones, an element takes the first after the previous match, or
 * else the first of all.  The former elements are sorted by hash and position,
 * so that this costs a binary search however the array has changed.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "dotnet/matching.h"

typedef struct Candidate
{
	uint32 hash;
	int position;  /* in the former array */
	int next_free; /* its own index until it is taken, and then a later one */
} Candidate;

typedef struct Matching
{
	const NullableDatum *former;
	Candidate *candidates; /* with one more at the end, which is never taken */
	int count;
	int16 length;
	bool by_value;
} Matching;

static bool
is_same(NullableDatum a, NullableDatum b, bool by_value, int16 length)
{
	if (a.isnull || b.isnull)
		return a.isnull == b.isnull;
	return datum_image_eq(a.value, b.value, by_value, length);
}

/* Are two values the same byte for byte?  So 1.0 is not 1.00. */
bool
matching_is_same(NullableDatum a, NullableDatum b, Oid type)
{
	int16 length;
	bool by_value;

	get_typlenbyval(type, &length, &by_value);
	return is_same(a, b, by_value, length);
}

static uint32
hash_element(const Matching *matching, NullableDatum element)
{
	CHECK_FOR_INTERRUPTS();
	return element.isnull ? 0
						  : datum_image_hash(element.value, matching->by_value, matching->length);
}

static int
compare_candidates(const void *left, const void *right)
{
	const Candidate *a = left;
	const Candidate *b = right;

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	return a->position - b->position;
}

/* The first candidate from this one on that is not taken.  Shortens the way for the next call. */
static int
skip_taken(Candidate *candidates, int index)
{
	while (candidates[index].next_free != index)
	{
		candidates[index].next_free = candidates[candidates[index].next_free].next_free;
		index = candidates[index].next_free;
	}
	return index;
}

/* Takes the first equal element at or after the wanted position, and returns its own; or -1. */
static int
take(Matching *matching, NullableDatum element, Candidate wanted)
{
	Candidate *candidates = matching->candidates;
	int low = 0;
	int high = matching->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (compare_candidates(&candidates[middle], &wanted) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (int i = skip_taken(candidates, low);
		 i < matching->count && candidates[i].hash == wanted.hash;
		 i = skip_taken(candidates, i + 1))
	{
		CHECK_FOR_INTERRUPTS();
		if (is_same(element, matching->former[candidates[i].position], matching->by_value,
					matching->length))
		{
			candidates[i].next_free = i + 1;
			return candidates[i].position;
		}
	}
	return -1;
}

/*
 * For each element, its position among the former ones, or -1.  One that has
 * changed counts as the one that was in its place, if the length is the same.
 */
int *
matching_find(const NullableDatum *elements, int count, const NullableDatum *former, int nformer,
			  Oid type)
{
	Matching matching = {former, palloc((nformer + 1) * sizeof(Candidate)), nformer, 0, false};
	int *positions = palloc(count * sizeof(int));
	bool *taken = palloc0(nformer * sizeof(bool));
	int next = 0;

	get_typlenbyval(type, &matching.length, &matching.by_value);
	for (int i = 0; i < nformer; i++)
		matching.candidates[i] = (Candidate){hash_element(&matching, former[i]), i, 0};
	qsort(matching.candidates, nformer, sizeof(Candidate), compare_candidates);
	for (int i = 0; i <= nformer; i++)
		matching.candidates[i].next_free = i;

	for (int i = 0; i < count; i++)
	{
		uint32 hash = hash_element(&matching, elements[i]);

		positions[i] = take(&matching, elements[i], (Candidate){hash, next, 0});
		if (positions[i] < 0 && next > 0)
			positions[i] = take(&matching, elements[i], (Candidate){hash, 0, 0});
		if (positions[i] < 0)
			continue;
		taken[positions[i]] = true;
		next = positions[i] + 1;
	}
	for (int i = 0; i < count && count == nformer; i++)
	{
		if (positions[i] < 0 && !taken[i])
			positions[i] = i;
	}
	return positions;
}
