/*
 * letter_commands.h
 *		Retrying and discarding the dead letters of some shards.
 */
#ifndef PD_LETTER_COMMANDS_H
#define PD_LETTER_COMMANDS_H

#include "catalog/choice.h"
#include "failures/retry.h"

/* The caller has claimed the shards. */
extern void letter_commands_retry(const Choice *choice, Retry *retry);
extern int64 letter_commands_discard(Choice *choice, const pg_uuid_t *id, const char *stream);

#endif
