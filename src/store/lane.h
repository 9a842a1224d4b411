/*
 * lane.h
 *		The events that one mark covers: a tenant's where the store is
 *		partitioned, and otherwise all of them.
 */
#ifndef PD_LANE_H
#define PD_LANE_H

#include "store/sequence.h"
#include "store/store.h"

typedef struct Lane
{
	Store *store;
	const char *tenant; /* NULL unless the store is partitioned */
	uint64 id;
	const char *problem; /* a tenant that is only partly there */
	Oid relid;			 /* the table that its appends lock: the tenant's, or the store's */
	Oid sequence;
	bool shares_sequence;
} Lane;

/* What a mark is checked against. */
typedef struct LaneState
{
	SequenceState sequence;
	int64 table_file; /* changes when a leaf is added, truncated or rewritten */
	List *leaves;	  /* the tables that hold its rows, locked */
} LaneState;

extern uint64 lane_id(const Store *store, const char *key);
extern List *lane_list(Store *store);
extern Lane *lane_find(Store *store, const char *tenant);
extern Lane *lane_find_id(Store *store, uint64 id);
extern List *lane_list_on(Store *store, Oid relid);
extern uint64 lane_generation(Store *store);
extern void lane_forget(Store *store);
extern void lane_recheck(Store *store, bool at_once);
extern void lane_check_usable(const Lane *lane);
extern LaneState lane_lock(Lane *lane);
extern List *lane_lock_leaves(const Lane *lane);
extern void lane_unlock(List *leaves);
/* The tenant as a key of the extension's tables. */
static inline const char *
lane_key(const Lane *lane)
{
	return lane->tenant != NULL ? lane->tenant : "";
}

#endif
