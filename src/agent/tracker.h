/*
 * tracker.h
 *		The one place through which every state of a shard or mark is published.
 */
#ifndef PD_TRACKER_H
#define PD_TRACKER_H

#include "catalog/shard.h"
#include "store/mark.h"

typedef enum TrackerChange
{
	TRACK_PROGRESS, /* an agent has started or moved on: compare and swap */
	TRACK_POSITION, /* an operator has set the position; 0 deletes the row */
	TRACK_STATUS,	/* the position stays */
	TRACK_FAILURE,	/* the same, without waiting for Marten's row */
	TRACK_OWN_ROW,	/* Marten's row is out of reach */
	TRACK_MARK,
	TRACK_MARK_RESET,
	TRACK_OWN_MARK, /* Marten's row is out of reach */
	TRACK_HEARTBEAT
} TrackerChange;

extern void tracker_publish_shard(Shard *shard, TrackerChange change, int64 position);
extern void tracker_publish_mark(const Lane *lane, Mark *mark, TrackerChange change);
extern bool tracker_publish_heartbeat(const Store *store, List *projections, int *rows);

extern const char *tracker_status(const Shard *shard);
extern bool tracker_shard_is_outdated(const Shard *shard);
extern bool tracker_mark_is_outdated(const Lane *lane, const Mark *mark);

#endif
