/*
 * retry.h
 *		Sends dead letters, and the events that are parked behind them, through a pass again.
 */
#ifndef PD_RETRY_H
#define PD_RETRY_H

#include "applier/applier.h"
#include "failures/dead_letters.h"

#define RETRY_GONE "the event is gone, or the projection no longer takes it"

/* What has become of one letter. */
typedef struct RetryOutcome
{
	const pg_uuid_t *id;
	int64 seq_id;
	const char *word; /* applied, failed, refused or missing */
	const char *message;
} RetryOutcome;

typedef struct Retry
{
	/* The letters to apply.  With none, only the events behind letters that are gone are released. */
	bool any;
	const char *tenant;	 /* NULL for all */
	const pg_uuid_t *id; /* likewise */
	bool out_of_order;

	/* Gets the outcome of each of those letters, and of each new one. */
	void (*report)(const RetryOutcome *outcome, void *arg);
	void *arg;

	/* Of the shard in hand. */
	const Shard *shard;
	Letters letters;
	List *unparked; /* SeqRanges of the letters to apply that hold no keys */
	bool releases;	/* the parked events have to go through the pass */
	int64 applied;
	int64 errors;
} Retry;

extern List *retry_list_chosen(const Retry *retry, Letters letters);

/* The caller has claimed the shard. */
extern bool retry_prepare(Retry *retry, const Shard *shard, Letters letters);
extern void retry_run(Retry *retry, Applier *applier);

/* After retry_prepare(): are there events for retry_run()? */
static inline bool
retry_has_events(const Retry *retry)
{
	return retry->unparked != NIL || retry->releases;
}

#endif
