/*
 * lease.h
 *		What this transaction has received, and for how long it may keep that.
 */
#ifndef PD_LEASE_H
#define PD_LEASE_H

#include "daemon/shared.h"

/* The outcome of one receive().  Lists are sets of SeqRanges. */
typedef struct Lease
{
	TaskKey shard; /* its lane is 0 if nothing has been claimed */
	int partition;
	List *received;
	List *covered;	 /* as in Portion */
	bool is_partial; /* likewise */
	List *open;		 /* the numbers that the shard had yet to pass */
	int64 held_keys;
	uint64 controls; /* claim_count_controls() at the time */

	int64 acknowledged; /* the last event that has been, or 0 */
	int64 rejected;		/* likewise */

	/* Private. */
	TimestampTz expires_at; /* 0 for never */
	SubTransactionId subtransaction;
	struct Lease *earlier;
} Lease;

extern void lease_begin(const Lease *lease, int64 timeout);
extern const Lease *lease_find(uint64 projection_id);
extern Lease *lease_change(const Lease *lease);
extern bool lease_holds_claim(void);
extern List *lease_list_acknowledged(uint64 projection_id, uint64 lane_id);

#endif
