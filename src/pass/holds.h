/*
 * holds.h
 *		The keys that failed events hold against later ones.
 */
#ifndef PD_HOLDS_H
#define PD_HOLDS_H

#include "storage/itemptr.h"

#include "applier/applier.h"

#define MAX_PARKED_KEYS 10000

/* What one event concerns. */
typedef struct EventKeys
{
	int64 seq_id;
	const char *tenant; /* only where a shard serves several */
	uint64 *keys;		/* its rows, and then its stream */
	int count;
	int rows; /* how many are rows; -1 if it has none of its own, or they could not all be computed */
} EventKeys;

/* An event that has not been applied, and holds its keys. */
typedef struct Parked
{
	int64 seq_id;
	int64 behind; /* the dead letter's event, which may be this one */
	const char *tenant;
	int new_keys; /* how many it was the first to hold */
	bool late;	  /* it has landed in a hole, so later events of its keys may have been applied */
	ItemPointerData place; /* of its row, if it has been read from there */
} Parked;

typedef struct Hold
{
	uint64 key;
	int64 seq_id; /* the first event that holds it */
	int64 behind;
	char status; /* for the hash table */
} Hold;

typedef struct Holds Holds;

extern EventKeys *holds_list_keys(Applier *applier, const Event *events, int count);
extern int holds_count_own_keys(const EventKeys *event, bool failed);

extern Holds *holds_create(const Holds *earlier);
extern int64 holds_count(const Holds *holds);
extern int64 holds_find(const Holds *holds, const EventKeys *event);
extern Parked *holds_add(Holds *holds, const EventKeys *event, int64 behind);
extern List *holds_export(const Holds *holds);
extern Holds *holds_import(List *exported);

#endif
