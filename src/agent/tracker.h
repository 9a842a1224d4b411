/*
 * tracker.h
 *		The one way in which the state of a shard or mark is changed.
 */
#ifndef PD_TRACKER_H
#define PD_TRACKER_H

#include "catalog/shard.h"

typedef enum TransitionKind
{
	ON_START,	  /* a new projection's floor is "position"; also takes replay_until */
	ON_TAKE_OVER, /* from a composite or its members: position, replay_until and stop */
	ON_BATCH,	  /* takes all that follows "position" in a Transition */
	ON_PASS,	  /* the same for a live shard that had nothing to apply */
	ON_MERGE, /* holds the position against another writer, or fails if one has moved it; takes replay_until */
	ON_FAILURE,		/* a batch has been rolled back; the shard comes from shard_read_own() */
	ON_MOVED,		/* a batch has found that another writer, or a reset, has moved the position */
	ON_SWITCH,		/* an operator stops or starts it, as "stop" says */
	ON_RETRY,		/* its backoff is cut short */
	ON_SKIP,		/* the event that it has failed on is passed over, as "letter" */
	ON_LETTERS,		/* dead letters have been retried; takes applied and errors */
	ON_ACKNOWLEDGE, /* a reader's receipt; takes partition, numbers, open and applied */
	ON_MERGE_RECEIPTS,	/* "numbers" replace the partitions' receipts; takes open */
	ON_OFFER,			/* a consumer is to deliver "numbers" again */
	ON_REWIND,			/* to "position" */
	ON_REBUILD,			/* from "position" */
	ON_REBUILD_TENANTS, /* from replay_seq_id */
	ON_HAND_BACK,		/* it is given up, and another daemon may go on from its position */
	ON_REMOVE			/* it is given up, position and all */
} TransitionKind;

typedef struct Transition
{
	TransitionKind kind;
	Stop stop;
	const Letter *letter;

	int64 replay_until;

	int64 position;
	List *replay_tenants;
	int64 replay_seq_id;
	int64 applied;
	int64 errors;
	Failure failure;
	bool recovered; /* an earlier failure is over */
	double rate;
	List *holes_removed;

	List *holes_added;
	bool trim_holes;

	int partition;
	List *numbers;
	List *open; /* the numbers that the shard has yet to pass */
} Transition;

extern void tracker_change_shard(Shard *shard, const Transition *transition);
extern bool tracker_is_outdated(const Shard *shard);
extern void tracker_forget_shards(const Projection *projection, const Lane *lane, bool with_past);

extern void tracker_invalidate_shards(const Lane *lane, int64 valid_until);
extern void tracker_invalidate_shard(const Projection *projection, const Lane *lane);
extern TimestampTz tracker_publish_mark(const Lane *lane, MarkNews *news, bool to_ledger);
extern void tracker_forget_lane(Lane *lane, List *projections);
extern void tracker_forget_store(const Store *store);
extern bool tracker_publish_heartbeat(const Store *store, List *projections, int *rows);

#endif
