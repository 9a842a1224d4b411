/*
 * discard.c
 *		Giving up dead letters.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/rebuilds.h"
#include "catalog/skips.h"
#include "control/discard.h"
#include "control/retry.h"
#include "daemon/wake.h"
#include "failures/dead_letters.h"
#include "store/source.h"

/* The letters that name the stream, which may be gone, and those of its present events. */
static List *
of_stream(Choice *choice, List *letters, const char *stream)
{
	Store *store = choice->projection->store;
	Value key = store_parse_stream(store, stream);
	const char *spelt = store_format_stream(store, key.datum);
	const char *tenant = choice->tenant;
	bool tenanted = store->tenancy != TENANCY_SINGLE;
	List *named = NIL;
	List *unnamed = NIL;

	foreach_ptr(Letter, letter, dead_letters_of_tenant(letters, tenanted ? tenant : NULL))
	{
		CHECK_FOR_INTERRUPTS();
		if (letter->stream != NULL && strcmp(letter->stream, spelt) == 0)
			named = lappend(named, letter);
	}
	if (tenant == NULL && named != NIL && store->source->list_stream_tenants(store, key) == NIL)
		tenant = ((Letter *) linitial(named))->tenant;
	else
	{
		tenant = choice_stream_tenant(choice, stream);
		foreach_ptr(Letter, letter,
					dead_letters_in_ranges(
						dead_letters_of_tenant(letters, ((Lane *) linitial(choice->lanes))->tenant),
						store->source->list_stream_events(store, key, tenant)))
		{
			if (letter->stream == NULL)
				unnamed = lappend(unnamed, letter);
		}
	}

	foreach_ptr(Letter, letter, named)
	{
		if (tenanted && tenant != NULL && letter->tenant != NULL &&
			strcmp(letter->tenant, tenant) != 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("several tenants have or had a stream \"%s\"", stream),
					errhint("Pass tenant, such as \"%s\" or \"%s\".", tenant, letter->tenant));
	}
	return list_concat(named, unnamed);
}

static void
warn_of_new_letters(List *retries)
{
	const Retry *first = retries != NIL ? linitial(retries) : NULL;

	if (first != NULL)
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("events that waited have failed, and are dead letters now: %d",
					   list_length(retries)),
				errdetail("The first is event " INT64_FORMAT ".", first->seq_id));
}

/* Gives up the letters that match, and returns their number.  Both conditions may be NULL. */
int64
discard_letters(Choice *choice, const pg_uuid_t *id, const char *stream)
{
	Store *store = choice->projection->store;
	List *letters = dead_letters_read(choice->projection);
	int64 count;

	letters = stream != NULL ? of_stream(choice, letters, stream)
							 : dead_letters_of_tenant(letters, choice->tenant);

	/* A tenant that is gone and has left no letters is a mistake, which this raises. */
	if (letters == NIL && choice->tenant != NULL && store_is_partitioned(store))
		(void) choice_find_tenant(store, choice->tenant);
	letters = dead_letters_with_id(letters, id);
	skips_blank_letters(store, letters);

	/* Some slices of an online rebuild may have left these events out already. */
	if (letters != NIL)
	{
		rebuilds_restart(choice->projection,
						 store->tenancy != TENANCY_SINGLE ? choice->tenant : NULL);
		wake_shards(choice->projection, choice->lanes);
	}
	count = dead_letters_delete(choice->projection, letters);
	if (choice->projection->on_error == ON_ERROR_PARK)
		warn_of_new_letters(retry_release(choice));
	return count;
}
