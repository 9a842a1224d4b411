/*
 * membership.c
 *		Joining projections into a composite, and parting them again.
 *
 * A composite is a projection with shards of its own, whose applier calls its
 * members'.  They give up their shards to it, and get them back when it is dropped.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/emptied.h"
#include "catalog/rebuilds.h"
#include "catalog/rights.h"
#include "control/online.h"
#include "daemon/wake.h"
#include "failures/dead_letters.h"
#include "failures/parking.h"
#include "failures/unapplied.h"
#include "recompute/in_place.h"
#include "registry/membership.h"
#include "registry/validate.h"

static Projection *
find_member(const Projection *composite, const char *identity)
{
	return cache_find_projection(cache_get(), projection_make_id(composite->store, identity));
}

/* Claims the members, and gives the composite copies of them. */
static void
gather_members(Projection *composite)
{
	foreach_ptr(char, identity, composite->stages)
	{
		Projection *member = find_member(composite, identity);

		if (!rights_may_control(member))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for projection \"%s\"", member->name),
					errdetail("Only its owner, its store's owner and superusers control it."));
		if (member->kind == KIND_CONSUMER)
			ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
					errmsg("consumer \"%s\" cannot be a member of a composite", member->name),
					errhint("Order it with the option \"after\"."));
		if (member->kind == KIND_COMPOSITE || member->composite != NULL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("\"%s\" is a composite, or a member of one", member->name),
					errhint("Call drop_composite('%s') first.", projection_runner(member)->name));
		if (member->kind == KIND_QUERY)
			ereport(
				ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("query projection \"%s\" cannot be a member of a composite", member->name),
				errdetail("It takes many events at a time."),
				errhint("Let the others run after it, with the option \"after\"."));
		claim_for_control(member->id, NULL);
	}
	foreach_ptr(char, identity, composite->stages)
	{
		Projection *member = memcpy(palloc(sizeof(Projection)), find_member(composite, identity),
									sizeof(Projection));

		foreach_ptr(Projection, earlier, composite->members)
		{
			if (projection_runs_after(earlier, member))
				ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
						errmsg("projection \"%s\" runs after \"%s\", but is listed before it",
							   earlier->name, member->name));
		}
		projection_add_member(composite, member);
		composite->stopped |= member->stopped;
	}
}

/*
 * Raises an error unless a member's shard is at the position of the first member's, and
 * has applied every event up to there and none beyond.
 */
static void
check_in_step(const Shard *shard, const Shard *first, bool has_letters)
{
	if (shard->position != first->position)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the members of a composite must be at the same position"),
				errdetail("\"%s\" is at " INT64_FORMAT ", and \"%s\" at " INT64_FORMAT ".",
						  first->identity, first->position, shard->identity, shard->position),
				errhint("Let both catch up while nothing is appended, or pass rebuild => true."));
	if (has_letters || shard->rebuilding || shard->position != shard_applied_upto(shard) ||
		!plan_has_applied(shard, shard->position, 0))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("shard \"%s\" has %s", shard->identity,
					   has_letters ? "dead letters" : "a rebuild or a late event to see to"),
				errhint(has_letters ? "Retry or discard them, or pass rebuild => true."
									: "Let it catch up, or pass rebuild => true."));
}

/*
 * Records which events up to the composite's replay_until this member has never applied,
 * so that they do not count as replays for it.  A composite gives a subscription no
 * replays, so for a subscription these are all the events that it has not been given
 * itself.
 */
static void
keep_own_past(const Shard *shard, Letters letters, int64 replay_until)
{
	int64 seen = Min(shard_applied_upto(shard), shard->valid_until);

	if (shard->projection->kind != KIND_SUBSCRIPTION)
		seen = Max(seen, shard->replay_until);
	unapplied_set_never(shard, shard->projection,
						ranges_union(unapplied_read_never(shard, shard->projection, letters),
									 ranges_append(NIL, seen + 1, replay_until)));
}

/* Gives the composite its shard on one lane: where its members stand or, for a rebuild, at the beginning. */
static void
take_over(Projection *composite, Lane *lane, List *letters, bool rebuild)
{
	Shard *own = shard_read(composite, lane);
	Transition start = {.kind = ON_TAKE_OVER};
	List *shards = NIL;

	foreach_ptr(char, identity, composite->stages)
	{
		Projection *member = find_member(composite, identity);
		const Letters *of_member = list_nth(letters, foreach_current_index(identity));
		Shard *shard;

		batch_settle(member, lane);
		shards = lappend(shards, shard = shard_read(member, lane));
		if (!rebuild)
			check_in_step(shard, linitial(shards),
						  of_member->count > 0 || parking_has_any(member, lane));
		start.position = Max(start.position, Min(shard_applied_upto(shard), shard->valid_until));
		start.replay_until = Max(start.replay_until, shard->replay_until);
		if (shard->stop != STOP_INHERIT && start.stop != STOP_YES)
			start.stop = shard->stop;
	}
	if (own->position > start.position && !rebuild)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("progression row \"%s\" is at " INT64_FORMAT ", ahead of the members",
					   own->identity, own->position),
				errhint("Stop the daemon that runs this composite, or pass rebuild => true."));
	if (rebuild)
	{
		start.replay_until = Max(start.replay_until, start.position);
		start.position = 0;
	}

	/* No member's hole has an event yet, so none can be applied twice.  A rebuild finds its own. */
	foreach_ptr(Shard, shard, shards)
	{
		unapplied_hand_over(shard, own, !rebuild);
		keep_own_past(shard, *(Letters *) list_nth(letters, foreach_current_index(shard)),
					  start.replay_until);
	}
	composite->adopted |= own->has_entry;
	tracker_change_shard(own, &start);
}

/* Creates a composite, which takes over its members' shards.  The same call again does nothing. */
void
membership_create(Projection *composite, bool rebuild)
{
	Projection *existing = cache_find_projection(cache_get(), composite->id);
	List *letters = NIL;
	Choice choice = {0};

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (existing != NULL && existing->kind == KIND_COMPOSITE &&
		!names_contain(definitions_list_changes(composite), "stages"))
		return;
	if (existing != NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg(existing->kind == KIND_COMPOSITE
						   ? "composite \"%s\" already exists with other members"
						   : "projection \"%s\" already exists",
					   composite->name),
				existing->kind == KIND_COMPOSITE
					? errhint("Call drop_composite() first.")
					: errhint("Give the composite a name of its own."));

	claim_for_control(composite->id, NULL);
	gather_members(composite);
	validate_composite(composite);
	foreach_ptr(char, identity, composite->stages)
	{
		letters = lappend(letters, palloc(sizeof(Letters)));
		*(Letters *) llast(letters) = dead_letters_read(find_member(composite, identity));
	}
	foreach_ptr(Lane, lane, lane_list(composite->store))
	{
		CHECK_FOR_INTERRUPTS();
		take_over(composite, lane, letters, rebuild);
	}
	foreach_ptr(Projection, member, composite->members)
	{
		if (!rebuild)
			online_check_none(member);
		rebuilds_forget(member, NULL);
		tracker_forget_shards(member, NULL, false);
		emptied_move(member, composite);
	}
	definitions_save_projection(composite);

	choice.projection = cache_find_projection(cache_get(), composite->id);
	choice.lanes = lane_list(choice.projection->store);
	validate_parking(choice.projection);
	if (rebuild)
	{
		in_place_check_history(&choice, NULL, false);
		in_place_start(&choice, NULL, false);
	}
	wake_shards(choice.projection, choice.lanes);
}

/*
 * Raises an error if a composite has dead letters or parked events.  It cannot be split
 * then: a letter's event is missing from every member, but the letter names only one.
 */
void
membership_check_no_letters(const Projection *composite)
{
	if (dead_letters_read(composite).count > 0 || parking_has_any(composite, NULL))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("composite \"%s\" has dead letters", composite->name),
				errhint("Retry or discard them first."));
}

/* Gives each member of a composite a shard that stands where this one does.  The caller has claimed theirs. */
void
membership_hand_to_members(const Shard *shard, Stop stop)
{
	foreach_ptr(Projection, member, shard->projection->members)
	{
		Projection parted = *member;
		Shard *own;

		parted.stopped = shard->projection->stopped;
		own = shard_read(&parted, shard->lane);
		unapplied_hand_over(shard, own, true);
		tracker_change_shard(own, &(Transition){.kind = ON_TAKE_OVER,
												.position = shard->position,
												.replay_until = shard->replay_until,
												.stop = stop});
	}
}

/*
 * Drops a composite, whose shards the caller has claimed.  Its members go on separately
 * from its positions.
 */
void
membership_drop(Projection *composite)
{
	List *lanes;

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (composite->kind != KIND_COMPOSITE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a composite", composite->name),
				composite->composite != NULL
					? errhint("It is a member of \"%s\".", composite->composite->name)
					: errhint("Call drop_projection()."));
	lanes = lane_list(composite->store);
	foreach_ptr(Projection, other, cache_list_projections(cache_get(), composite->store))
	{
		if (names_contain(other->after, composite->identity))
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop composite \"%s\" because \"%s\" runs after it",
						   composite->name, other->name),
					errhint("Drop or replace that projection first."));
	}

	membership_check_no_letters(composite);
	foreach_ptr(Projection, member, composite->members)
		claim_for_control(member->id, NULL);
	foreach_ptr(Lane, lane, lanes)
	{
		Projection alone = *composite;
		Shard *shard;

		CHECK_FOR_INTERRUPTS();
		batch_settle(composite, lane);
		shard = shard_read(composite, lane);
		if (shard->rebuilding || shard->replay_tenants != NIL ||
			shard->position != shard_applied_upto(shard) || shard->position > shard->valid_until)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("shard \"%s\" is being rebuilt, or needs to be", shard->identity),
					errhint("Let the rebuild end first."));
		membership_hand_to_members(shard, shard->stop);
		alone.members = NIL;
		shard->projection = &alone;
		tracker_change_shard(shard,
							 &(Transition){.kind = composite->adopted ? ON_HAND_BACK : ON_REMOVE});
	}

	foreach_ptr(Projection, member, composite->members)
	{
		Projection parted = *member;

		parted.stopped = composite->stopped;
		definitions_save_projection(&parted);
		emptied_move(composite, member);
		wake_shards(member, lanes);
	}
	tracker_forget_shards(composite, NULL, true);
	emptied_forget(composite);
	definitions_delete_projection(composite);
}
