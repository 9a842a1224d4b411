/*
 * projection.c
 *		A projection's definition.
 */
#include "postgres.h"

#include "base/names.h"
#include "catalog/projection.h"

const char *const projection_kind_words[] = {"subscription", "projection", "table",		"document",
											 "query",		 "consumer",   "composite", NULL};
const char *const projection_on_error_words[] = {"dead_letter", "pause", "park", NULL};
const char *const projection_start_words[] = {
	"beginning", "present", "inline_to_async", "existing", "existing_or_beginning", NULL};

/* The id of the projection that has this identity in the store. */
uint64
projection_make_id(const Store *store, const char *identity)
{
	return names_hash(identity, names_hash(store->name, 0));
}

/* Derives a projection's identity and id from its store, name and version. */
void
projection_set_identity(Projection *projection)
{
	projection->identity = names_identity(projection->name, projection->version);
	projection->id = projection_make_id(projection->store, projection->identity);
}

/*
 * Links a member to its composite, and merges its options into the composite's, whose
 * "stages" must be set already.
 */
void
projection_add_member(Projection *composite, Projection *member)
{
	if (composite->members == NIL)
	{
		composite->tables = composite->after = NIL;
		composite->timeout = member->timeout;
		composite->batch_size = 0;
		composite->on_error = ON_ERROR_DEAD_LETTER;
		composite->include_archived = false;
	}
	member->composite = composite;
	composite->members = lappend(composite->members, member);
	composite->tables = list_concat(composite->tables, member->tables);
	composite->include_archived |= member->include_archived;
	composite->timeout = member->timeout > 0 && composite->timeout > 0
							 ? Max(composite->timeout, member->timeout)
							 : 0;
	if (member->batch_size > 0 &&
		(composite->batch_size == 0 || member->batch_size < composite->batch_size))
		composite->batch_size = member->batch_size;
	if (member->on_error != ON_ERROR_DEAD_LETTER && composite->on_error != ON_ERROR_PAUSE)
		composite->on_error = member->on_error;
	foreach_ptr(char, identity, member->after)
	{
		if (!names_contain(composite->stages, identity) &&
			strcmp(identity, composite->identity) != 0)
			composite->after = lappend(composite->after, identity);
	}
}

/* The projections that have code of their own: a composite's members, or this one. */
List *
projection_parts(const Projection *projection)
{
	return projection->kind == KIND_COMPOSITE ? projection->members
											  : list_make1(unconstify(Projection *, projection));
}

/* Does "later" name "earlier", or one of its members, in its own option "after"? */
bool
projection_runs_after(const Projection *later, const Projection *earlier)
{
	foreach_ptr(char, identity, later->after)
	{
		if (strcmp(identity, earlier->identity) == 0 || names_contain(earlier->stages, identity))
			return true;
	}
	return false;
}
