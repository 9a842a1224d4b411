/*
 * applier.h
 *		The interface between an agent and the two ways to apply events.
 */
#ifndef PD_APPLIER_H
#define PD_APPLIER_H

#include "applier/keys.h"
#include "catalog/projection.h"
#include "store/ledger.h"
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

	/* If set, "apply" runs the upcasters and then this; see rules/conversion.c. */
	void (*apply_upcast)(Applier *self, Event *events, int count);

	/* The tag for an event type, or NULL.  "listed": the option event_types lets it through. */
	const void *(*classify)(const Applier *self, const char *type, size_t length, bool listed);

	/* A second opinion on an error whose SQLSTATE puts it down to the event. */
	FailureKind (*blame)(const Applier *self, const ErrorData *error);

	/* What each event concerns, which may raise an error.  Unset where that is its stream. */
	void (*list_keys)(Applier *self, const Event *events, int count, const KeyVisitor *visitor);
	bool keys_look_up;	 /* they can depend on what a table holds */
	bool merges_tenants; /* the streams of one name are one key */

	const Projection *projection;
	Lane *lane;
	RoleScope scope;
	Selection selection;
	int first_chunk;  /* events to start a batch with */
	int max_events;	  /* in one transaction; 0 for no limit */
	bool buffers;	  /* keeps rows until the attempt ends, and bounds that memory itself */
	bool shared_keys; /* other tenants' shards can meet this one on a row */
	bool retrying;	  /* dead letters, which count even if they have been archived since */
	bool late;		  /* the events are from a hole, so later ones may have been applied */

	bool replaying; /* what is_replay() returns */

	/* The events in hand.  Unless there is exactly one, an error cannot be put down to any. */
	const Event *current;
	int ncurrent;

	/* Whose dead letter a fault is: the projection, or the stage of it that is at work. */
	const Projection *stage;

	/* Gets the number of the first, if set.  It may be in shared memory, to outlast a crash. */
	volatile int64 *seq_id;
};

static inline void
applier_set_current(Applier *applier, const Event *events, int count)
{
	applier->current = events;
	applier->ncurrent = count;
	if (count > 0 && applier->seq_id != NULL)
		*applier->seq_id = event_seq_id(events);
}

#endif
