/*
 * order.h
 *		Finds out whether events that are to be retried have been overtaken.
 */
#ifndef PD_ORDER_H
#define PD_ORDER_H

#include "catalog/shard.h"

typedef struct Retry
{
	int64 seq_id;
	Letter *letter; /* NULL for an event that has waited behind one */
	bool parked;
	bool replay; /* as in its Parked */
	bool late;
	const char *outcome; /* applied, failed, refused or missing */
	const char *message;
	List *rows; /* a fold's, to see whether later events have changed them */
} Retry;

extern void order_survey(const Shard *shard, List *retries, List *unapplied);

#endif
