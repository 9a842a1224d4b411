/*
 * retry.h
 *		Applying dead letters after all, or giving them up.
 */
#ifndef PD_RETRY_H
#define PD_RETRY_H

#include "control/choice.h"
#include "store/letter.h"

typedef struct Retry
{
	Letter *letter;
	const char *outcome; /* applied, failed, refused or missing */
	const char *message;
	List *rows; /* a fold's, to see whether later events have changed them */
} Retry;

extern List *retry_letters(const Choice *choice, const pg_uuid_t *id, bool out_of_order);
extern int64 retry_discard(Choice *choice, const pg_uuid_t *id, const char *stream);

#endif
