/*
 * mark_row.h
 *		How far Marten's HighWaterMark row may follow a mark.
 */
#ifndef PD_MARK_ROW_H
#define PD_MARK_ROW_H

#include "store/mark.h"

extern int64 mark_row_follow(const Lane *lane, const LaneState *state, const Mark *mark,
							 TimestampTz read_at, bool reset, TimestampTz *retry_at);

#endif
