/*
 * interest.c
 *		Which types of event a projection may take, told without running any of its code.
 *
 * Most events concern few projections.  The others need not run, and may record
 * their position later.  The answers err on the side of yes, since the applier's
 * own selection has the last word.
 */
#include "postgres.h"

#include "agent/interest.h"
#include "base/memo.h"
#include "catalog/upcaster_table.h"
#include "marten/conventions.h"
#include "rules/rules.h"
#include "store/reader.h"

typedef struct Interest
{
	bool known;
	bool takes_all;
	bool has_documents;
	List *types;
} Interest;

/* A type in a surveyed range, and its last event there. */
typedef struct SeenType
{
	char *name;
	int64 last;
} SeenType;

typedef struct Surveyor
{
	Survey *survey;
	Reader *reader;
	MemoryContext context;
} Surveyor;

/* What it adds is in the current memory context. */
static void
add_interest(Interest *interest, const Projection *projection)
{
	bool any_type = projection->rules == NULL;
	List *types = NIL;

	if (projection->kind == KIND_COMPOSITE)
	{
		foreach_ptr(Projection, member, projection->members)
			add_interest(interest, member);
		return;
	}
	if (projection->rules != NULL)
	{
		foreach_ptr(RuleText, rule, rules_read(projection->rules))
		{
			any_type |= strcmp(rule->event_type, OTHER_TYPES) == 0;
			types = lappend(types, unconstify(char *, rule->event_type));
		}
	}
	interest->takes_all |= any_type && projection->event_types == NIL;
	interest->has_documents |= projection->kind == KIND_DOCUMENT;
	interest->types = list_concat(interest->types, any_type ? projection->event_types : types);
}

/* As a selection's classify function. */
static const void *
may_take(const void *arg, const char *type, size_t length)
{
	const Interest *interest = arg;

	foreach_ptr(char, name, interest->types)
	{
		if (strncmp(name, type, length) == 0 && name[length] == '\0')
			return interest;
	}
	return interest->takes_all ||
				   (interest->has_documents && conventions_is_own_event(type, length))
			   ? interest
			   : NULL;
}

static const Interest *
get_interest(const Projection *projection)
{
	static Memo interests;
	Interest *interest =
		memo_get(&interests, projection->generation, projection->id, sizeof(Interest));

	if (!interest->known)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(interest));
		Interest found = {.known = true};

		add_interest(&found, projection);
		foreach_ptr(Upcaster, upcaster, projection->store->upcasters)
			if (may_take(&found, upcaster->final_type, strlen(upcaster->final_type)) != NULL)
				found.types = lappend(found.types, pstrdup(upcaster->event_type));
		*interest = found;
		MemoryContextSwitchTo(caller);
	}
	return interest;
}

/* Is there any type that it does not take? */
bool
interest_is_selective(const Projection *projection)
{
	const TableMap *map = projection->store->map;

	/* A row whose type cannot be worked out is every projection's fault, which only a batch finds. */
	return !get_interest(projection)->takes_all && (map == NULL || !map->type_may_fail);
}

/* May it take an event of this type? */
bool
interest_takes(const Projection *projection, const char *type)
{
	return may_take(get_interest(projection), type, strlen(type)) != NULL;
}

/* A classify function that takes nothing, and notes what it has been asked. */
static const void *
note_type(const void *arg, const char *type, size_t length)
{
	const Surveyor *surveyor = arg;
	int64 seq_id = surveyor->reader->scan->row->seq_id;
	MemoryContext caller;
	SeenType *added;

	foreach_ptr(SeenType, seen, surveyor->survey->types)
	{
		if (strncmp(seen->name, type, length) == 0 && seen->name[length] == '\0')
		{
			seen->last = seq_id;
			return NULL;
		}
	}
	caller = MemoryContextSwitchTo(surveyor->context);
	added = palloc(sizeof(SeenType));
	*added = (SeenType){pnstrdup(type, length), seq_id};
	surveyor->survey->types = lappend(surveyor->survey->types, added);
	MemoryContextSwitchTo(caller);
	return NULL;
}

/* Reads the types of the events with after < seq_id <= upto, and with a gap_step also the gaps. */
Survey
interest_survey(const Lane *lane, int64 after, int64 upto, Snapshot snapshot, int64 gap_step)
{
	Survey survey = {0};
	Surveyor surveyor = {&survey, NULL, CurrentMemoryContext};
	Event *events;

	surveyor.reader =
		reader_open(lane, &(Selection){.classify = note_type, .classify_arg = &surveyor}, snapshot);
	surveyor.reader->gap_step = gap_step;
	reader_seek(surveyor.reader, after, upto);
	while (surveyor.reader->position < upto)
		(void) reader_read(surveyor.reader, 1, &events);
	survey.gaps = surveyor.reader->gaps;
	reader_close(surveyor.reader);
	return survey;
}

/* May the projection take one of the surveyed events above this number? */
bool
interest_in(const Projection *projection, const Survey *survey, int64 after)
{
	const Interest *interest = get_interest(projection);

	foreach_ptr(SeenType, seen, survey->types)
	{
		if (seen->last > after && may_take(interest, seen->name, strlen(seen->name)) != NULL)
			return true;
	}
	return false;
}

/* How far the projection could go from "after" without meeting an event that it may take. */
int64
interest_next(const Projection *projection, const Lane *lane, int64 after, int64 upto)
{
	Selection selection = {
		.classify = may_take, .classify_arg = get_interest(projection), .include_archived = true};
	Reader *reader;
	Event *event;

	if (after >= upto || !interest_is_selective(projection))
		return after;
	reader = reader_open(lane, &selection, InvalidSnapshot);
	reader_seek(reader, after, upto);
	after = reader_read(reader, 1, &event) > 0 ? event_seq_id(event) - 1 : reader->position;
	reader_close(reader);
	return after;
}
