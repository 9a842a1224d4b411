/*
 * compaction.h
 *		Finding the streams that have lost events, by compacting or otherwise.
 */
#ifndef PD_COMPACTION_H
#define PD_COMPACTION_H

#include "store/source.h"

extern HistoryTotals compaction_count_history(const Store *store, const char *tenant);
extern void compaction_visit_streams(const Store *store, const char *tenant, const char *stream,
									 bool count_lost, StreamVisitor visit, void *arg);
extern bool compaction_is_snapshot(const char *type);

#endif
