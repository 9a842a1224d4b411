/*
 * failure.h
 *		Whose fault an error is, and when to try again.
 */
#ifndef PD_FAILURE_H
#define PD_FAILURE_H

#include "catalog/shard.h"

extern FailureKind failure_classify(const ErrorData *error);
extern bool failure_is_of_table(const ErrorData *error);
extern Failure failure_from_error(const ErrorData *error, FailureKind kind, int64 seq_id);
extern Failure failure_of_batch(const ErrorData *error, int64 seq_id);
extern Failure failure_of_exit(int64 seq_id);
extern void failure_note(Shard *shard, const Failure *failure);
extern void failure_note_recovery(Shard *shard);
extern TimestampTz failure_record(Projection *projection, Lane *lane, const Failure *failure);

#endif
