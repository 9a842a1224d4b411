/*
 * applier.h
 *		The interface between a pass and whatever applies its events.
 */
#ifndef PD_APPLIER_H
#define PD_APPLIER_H

#include "applier/keys.h"
#include "catalog/projection.h"
#include "store/ledger.h"
#include "store/ranges.h"
#include "store/selection.h"

/*
 * For an applier that writes after each event.  The versions of a row that one
 * transaction leaves cannot be removed, and each look-up passes all of them.
 */
#define MAX_SINGLY_WRITTEN_EVENTS 256

typedef struct Applier Applier;

typedef struct KeyVisitor
{
	KeyList *list;
	void (*event_done)(void *arg); /* called once an event's keys are in the list; may be unset */
	void *arg;
} KeyVisitor;

/* For an applier that reads the rows itself: all of the lane's in some ranges, whatever their type. */
typedef struct RangeChunk
{
	List *ranges;  /* SeqRanges */
	int count;	   /* of the rows in them */
	List *tenants; /* those whose rows count; NIL for all */
	Snapshot snapshot;
} RangeChunk;

/*
 * An attempt is begin, apply for each chunk, and finish, all as the projection's
 * owner and in one memory context that outlives it.  After an error, the next
 * attempt starts afresh.  flush, close and blame may be unset.
 */
struct Applier
{
	void (*begin)(Applier *self);
	void (*apply)(Applier *self, Event *events, int count);
	void (*flush)(Applier *self); /* writes what it has buffered */
	void (*finish)(Applier *self);
	void (*close)(Applier *self);

	/* If set, it is called instead of "apply". */
	void (*apply_ranges)(Applier *self, const RangeChunk *chunk);

	/* If set, "apply" runs the upcasters and then this; see rules/upcast.c. */
	void (*apply_upcast)(Applier *self, Event *events, int count);

	/* The tag for an event type, or NULL.  "listed": the option event_types lets it through. */
	const void *(*classify)(const Applier *self, const char *type, size_t length, bool listed);

	/* A second opinion on an error whose SQLSTATE puts it down to the event. */
	FailureKind (*blame)(const Applier *self, const ErrorData *error);

	/* What each event concerns, which may raise an error.  Unset where that is its stream. */
	void (*list_keys)(Applier *self, const Event *events, int count, const KeyVisitor *visitor);
	bool keys_look_up; /* they can depend on what a table holds */
	bool
		cannot_park; /* the keys of an event that waits would not be known, so all events have to */
	bool has_one_key;	 /* an event with a key of its own does not also wait for its stream */
	bool merges_tenants; /* the streams of one name are one key */

	const Projection *projection; /* NULL for a group */
	Lane *lane;
	RoleScope scope;
	Selection selection;
	int first_chunk;  /* events to start a pass with */
	int max_events;	  /* in one attempt or batch; 0 for no limit */
	bool buffers;	  /* keeps rows until the attempt ends, and bounds that memory itself */
	bool full;		  /* the attempt has to end, since it can bound that memory in no other way */
	bool shared_keys; /* other tenants' shards can meet this one on a row */
	bool retrying;	  /* the events are dead letters, so later ones may have been applied */

	/* The appliers that it hands events on to.  One read serves their selections too. */
	List *stages;
	Selector *selector; /* of a stage: its events of the chunk in hand */

	/* An event is a replay if its number is up to here, and not in these SeqRanges. */
	int64 replay_until;
	List *unseen;

	/* The events in hand.  Unless there is exactly one, an error cannot be put down to any. */
	const Event *current;
	int ncurrent;
	int64 last_seq_id; /* of the first in hand, or of the last that was */

	/* Whose dead letter a fault is: the applier itself, or the stage that is at work. */
	const Applier *at_work;

	/* Gets last_seq_id too, if set.  It may be in shared memory, to outlast a crash. */
	volatile int64 *seq_id;
};

/* Notes which events are being applied, so that an error or a crash can be put down to them. */
static inline void
applier_set_current(Applier *applier, const Event *events, int count)
{
	applier->current = events;
	applier->ncurrent = count;
	if (count == 0)
		return;
	applier->last_seq_id = event_seq_id(events);
	if (applier->seq_id != NULL)
		*applier->seq_id = applier->last_seq_id;
}

/* The appliers that have code of their own: its stages, or itself. */
static inline List *
applier_parts(Applier *applier)
{
	return applier->stages != NIL ? applier->stages : list_make1(applier);
}

/* Has the projection applied the event with this number before? */
static inline bool
applier_is_replay(const Applier *applier, int64 seq_id)
{
	return applier->replay_until > 0 && seq_id <= applier->replay_until &&
		   !ranges_contain(applier->unseen, seq_id);
}

#endif
