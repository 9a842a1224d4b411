/*
 * applier.h
 *		The interface between an agent and the two ways to apply events.
 */
#ifndef PD_APPLIER_H
#define PD_APPLIER_H

#include "catalog/projection.h"
#include "store/reader.h"

typedef struct Applier Applier;

/*
 * A run is begin, apply for each chunk, and finish, all in one memory context
 * that outlives it.  After an error, the next run starts afresh.
 */
struct Applier
{
	void (*begin)(Applier *self);
	void (*apply)(Applier *self, Event *events, int count);
	void (*finish)(Applier *self);
	void (*close)(Applier *self);

	/* The tag for an event type that the projection's options let through. */
	const void *(*classify)(const Applier *self, const char *type, size_t length, bool listed);

	/* Did the error come from another writer, whatever its SQLSTATE suggests? */
	bool (*is_race)(const Applier *self, const ErrorData *error);

	/* Would every event meet it, likewise?  May be unset. */
	bool (*is_setup_fault)(const Applier *self, const ErrorData *error);

	Projection *projection;
	Lane *lane;
	EventFilter filter;
	int first_chunk;  /* events to start a batch with */
	bool buffers;	  /* keeps rows until the run ends, and bounds that memory itself */
	bool shared_keys; /* other tenants' shards can meet this one on a row */
	bool replaying;	  /* what is_replay() returns */

	/* The event being applied, or NULL if an error cannot be put down to one. */
	const Event *current;

	/* The events that a handler of arrays has in hand. */
	const Event *array;
	int array_length;
};

typedef void (*ApplierWork)(Applier *applier, void *arg);

/* Gets the number of each event before it is applied.  A worker points it at shared memory. */
extern volatile int64 *applier_last_seq_id;

extern void applier_run(Projection *projection, Lane *lane, ApplierWork work, void *arg);
extern const Applier *applier_active(void);
extern void applier_check_inactive(void);

static inline void
applier_set_current(Applier *applier, const Event *event)
{
	applier->current = event;
	if (event != NULL)
		*applier_last_seq_id = event_seq_id(event);
}

#endif
