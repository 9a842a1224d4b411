/*
 * unapplied.c
 *		The one account of the events that a shard has passed and not applied.
 *
 * A position says that every event up to it has been applied, with these exceptions: a
 * late event in a hole, an event that an operator has skipped, a dead letter, and an event
 * that is parked behind one.  Each kind is stored by a file of its own.  Whoever needs the
 * whole set, moves it to another shard or gives it up, does so here.
 *
 * The set also decides what is_replay() says.  A rebuild gives it up, since it delivers
 * those events again.  So it first notes them in shard_unseen, as never applied.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/receipts.h"
#include "failures/holes.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "store/reader.h"

#define PART_KEY(shard, part)                                                                      \
	value_text((shard)->lane->store->name), value_text(lane_key((shard)->lane)),                   \
		value_text((part)->identity)

/* The union of two sets, which are freed, since either can have a range for each parked event. */
static List *
join(List *left, List *right)
{
	List *both = ranges_union(left, right);

	list_free_deep(left);
	list_free_deep(right);
	return both;
}

/* The events that even a rebuild does not take: those that an operator has skipped, and late ones that are the shard's to find. */
List *
unapplied_read_left_out(const Shard *shard)
{
	return ranges_union(holes_read(shard), skips_read(shard));
}

/* The numbers that the shard has yet to pass: its holes, and all above its position. */
List *
unapplied_read_open(const Shard *shard)
{
	return ranges_union(holes_read(shard), ranges_above(shard->position));
}

/* The numbers up to the shard's position whose events, if there are any, its rows have not had. */
List *
unapplied_read(const Shard *shard, Letters letters)
{
	List *failed = dead_letters_numbers(dead_letters_of_lane(letters, shard->lane));

	return join(join(unapplied_read_left_out(shard), failed),
				parking_read_numbers(shard, PARKED_ALL));
}

/*
 * The number of the dead letter that a passed event is, or waits behind; or 0.  *id gets
 * the letter's id, or zeroes if someone has deleted it.
 */
int64
unapplied_find_letter(const Shard *shard, int64 seq_id, pg_uuid_t *id)
{
	List *next = parking_read(shard, seq_id - 1, 1);
	bool is_parked = next != NIL && ((Parked *) linitial(next))->seq_id == seq_id;
	Letters letters;

	/* A ledger may have no index to find a letter by, so it is not asked without a reason. */
	if (!is_parked && shard->errors_total == 0 && !shard->projection->adopted)
		return 0;
	if (is_parked)
		seq_id = ((Parked *) linitial(next))->behind;
	letters = dead_letters_at(
		dead_letters_of_lane(dead_letters_read(shard->projection), shard->lane), seq_id);
	*id = letters.count > 0 ? letters.items[0].id : (pg_uuid_t){0};
	return is_parked || letters.count > 0 ? seq_id : 0;
}

/* One of the two sets that shard_unseen has for a projection, or for a member of a composite. */
static List *
read_unseen(const Shard *shard, const Projection *part, bool discarded)
{
	TableScan *scan =
		tables_scan(TABLE_SHARD_UNSEEN, VALUES(PART_KEY(shard, part), value_bool(discarded)), 0);
	List *numbers = NIL;

	while (tables_next(scan))
	{
		int64 first = sql_int8(&scan->row);

		numbers = ranges_append(numbers, first, sql_int8(&scan->row));
	}
	tables_end(scan);
	return numbers;
}

static void
write_unseen(const Shard *shard, const Projection *part, bool discarded, List *numbers)
{
	const Value *key = VALUES(PART_KEY(shard, part), value_bool(discarded));

	(void) tables_delete(TABLE_SHARD_UNSEEN, key);
	foreach_ptr(SeqRange, range, numbers)
	{
		CHECK_FOR_INTERRUPTS();
		tables_insert(TABLE_SHARD_UNSEEN,
					  VALUES(key[0], key[1], key[2], key[3], value_int8(range->first),
							 value_int8(range->last)));
	}
}

/*
 * The events of the shard's past that one of its parts has never applied, in this replay or
 * before.  Of what was noted when the replay began, only what it has not reached still counts,
 * and what it has passed without applying.
 */
List *
unapplied_read_never(const Shard *shard, const Projection *part, Letters letters)
{
	List *noted = read_unseen(shard, part, false);
	List *passed = join(unapplied_read(shard, letters), read_unseen(shard, part, true));
	int64 reached = shard->replay_tenants != NIL ? shard->replay_seq_id : shard->position;
	List *ahead = ranges_intersect(noted, ranges_above(reached));
	List *candidates = join(noted, ranges_above(shard->replay_until));
	List *behind = ranges_intersect(passed, candidates);

	list_free_deep(passed);
	list_free_deep(candidates);
	return join(ahead, behind);
}

/* The events whose letters have been discarded since the shard last went over them. */
List *
unapplied_read_discarded(const Shard *shard)
{
	return read_unseen(shard, linitial(projection_parts(shard->projection)), true);
}

/* Does the shard know more about its past than its position and its letters tell? */
bool
unapplied_has_notes(const Shard *shard)
{
	bool any = unapplied_read_left_out(shard) != NIL;

	foreach_ptr(Projection, part, projection_parts(shard->projection))
		any |= tables_has(TABLE_SHARD_UNSEEN, VALUES(PART_KEY(shard, part)));
	return any;
}

/* Tells the shard's applier, and its stages, which events is_replay() is true for: none, unless "any" is set. */
void
unapplied_describe_replays(const Shard *shard, Applier *applier, bool any)
{
	foreach_ptr(Applier, part, applier_parts(applier))
	{
		part->replay_until = any ? shard->replay_until : 0;
		part->unseen = part->replay_until > 0 ? read_unseen(shard, part->projection, false) : NIL;
	}
}

/* Notes which events up to the shard's replay_until are no replays for one of its parts. */
void
unapplied_set_never(const Shard *shard, const Projection *part, List *numbers)
{
	write_unseen(shard, part, false, numbers);
}

/* The numbers, less those of this tenant's events. */
static List *
leave_out_tenant(const Shard *shard, List *numbers, const char *tenant)
{
	List *own = NIL;
	Reader *reader;

	if (numbers == NIL)
		return NIL;
	reader = reader_open(shard->lane,
						 &(Selection){.include_archived = true,
									  .lenient = true,
									  .tenants = list_make1(pstrdup(tenant))},
						 InvalidSnapshot);
	reader_seek_within(reader, 0, PG_INT64_MAX, numbers);
	for (Event *event; (event = reader_next(reader)) != NULL;)
		own = ranges_append(own, event_seq_id(event), event_seq_id(event));
	reader_close(reader);
	return ranges_subtract(numbers, own);
}

/*
 * For a shard that is about to go over its past again, or over one tenant's: notes what it has
 * never applied, while its letters and parked events still tell.  Call it before replay_until rises.
 */
void
unapplied_begin_replay(const Shard *shard, Letters letters, const char *tenant)
{
	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		unapplied_set_never(shard, part, unapplied_read_never(shard, part, letters));
		write_unseen(
			shard, part, true,
			tenant != NULL ? leave_out_tenant(shard, read_unseen(shard, part, true), tenant) : NIL);
	}
}

/* Notes events whose letters have been given up, so that a rebuild does not take them for replays. */
void
unapplied_note_discarded(const Shard *shard, List *numbers)
{
	if (numbers == NIL)
		return;
	foreach_ptr(Projection, part, projection_parts(shard->projection))
		write_unseen(shard, part, true, ranges_union(read_unseen(shard, part, true), numbers));
}

/*
 * Adds a shard's set to that of another on the same lane, which takes its place: a composite's, or a
 * member's.  It must have no letters and no parked events, unless the other is about to be rebuilt.
 */
void
unapplied_hand_over(const Shard *from, const Shard *to, bool with_holes)
{
	List *holes = ranges_union(holes_read(to), with_holes ? holes_read(from) : NIL);

	holes_forget_above(to, 0);
	holes_add(to, holes);
	skips_copy(from, to);
}

/* Raises an error if a consumer's readers have acknowledged events that its positions do not cover. */
static void
check_no_receipts(Projection *consumer, const char *action)
{
	foreach_ptr(Lane, lane, lane_list(consumer->store))
	{
		Shard *shard = shard_read(consumer, lane);
		Receipts receipts = receipts_read(shard);

		if (ranges_intersect(receipts_list_any(shard, &receipts), unapplied_read_open(shard)) !=
			NIL)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot %s while the readers of shard \"%s\" are ahead of its position",
					   action, shard->identity),
				errdetail("Another daemon would deliver acknowledged events again."),
				errhint(
					"Let the readers catch up first, or drop the consumer with keep_progress => false."));
	}
}

/*
 * Raises an error if a position would tell whoever goes on from it that events have been applied
 * which have not, and have no letter either.  The action is what cannot be done then.
 */
void
unapplied_check_keepable(Projection *projection, const char *action)
{
	int64 waiting = parking_tally(projection, NULL).waiting;

	/* Where the events are gone, there is nothing left to lose. */
	if (waiting > 0 && OidIsValid(projection->store->events.relid))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot %s while events wait behind the dead letters of \"%s\"", action,
				   projection->name),
			errdetail("Events that another daemon would never apply: " INT64_FORMAT ".", waiting),
			errhint(
				"Retry or discard the dead letters first, or drop the projection with keep_progress => false."));
	if (projection->store->problem == NULL && projection->kind == KIND_CONSUMER)
		check_no_receipts(projection, action);
	if (projection->store->problem == NULL && !store_is_partitioned(projection->store) &&
		shard_read_own(projection, lane_find(projection->store, NULL))->replay_tenants != NIL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot %s while a tenant of \"%s\" is being rebuilt", action, projection->name),
			errdetail("Its rows have been cleared, and the position does not say so."),
			errhint(
				"Let the rebuild end first, or drop the projection with keep_progress => false."));
}

/*
 * Gives up the letters, the parked events and the notes of discards among numbers whose events
 * are delivered again.  Returns how many letters it has deleted.
 */
int64
unapplied_forget(const Shard *shard, Letters letters, List *numbers)
{
	parking_forget(shard, numbers, NIL);
	foreach_ptr(Projection, part, projection_parts(shard->projection))
		write_unseen(shard, part, true, ranges_subtract(read_unseen(shard, part, true), numbers));
	return dead_letters_delete(
		shard->lane->store,
		dead_letters_filter(dead_letters_of_lane(letters, shard->lane), numbers, NULL));
}

/* The tables of the set, each with the column of an event's number. */
static const struct
{
	PrivateTable table;
	const char *number;
} parts[] = {{TABLE_SHARD_HOLE, "first_seq_id"},
			 {TABLE_SHARD_SKIP, "seq_id"},
			 {TABLE_SHARD_PARKED, "seq_id"},
			 {TABLE_SHARD_UNSEEN, "first_seq_id"}};

/* After a reset, gives up what all shards of the lane have on numbers that will be drawn again.  Each deletes its own letters. */
void
unapplied_forget_reset(const Lane *lane, int64 valid_until)
{
	for (size_t i = 0; i < lengthof(parts); i++)
	{
		TableScan *scan = tables_scan(
			parts[i].table, VALUES(value_text(lane->store->name), value_text(lane_key(lane))), 0);

		while (tables_next(scan))
		{
			if (sql_int8(sql_skip_to(&scan->row, parts[i].number)) > valid_until)
				(void) tables_remove(parts[i].table, tables_place(&scan->row), true);
		}
		tables_end(scan);
	}
	receipts_keep(lane, NULL, list_make1(event_range(1, valid_until)));
	tables_announce_change(TABLE_SHARD_PARKED);
}

/*
 * Deletes the sets of a store's shards, but for their letters.  The projection or the tenant may be
 * NULL, for all.  What a member has never applied stays its own when it joins or leaves a composite.
 */
void
unapplied_delete(const Store *store, const Projection *projection, const char *tenant,
				 bool with_never)
{
	for (size_t i = 0; i < lengthof(parts); i++)
	{
		if (with_never || parts[i].table != TABLE_SHARD_UNSEEN)
			shard_delete(parts[i].table, store, projection, tenant);
	}
	shard_delete(TABLE_SHARD_RECEIPT, store, projection, tenant);
	tables_announce_change(TABLE_SHARD_PARKED);
}
