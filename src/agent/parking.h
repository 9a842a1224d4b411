/*
 * parking.h
 *		Keeps the events of a held key from the applier.
 */
#ifndef PD_PARKING_H
#define PD_PARKING_H

#include "applier/applier.h"
#include "catalog/shard.h"

#define MAX_PARKED_KEYS 10000

typedef enum Fate
{
	FATE_UNSEEN, /* its event is gone, or no longer taken */
	FATE_APPLIED,
	FATE_HELD,
	FATE_FAILED
} Fate;

/* An event that was parked, and goes to the applier again. */
typedef struct Released
{
	int64 seq_id;
	Letter *letter;		 /* NULL for one that has only waited, until it fails */
	const char *refusal; /* if set, it fails with this instead of being applied */
	bool replay;
	bool late;
	Fate fate;
} Released;

typedef struct Parking Parking;

extern Parking *parking_open(const Shard *shard, Applier *applier, List *released);
extern uint32 parking_fields(const Parking *parking);
extern SeqRange parking_next_released(const Parking *parking, int64 after);
extern int parking_sift(Parking *parking, Event **events, int count);
extern bool parking_settle(Parking *parking, Letter *letter);

#endif
