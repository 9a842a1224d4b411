/*
 * parking.h
 *		The events that a shard has parked: dead letters that hold keys, and those that wait behind them.
 */
#ifndef PD_PARKING_H
#define PD_PARKING_H

#include "utils/hsearch.h"

#include "catalog/shard.h"
#include "pass/holds.h"

/* Parked events are read so many at a time. */
#define PARKED_PORTION 65536

typedef enum ParkedKind
{
	PARKED_ALL,
	PARKED_LETTERS,
	PARKED_LATE
} ParkedKind;

typedef struct ParkedTally
{
	int64 keys;
	int64 waiting; /* events, without the letters' own */
} ParkedTally;

extern bool parking_has_any(const Projection *projection, Lane *lane);
extern ParkedTally parking_tally(const Projection *projection, Lane *lane);
extern HTAB *parking_count_behind_letters(const Store *store);
extern int64 parking_get_count(HTAB *counts, const Projection *runner, const Lane *lane,
							   int64 seq_id);
extern List *parking_read(const Shard *shard, int64 after, int most);
extern List *parking_list_numbers(List *parked);
extern List *parking_read_numbers(const Shard *shard, ParkedKind kind);
extern Holds *parking_get_holds(const Shard *shard, Applier *applier);

/* The caller has claimed the shard. */
extern void parking_add(const Shard *shard, List *parked);
extern void parking_put(const Shard *shard, const Parked *parked);
extern void parking_change(const Parked *stored, const Parked *now);
extern void parking_forget(const Shard *shard, List *numbers, List *tenants);

#endif
