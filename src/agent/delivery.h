/*
 * delivery.h
 *		The passes over a consumer's events: for a reader, and for the shard that follows its readers.
 */
#ifndef PD_DELIVERY_H
#define PD_DELIVERY_H

#include "agent/apply.h"
#include "catalog/receipts.h"

/* The next events of one partition.  Lists of numbers are sets of SeqRanges. */
typedef struct Portion
{
	List *rows;		 /* HeapTuples of the type "event" */
	List *numbers;	 /* of those events */
	List *covered;	 /* at which the partition has no event left, once all those are acknowledged */
	bool is_partial; /* it ends before the plan does */
	int64 fault;	 /* the event after them, if that has failed before it could be handed out */
	ErrorData *error;
	int64 held_keys; /* by the shard's letters */
} Portion;

/* Which partitions of a plan have events, as far as that is known yet. */
typedef struct Outlook
{
	const BatchPlan *plan;
	const Receipts *receipts;
	bool *has_events;
	bool complete;
} Outlook;

/* For a reader.  These write nothing, and the receipts must have been read before the shard. */
extern Outlook delivery_begin_outlook(const BatchPlan *plan, const Receipts *receipts);
extern bool delivery_has_events(Outlook *outlook, int partition);
extern Portion delivery_collect(const BatchPlan *plan, const Receipts *receipts, int partition,
								int max_events);
extern bool delivery_cut_to_snapshot(Portion *portion, const Shard *shard, int partition,
									 Snapshot snapshot);

/* For whoever has claimed the shard. */
extern Applied delivery_follow(BatchPlan *plan, const BatchOptions *options);
extern void delivery_merge_receipts(Shard *shard);
extern void delivery_prepare_for_change(Projection *projection);

/* For the guard. */
extern List *delivery_list_moved(const Shard *shard, List *numbers, Snapshot before);

#endif
