/*
 * dead_letters.c
 *		Which dead letters belong to which shard.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "catalog/cache.h"
#include "failures/dead_letters.h"
#include "store/ranges.h"
#include "store/reader.h"

#define DELETE_PORTION 4096

/* The one of a store's projections that a letter belongs to, or NULL.  One without a version goes to the lowest. */
Projection *
dead_letters_owner(List *projections, const Letter *letter)
{
	Projection *owner = NULL;

	if (letter->of_part)
		return NULL;
	foreach_ptr(Projection, projection, projections)
	{
		if ((letter->version == 0 || letter->version == projection->version) &&
			names_match(letter->projection, projection->name) &&
			(owner == NULL || projection->version < owner->version))
			owner = projection;
	}
	return owner;
}

/* The projections that may own a letter of this one: its versions or, for a composite, all.  It need not be stored yet. */
static List *
list_possible_owners(const Projection *projection)
{
	List *owners = list_make1(unconstify(Projection *, projection));

	foreach_ptr(Projection, other, cache_list_definitions(cache_get(), projection->store))
	{
		if (other->id != projection->id &&
			(projection->kind == KIND_COMPOSITE || names_match(other->name, projection->name)))
			owners = lappend(owners, other);
	}
	return owners;
}

/* Is it the letter of the projection, or of one of its members? */
static bool
belongs_to(const Letter *letter, const Projection *projection, List *owners)
{
	Projection *owner = dead_letters_owner(owners, letter);

	return owner != NULL &&
		   (owner->id == projection->id || projection_runner(owner)->id == projection->id);
}

typedef struct Visit
{
	const Projection *projection;
	List *owners;
	LetterVisitor visit;
	void *arg;
} Visit;

static void
visit_own(const Letter *letter, void *arg)
{
	const Visit *visit = arg;

	if (belongs_to(letter, visit->projection, visit->owners))
		visit->visit(letter, visit->arg);
}

/* Goes over a projection's letters, by number. */
void
dead_letters_visit(const Projection *projection, LetterVisitor visit, void *arg)
{
	projection->store->ledger->visit_letters(
		projection->store, projection->kind == KIND_COMPOSITE ? NULL : projection->name, visit_own,
		&(Visit){projection, list_possible_owners(projection), visit, arg});
}

/* Letters with one address share its texts, which are kept in this table. */
typedef struct Reading
{
	HTAB *addresses; /* LetterTallies */
	List *tallies;
	MemoryContext context;
	Letters letters;
	int room;
} Reading;

static Reading
begin_reading(void)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(LetterTally), .hcxt = CurrentMemoryContext};

	return (Reading){.addresses = hash_create("projection_daemon letters", 8, &control,
											  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT),
					 .context = CurrentMemoryContext};
}

/* Counts a letter under its address, and returns that. */
static const Letter *
count_letter(Reading *reading, const Letter *letter)
{
	uint64 id = names_hash(letter->projection, (uint64) letter->version * 2 + letter->of_part);
	LetterTally *tally;
	bool found;

	id = letter->tenant != NULL ? names_hash(letter->tenant, id) : id;
	tally = hash_search(reading->addresses, &id, HASH_ENTER, &found);
	if (!found)
	{
		MemoryContext caller = MemoryContextSwitchTo(reading->context);

		*tally = (LetterTally){id,
							   {.projection = pstrdup(letter->projection),
								.version = letter->version,
								.of_part = letter->of_part,
								.tenant = letter->tenant != NULL ? pstrdup(letter->tenant) : NULL},
							   0};
		reading->tallies = lappend(reading->tallies, tally);
		MemoryContextSwitchTo(caller);
	}
	tally->count++;
	return &tally->address;
}

static void
tally_letter(const Letter *letter, void *reading)
{
	(void) count_letter(reading, letter);
}

/* A LetterTally for each projection and tenant of the store that has letters. */
List *
dead_letters_tally(const Store *store)
{
	Reading reading = begin_reading();

	store->ledger->visit_letters(store, NULL, tally_letter, &reading);
	return reading.tallies;
}

/* Those of a store's LetterTallies that count this projection's letters. */
List *
dead_letters_tallies_of(List *tallies, const Projection *projection)
{
	List *owners = tallies != NIL ? list_possible_owners(projection) : NIL;
	List *own = NIL;

	foreach_ptr(LetterTally, tally, tallies)
	{
		if (belongs_to(&tally->address, projection, owners))
			own = lappend(own, tally);
	}
	return own;
}

static void
keep_letter(const Letter *letter, void *arg)
{
	Reading *reading = arg;
	Letters *letters = &reading->letters;
	bool from_rule = letter->context != NULL && strstr(letter->context, RULE_LABEL_INFIX) != NULL;

	if (letters->count == reading->room)
		letters->items = repalloc_huge(letters->items, (reading->room *= 2) * sizeof(LetterRef));
	letters->items[letters->count++] =
		(LetterRef){letter->seq_id, letter->id, count_letter(reading, letter)->tenant,
					from_rule ? 0 : letter_sqlerrcode(letter->sqlstate)};
}

static int
compare_letters(const void *left, const void *right, void *arg)
{
	const LetterRef *a = left;
	const LetterRef *b = right;
	int order = names_compare(a->tenant, b->tenant);

	if (order == 0 && a->seq_id != b->seq_id)
		order = a->seq_id < b->seq_id ? -1 : 1;
	return order != 0 ? order : memcmp(&a->id, &b->id, sizeof(a->id));
}

/* Lists a projection's letters, in 40 bytes each. */
Letters
dead_letters_read(const Projection *projection)
{
	Reading reading = begin_reading();

	reading.letters.items = palloc((reading.room = 8) * sizeof(LetterRef));
	dead_letters_visit(projection, keep_letter, &reading);
	if (store_is_partitioned(projection->store))
		qsort_interruptible(reading.letters.items, reading.letters.count, sizeof(LetterRef),
							compare_letters, NULL);
	return reading.letters;
}

/* The run of letters that have the tenant or, given NULL, the number; they are in that order. */
static Letters
find_run(Letters letters, const char *tenant, int64 seq_id)
{
	int ends[2] = {0, 0};

	for (int side = 0; side < 2; side++)
	{
		for (int high = letters.count; ends[side] < high;)
		{
			int middle = ends[side] + (high - ends[side]) / 2;
			const LetterRef *letter = &letters.items[middle];
			int order = tenant != NULL ? names_compare(letter->tenant, tenant)
									   : (letter->seq_id > seq_id) - (letter->seq_id < seq_id);

			if (order < 0 || (order == 0 && side == 1))
				ends[side] = middle + 1;
			else
				high = middle;
		}
	}
	return (Letters){letters.items + ends[0], ends[1] - ends[0]};
}

/* The part of the letters that is one lane's.  It is no copy. */
Letters
dead_letters_of_lane(Letters letters, const Lane *lane)
{
	return lane->tenant != NULL ? find_run(letters, lane->tenant, 0) : letters;
}

/* The part of a lane's letters that is one event's.  Another daemon can leave several. */
Letters
dead_letters_at(Letters of_lane, int64 seq_id)
{
	return find_run(of_lane, NULL, seq_id);
}

/* A copy of the letters whose numbers are in the SeqRanges, and which are the tenant's unless that is NULL. */
Letters
dead_letters_filter(Letters letters, List *numbers, const char *tenant)
{
	Letters found = {
		MemoryContextAllocHuge(CurrentMemoryContext, letters.count * sizeof(LetterRef)), 0};

	for (int i = 0; i < letters.count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if ((tenant == NULL || names_compare(letters.items[i].tenant, tenant) == 0) &&
			ranges_contain(numbers, Max(letters.items[i].seq_id, 1)))
			found.items[found.count++] = letters.items[i];
	}
	return found;
}

/* The numbers of one lane's letters, as SeqRanges. */
List *
dead_letters_numbers(Letters of_lane)
{
	List *numbers = NIL;

	for (int i = 0; i < of_lane.count; i++)
		numbers = ranges_append(numbers, Max(of_lane.items[i].seq_id, 1), of_lane.items[i].seq_id);
	return numbers;
}

/* Deletes letters, and returns how many of them were still there. */
int64
dead_letters_delete(const Store *store, Letters letters)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon letters", ALLOCSET_DEFAULT_SIZES));
	int64 deleted = 0;

	for (int first = 0; first < letters.count; first += DELETE_PORTION)
	{
		deleted += store->ledger->delete_letters(store, letters.items + first,
												 Min(letters.count - first, DELETE_PORTION));
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return deleted;
}

/* A new letter for an event of the lane, which is not stored yet.  The error may be NULL. */
Letter *
dead_letters_make(const Lane *lane, const Projection *projection, int64 seq_id,
				  const ErrorData *error)
{
	Event *event = lane->problem == NULL
					   ? reader_fetch(lane, seq_id, FIELD(EVENT_TENANT_ID) | FIELD(EVENT_STREAM_ID))
					   : NULL;
	Letter *letter =
		letter_new(projection->name, projection->version,
				   event != NULL ? event_text(event, EVENT_TENANT_ID) : lane->tenant, seq_id);

	letter->stream = event != NULL ? event_text(event, EVENT_STREAM_ID) : NULL;
	if (error != NULL)
		letter_set_error(letter, error);
	return letter;
}
