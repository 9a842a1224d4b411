/*
 * verdict.h
 *		What it means to each shard of a lane that events go, change or come late.
 */
#ifndef PD_VERDICT_H
#define PD_VERDICT_H

#include "utils/snapshot.h"

#include "catalog/incidents.h"
#include "history/terms.h"

/* A row, as far as the guard looks at it.  A text is NULL where it is not known. */
typedef struct Sighting
{
	int64 seq_id;
	bool is_event;
	bool archived;
	bool is_own; /* this transaction has written this version */
	const char *type;
	const char *tenant;
	const char *stream;
	bool has_time;
	TimestampTz time;
} Sighting;

/* A digest is a sum over events.  Its low half counts them. */
#define DIGEST_OF(hash) (((uint64) (hash) << 32) + 1)
#define DIGEST_COUNT(digest) ((uint32) (digest))

/* The record of a partition's having been detached, and the digest of what that has now within its span. */
typedef struct Absence
{
	Incident *incident;
	uint64 digest;
} Absence;

/* What a projection, or a member of a composite, has at stake. */
typedef struct Stake
{
	const Projection *projection;
	Terms terms;
	Shard *shard;
	List *unread;	  /* SeqRanges that the shard has yet to apply */
	List *applied;	  /* and those that it has */
	List *covered;	  /* those that any partition of a consumer has passed */
	bool is_asked;	  /* whether the shard may read on before this transaction ends */
	bool may_read_on; /* the answer */

	/* What the statement does to it. */
	List *awaited;	/* SeqRanges that go, and that it has yet to apply */
	List *absences; /* of the partition in hand */
	List *rekeyed;	/* SeqRanges that change their partition too early */
	EventSpan removed;
	EventSpan changed;
	EventSpan missed;
	EventSpan arrived;
	EventSpan touched; /* changed too, if it reads any of the touched fields */
	uint32 touched_fields;

	/* Of the events that a rewrite or a detached partition concerns. */
	uint32 ignored_fields;
	uint64 digest;
	uint64 other_digest; /* a rewrite's from before; a partition's up to the row in hand */
} Stake;

typedef struct Verdict
{
	Lane *lane;
	List *stakes;
	MemoryContext context;
	bool is_eventful;	/* a row has gone or changed, whether or not that matters to any stake */
	Oid detached;		/* the partition that takes the removed events with it, if any */
	List *gone_tenants; /* the ids of those that lose all their events */
} Verdict;

/* For verdict_enforce(). */
#define VERDICT_RETENTION 0x01	   /* no projection's terms refuse it */
#define VERDICT_TENANT_GOES 0x02   /* unread events may go too */
#define VERDICT_CANNOT_REFUSE 0x04 /* a shard that loses unread events stops instead */

extern Verdict *verdict_begin(Lane *lane);
extern void verdict_hold_off_rebuilds(const Store *store);
extern bool verdict_try_to_hold_off_rebuilds(const Store *store);
extern List *verdict_list_unread(const Shard *shard);

/* Events come in the order of their numbers. */
extern void verdict_add_removed(Verdict *verdict, const Sighting *event);
extern void verdict_add_changed(Stake *stake, const Sighting *before, const Sighting *after,
								uint32 fields);
extern void verdict_add_rekeyed(Verdict *verdict, List *numbers, Snapshot before);
extern void verdict_add_arrived(Stake *stake, const Sighting *event, bool leaves_hole);
extern void verdict_add_straggler(Verdict *verdict, const Sighting *event);
extern void verdict_add_to_digest(Stake *stake, int64 seq_id, uint32 hash);
extern void verdict_recall_absences(Verdict *verdict, Oid partition);
extern void verdict_end_absences(Verdict *verdict);
extern bool verdict_takes(const Stake *stake, const Sighting *event);

extern void verdict_wait(Verdict *verdict, bool only_deletes);
extern void verdict_enforce(Verdict *verdict, int flags);

#endif
