/*
 * buckets.h
 *		A fold's keys, split by their hashes so that several processes can each compute some rows.
 */
#ifndef PD_BUCKETS_H
#define PD_BUCKETS_H

#include "base/spool.h"
#include "fold/step.h"

extern bool buckets_are_possible(const Applier *applier);
extern uint64 buckets_fingerprint(const Fold *fold);
extern void buckets_of_events(Fold *fold, Event *events, int count);
extern void buckets_export_rows(const Fold *fold, Spool *spool);
extern void buckets_import_rows(Fold *fold, const SpoolFile *file, SharedFileSet *files);

#endif
