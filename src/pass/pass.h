/*
 * pass.h
 *		The one loop that reads events and hands them to an applier.
 */
#ifndef PD_PASS_H
#define PD_PASS_H

#include "pass/holds.h"

/* An event that has failed by itself. */
typedef struct Fault
{
	int64 seq_id;
	ErrorData *error;
	FailureKind kind; /* FAILURE_EVENT, or FAILURE_SETUP where no letter would do it justice */
	const Projection *projection; /* for a composite, the member that has failed */
	const Parked *parked;		  /* its hold, if the pass has holds */
} Fault;

typedef struct Pass Pass;

/* Gets the keys of an event, which last as long as the call. */
typedef void (*KeysVisitor)(const EventKeys *event, void *arg);

/* pass_make() gives the defaults.  All that is not named there may be left zero. */
struct Pass
{
	Applier *applier;  /* open, with the caller as its owner */
	Snapshot snapshot; /* unset: the latest, for each attempt */
	int64 timeout;	   /* for each attempt */
	int batch_size;
	int chunk;		 /* events for the next call of the applier */
	int chunk_scale; /* how many appliers share each chunk's time */

	/* The events: those with position < seq_id <= upto that the applier's selection takes. */
	int64 position;
	int64 upto;
	List *only;		/* SeqRanges that they must lie in; NIL for any */
	List *excluded; /* SeqRanges that they must not lie in */
	List *tenants;	/* NIL for all */
	bool retrying; /* they have been read before, and count even if they have been archived since */

	/* Set gap_step to the sequence's increment to collect the SeqRanges without rows above gaps_after. */
	int64 gap_step;
	int64 gaps_after;
	List *gaps;

	/*
	 * A pass that is one batch ends when it has used the time, memory or number of
	 * events that a transaction may.  Any other only begins a new attempt then.
	 */
	bool is_batch;
	bool (*should_stop)(Pass *pass, int64 elapsed);

	/*
	 * If set, the pass may begin with a parallel attempt, after which it stops.  That cannot end
	 * halfway, and is undone if this says for some time that others are waiting for the caller.
	 */
	bool (*is_in_the_way)(Pass *pass);
	int64 parallel_duration; /* to aim at; 0 for any */

	/*
	 * Deals with an event that has failed, and says whether to go on past it.  Unset,
	 * the first error is raised, and the pass needs no subtransaction.
	 */
	bool (*on_fault)(Pass *pass, const Fault *fault);

	/* Is asked first about each event, maybe more than once.  One that it refuses neither waits nor fails. */
	bool (*takes)(Pass *pass, const EventKeys *event);

	/* With holds, an event that fails or waits keeps the later ones of its keys from the applier. */
	Holds *holds;
	bool limits_keys; /* to MAX_PARKED_KEYS */

	/* Is asked about each event that nothing holds: the letter that it has to wait for, or 0. */
	int64 (*find_obstacle)(Pass *pass, const EventKeys *event);

	/* Gets the Parked events that wait, within an attempt that may yet be rolled back and repeated. */
	void (*on_parked)(Pass *pass, List *parked);
	void *arg;

	/* Results, which add up over several runs. */
	int64 applied;
	int64 faults;
	bool stopped;	/* a further run does nothing */
	bool spoiled;	/* it has stopped with only some rows in a storage whose writes are final */
	bool narrowing; /* it is looking for the event behind an error */

	/* Private. */
	KeysVisitor on_keys;
	TimestampTz started; /* with the next three: what it has used of a transaction's share */
	Size bytes;
	int64 events;
	int subtransactions;
	int64 attempt_limit; /* events for the next attempt */
	int64 since_fault;	 /* events that have passed since the last bad one */
	int64 suspects;		 /* one of the next so many events has failed */
};

extern Pass pass_make(Applier *applier);
extern void pass_run(Pass *pass);
extern void pass_run_over(Pass *pass, List *numbers);
extern void pass_list_keys(Pass *pass, KeysVisitor visit, void *arg);
extern void pass_restore_holds(Applier *applier, Holds *holds, List *parked);
extern bool pass_may_go_past(const Pass *pass, const Fault *fault, bool rebuilding);

#endif
