/*
 * cut.c
 *		Which events the live shards have applied, as of one snapshot.
 *
 * A batch commits its rows, its position, its holes and its dead letters together.
 * So under that snapshot the table holds the effects of just these events.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "catalog/holes.h"
#include "catalog/parked.h"
#include "catalog/skips.h"
#include "failures/dead_letters.h"
#include "recompute/cut.h"

typedef struct Reading
{
	const Extent *extent;
	List *cuts;
	List *letters;
} Reading;

static void
read_shards(void *arg)
{
	Reading *reading = arg;
	Projection *projection = projection_runner(reading->extent->projection);
	const Store *store = projection->store;

	reading->letters = store->ledger->read_letters(
		store, projection->kind == KIND_COMPOSITE ? NULL : projection->name);
	foreach_ptr(Lane, lane, reading->extent->lanes)
	{
		Cut *cut = palloc0(sizeof(Cut));

		CHECK_FOR_INTERRUPTS();
		cut->shard = shard_read(projection, lane);
		cut->floor = store->ledger->read_floor(store, projection->name, lane->tenant);
		cut->upto = Max(cut->shard->position, cut->floor);
		cut->holes = holes_read(cut->shard);
		cut->skips = skips_read(cut->shard);
		cut->parked = parked_read_ranges(cut->shard);
		if (cut->upto > cut->floor)
			lane_check_usable(lane);
		reading->cuts = lappend(reading->cuts, cut);
	}
}

/* A Cut for each of the extent's lanes.  The snapshot is registered. */
List *
cut_read(const Extent *extent, Snapshot snapshot)
{
	Reading reading = {.extent = extent};
	List *letters;

	sql_as_of(snapshot, read_shards, &reading);
	letters = dead_letters_of_projection(reading.letters, projection_runner(extent->projection));
	foreach_ptr(Cut, cut, reading.cuts)
		cut->letters = dead_letters_of_tenant(letters, cut->shard->lane->tenant);
	return reading.cuts;
}

/* Raises an error where a position does not tell what the rows hold. */
void
cut_check_settled(List *cuts)
{
	foreach_ptr(Cut, cut, cuts)
	{
		const Shard *shard = cut->shard;

		if (shard->replay_tenants != NIL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("shard \"%s\" is rebuilding a tenant in place", shard->identity),
					errhint("Call wait_for_rebuild() first."));
		if (shard->position > shard->valid_until)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the position of shard \"%s\" belongs to events that are gone",
						   shard->identity),
					errdetail("The store was reset."), errhint("Call rebuild() without online."));
	}
}

/*
 * Until it has applied an event, a paused projection that is to take over from an
 * inline one has rows which are written together with their events.
 */
bool
cut_is_still_inline(const Shard *shard)
{
	return shard->projection->start_from == START_INLINE_TO_ASYNC &&
		   shard->state == SHARD_STOPPED && shard->events_total == 0 && !shard->rebuilding;
}

/* Also raises an error where someone else writes the rows, whose changes a merge would undo. */
void
cut_check_mergeable(List *cuts)
{
	cut_check_settled(cuts);
	foreach_ptr(Cut, cut, cuts)
	{
		const Shard *shard = cut->shard;

		if (cut_is_still_inline(shard) || (shard->stored && shard->position != shard->published))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("shard \"%s\" has not been taken over", shard->identity),
					cut_is_still_inline(shard)
						? errdetail("An inline projection may still write its rows.")
						: errdetail("Another writer has moved its position."),
					errhint("Stop the other writer, and let the shard catch up first."));
	}
}

/*
 * Gives the slice a place for each cut, in their order, which is that of the
 * tenants.  False if it has had events that no shard has: it must start again.
 */
bool
cut_align(List *cuts, Slice *slice)
{
	List *places = NIL;
	int next = 0;

	foreach_ptr(Cut, cut, cuts)
	{
		const char *tenant = lane_key(cut->shard->lane);
		Place *place = next < list_length(slice->places) ? list_nth(slice->places, next) : NULL;

		if (place != NULL && strcmp(place->tenant, tenant) == 0)
			next++;
		else
		{
			place = palloc(sizeof(Place));
			*place = (Place){tenant, cut->floor, NIL};
		}
		if (place->position > cut->upto)
			return false;
		places = lappend(places, place);
	}
	if (next < list_length(slice->places))
		return false;
	slice->places = places;
	return true;
}

char *
cut_letter_id(const Letter *letter)
{
	return DatumGetCString(DirectFunctionCall1(uuid_out, PointerGetDatum(&letter->id)));
}

static int
compare_ids(const void *id, const void *cell)
{
	return strcmp(id, lfirst((const ListCell *) cell));
}

/* Its index among the letters that the slice applies after all, or -1. */
int
cut_find_letter(const Slice *slice, const Letter *letter)
{
	ListCell *cell;
	char *id;

	if (slice->letters == NIL)
		return -1;
	id = cut_letter_id(letter);
	cell = bsearch(id, slice->letters->elements, list_length(slice->letters), sizeof(ListCell),
				   compare_ids);
	pfree(id);
	return cell != NULL ? list_cell_number(slice->letters, cell) : -1;
}

/* The SeqRanges that the slice passes over. */
List *
cut_list_excluded(const Cut *cut, const Slice *slice)
{
	List *letters = NIL;

	foreach_ptr(Letter, letter, cut->letters)
	{
		CHECK_FOR_INTERRUPTS();
		if (cut_find_letter(slice, letter) < 0)
			letters = lappend(letters, event_range(letter->seq_id, letter->seq_id));
	}
	return event_merge_ranges(event_merge_ranges(cut->holes, cut->skips),
							  list_concat(letters, cut->parked));
}
