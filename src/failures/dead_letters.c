/*
 * dead_letters.c
 *		Which dead letters belong to which shard.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/names.h"
#include "catalog/cache.h"
#include "failures/dead_letters.h"
#include "store/ledger.h"

/*
 * The one of a store's projections that a letter belongs to, or NULL.  One
 * without a version goes to the lowest.
 */
Projection *
dead_letters_owner(List *projections, const Letter *letter)
{
	Projection *owner = NULL;

	if (letter->of_part)
		return NULL;
	foreach_ptr(Projection, projection, projections)
		if ((letter->version == 0 || letter->version == projection->version) &&
			names_match(letter->projection, projection->name) &&
			(owner == NULL || projection->version < owner->version))
			owner = projection;
	return owner;
}

/* A letter without a tenant sorts first. */
static int
compare_tenants(const char *left, const char *right)
{
	if (left == NULL || right == NULL)
		return (left != NULL) - (right != NULL);
	return strcmp(left, right);
}

static int
compare_by_number(const ListCell *left, const ListCell *right)
{
	const Letter *a = lfirst(left);
	const Letter *b = lfirst(right);

	if (a->seq_id != b->seq_id)
		return a->seq_id < b->seq_id ? -1 : 1;
	return memcmp(&a->id, &b->id, sizeof(a->id));
}

static int
compare_by_tenant(const ListCell *left, const ListCell *right)
{
	int order =
		compare_tenants(((Letter *) lfirst(left))->tenant, ((Letter *) lfirst(right))->tenant);

	return order != 0 ? order : compare_by_number(left, right);
}

/* The projection's among its store's letters, by tenant and then by number. */
List *
dead_letters_of_projection(List *all, const Projection *projection)
{
	List *versions = NIL;
	List *letters = NIL;
	ListCell *cell;

	foreach_ptr(Projection, other, cache_list_definitions(cache_get(), projection->store))
		if (projection->kind == KIND_COMPOSITE || names_match(other->name, projection->name))
			versions = lappend(versions, other);
	foreach(cell, all)
	{
		Projection *owner = dead_letters_owner(versions, lfirst(cell));

		CHECK_FOR_INTERRUPTS();
		if (owner != NULL &&
			(owner->id == projection->id || projection_runner(owner)->id == projection->id))
			letters = lappend(letters, lfirst(cell));
	}
	list_sort(letters, compare_by_tenant);
	return letters;
}

List *
dead_letters_read(const Projection *projection)
{
	return dead_letters_of_projection(
		projection->store->ledger->read_letters(
			projection->store, projection->kind == KIND_COMPOSITE ? NULL : projection->name),
		projection);
}

/* From what one of those gave, one tenant's or, given NULL, all; by number. */
List *
dead_letters_of_tenant(List *letters, const char *tenant)
{
	List *found = NIL;
	int low = 0;
	int high = list_length(letters);

	if (tenant == NULL)
	{
		found = list_copy(letters);
		list_sort(found, compare_by_number);
		return found;
	}

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (compare_tenants(((Letter *) list_nth(letters, middle))->tenant, tenant) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < list_length(letters) &&
		   compare_tenants(((Letter *) list_nth(letters, low))->tenant, tenant) == 0;
		 low++)
		found = lappend(found, list_nth(letters, low));
	return found;
}

/* The letters, given by number, that lie in the ascending SeqRanges. */
List *
dead_letters_in_ranges(List *letters, List *ranges)
{
	List *found = NIL;
	int next = 0;

	foreach_ptr(Letter, letter, letters)
	{
		while (next < list_length(ranges) &&
			   ((SeqRange *) list_nth(ranges, next))->last < letter->seq_id)
			next++;
		if (next < list_length(ranges) &&
			((SeqRange *) list_nth(ranges, next))->first <= letter->seq_id)
			found = lappend(found, letter);
	}
	return found;
}

/* All of the letters or, given an id, that one. */
List *
dead_letters_with_id(List *letters, const pg_uuid_t *id)
{
	if (id == NULL)
		return letters;
	foreach_ptr(Letter, letter, letters)
	{
		if (memcmp(&letter->id, id, sizeof(pg_uuid_t)) == 0)
			return list_make1(letter);
	}
	return NIL;
}

/* Returns how many of them were still there. */
int64
dead_letters_delete(const Projection *projection, List *letters)
{
	return projection->store->ledger->delete_letters(projection->store, letters);
}

void
dead_letters_delete_above(const Projection *projection, const char *tenant, int64 floor)
{
	List *letters = dead_letters_of_tenant(dead_letters_read(projection), tenant);

	dead_letters_delete(projection, dead_letters_in_ranges(
										letters, list_make1(event_range(floor + 1, PG_INT64_MAX))));
}
