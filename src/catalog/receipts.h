/*
 * receipts.h
 *		What a consumer's readers have dealt with, beyond its shard's position.
 */
#ifndef PD_RECEIPTS_H
#define PD_RECEIPTS_H

#include "catalog/shard.h"

#define MAX_PARTITIONS 256

/* In place of a partition, for the two rows that belong to none. */
#define RECEIPT_OF_ALL (-1)
#define RECEIPT_OFFERED (-2)

/* A shard's receipts.  Lists are sets of SeqRanges. */
typedef struct Receipts
{
	List **of_partition; /* for each, the numbers at which it has no event left */
	List *of_all;		 /* those at which no partition has, however the events are spread */
	List *offered;		 /* the events that a retry has offered again */
	int64 events;		 /* acknowledged so far */
} Receipts;

extern Receipts receipts_read(const Shard *shard);
extern List *receipts_list_any(const Shard *shard, const Receipts *receipts);
extern List *receipts_list_common(const Shard *shard, const Receipts *receipts);
extern bool receipts_cover(const Receipts *receipts, int partition, int64 seq_id);

/* The caller has claimed the partition, or the shard for a row that belongs to none. */
extern void receipts_add(const Shard *shard, int partition, List *numbers, List *open,
						 int64 events);
extern void receipts_keep(const Lane *lane, const Projection *projection, List *numbers);

#endif
