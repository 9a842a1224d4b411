/*
 * parked.h
 *		The events that a shard has passed but not applied, under on_error => 'park'.
 */
#ifndef PD_PARKED_H
#define PD_PARKED_H

#include "catalog/shard.h"

/* A dead letter's event, or one that waits behind it. */
typedef struct Parked
{
	int64 seq_id;
	int64 behind;		/* the letter's event, which may be this one */
	const char *tenant; /* only where a shard serves several */
	bool replay;		/* what is_replay() is to return for it */
	bool late;			/* later events had been applied when it came */

	/* The hashes of its keys.  One that waits has them only if it is the first to hold any. */
	uint64 *keys;
	int nkeys;
} Parked;

extern bool parked_any(const Projection *projection, const Lane *lane);
extern List *parked_read_holders(const Shard *shard);
extern List *parked_read_ranges(const Shard *shard);
extern List *parked_read_unusual(const Shard *shard);
extern List *parked_read_archived(const Shard *shard, List *tenants);
extern List *parked_read_letters(const Shard *shard);
extern int64 parked_count_keys(const Shard *shard);
extern int64 parked_count_waiting(const Projection *projection, const Lane *lane);
extern int64 parked_count_behind(const Projection *projection, const Lane *lane, int64 seq_id);

extern void parked_add(const Shard *shard, List *events);
extern List *parked_take_waiting(const Shard *shard, List *letters, bool all_later);
extern void parked_forget(const Shard *shard, List *ranges);
extern void parked_forget_tenants(const Shard *shard, List *tenants);

#endif
