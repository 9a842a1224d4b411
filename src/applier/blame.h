/*
 * blame.h
 *		Whose fault an error is, and when to try again.
 */
#ifndef PD_BLAME_H
#define PD_BLAME_H

#include "base/attempt.h"
#include "store/ledger.h"

/* As an error's constraint name: another writer has moved the position. */
#define POSITION_CONFLICT "projection_daemon position"

extern FailureKind blame_classify(const ErrorData *error);
extern bool blame_is_table(const ErrorData *error);
extern bool blame_attempt(AttemptFunction function, void *arg);
extern void blame_look(AttemptFunction function, void *arg);
extern Failure blame_describe(const ErrorData *error, FailureKind kind, int64 seq_id);
extern void blame_name_event(Failure *failure, const Lane *lane);
extern Failure blame_batch(const ErrorData *error, int64 seq_id);
extern Failure blame_exit(int64 seq_id);
extern int64 blame_backoff(FailureKind kind, int attempts);

#endif
