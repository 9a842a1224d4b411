/*
 * wait.h
 *		Waiting until shards have applied what is committed.
 */
#ifndef PD_WAIT_H
#define PD_WAIT_H

typedef struct Wait
{
	int64 timeout;
	bool raise; /* an error on timeout */
	bool named; /* otherwise stopped shards are left out */

	/* Private. */
	TimestampTz started;
	TimestampTz blockers_checked_at;
} Wait;

extern bool wait_for_shards(Wait *wait, List *choices, int64 sequence);

#endif
