/*
 * retry.h
 *		Applying dead letters after all.
 */
#ifndef PD_RETRY_H
#define PD_RETRY_H

#include "catalog/shard.h"
#include "store/letters.h"

typedef struct Retry
{
	Letter *letter;
	const char *outcome; /* applied, failed, refused or missing */
	const char *message;
	List *rows; /* a fold's, to see whether later events have changed them */
} Retry;

extern List *retry_letters(Shard *shard, List *chosen, List *all, bool out_of_order);

#endif
