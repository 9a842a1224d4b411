/*
 * failure.h
 *		Whose fault an error is, and when to try again.
 */
#ifndef PD_FAILURE_H
#define PD_FAILURE_H

#include "store/ledger.h"

/* As an error's constraint name: another writer has moved the position. */
#define POSITION_CONFLICT "projection_daemon position"

extern FailureKind failure_classify(const ErrorData *error);
extern bool failure_is_of_table(const ErrorData *error);
extern Failure failure_from_error(const ErrorData *error, FailureKind kind, int64 seq_id);
extern Failure failure_of_batch(const ErrorData *error, int64 seq_id);
extern Failure failure_of_exit(int64 seq_id);
extern int64 failure_backoff(FailureKind kind, int attempts);

#endif
