/*
 * known.h
 *		The events that a replica has admitted, by the publisher's numbers.
 */
#ifndef PD_KNOWN_H
#define PD_KNOWN_H

#include "store/lane.h"

/* What tells one event from another, whatever its local number is. */
typedef struct Fingerprint
{
	const char *counter; /* the tenant whose sequence has drawn the number, or "" */
	int64 published;	 /* above 0 */
	bool is_event;		 /* the store's filter takes the row; otherwise the hashes are 0 */
	uint32 tenant_hash;
	uint32 content_hash;
} Fingerprint;

typedef enum Recognition
{
	KNOWN_NOT,		/* no event has had this number */
	KNOWN_SAME,		/* this event has */
	KNOWN_OTHER,	/* one with other contents has */
	KNOWN_FORGOTTEN /* the number is too old to tell */
} Recognition;

/* Changes are held back until known_close().  The caller holds the lane's mark lock. */
typedef struct Known Known;

extern Known *known_open(const Lane *lane);
extern Recognition known_find(Known *known, const Fingerprint *event, int64 *seq_id);
extern void known_add(Known *known, const Fingerprint *event, int64 seq_id);
extern void known_close(Known *known);

extern bool known_has_any(const Lane *lane);
extern int64 known_find_event(const Lane *lane, int64 published, const char *tenant);
extern int64 known_highest_above(const Store *store, int64 published);
extern bool known_are_all_here(const Lane *lane, int64 first, int64 last);
extern void known_forget(const Store *store, const char *tenant);

#endif
