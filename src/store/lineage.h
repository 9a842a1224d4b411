/*
 * lineage.h
 *		The id of an event that a handler appends, which tells how it came about.
 */
#ifndef PD_LINEAGE_H
#define PD_LINEAGE_H

#include "utils/uuid.h"

#include "store/event.h"

/* A chain of appends this long is taken to have no end. */
#define LINEAGE_SUSPICIOUS_DEPTH 20

extern pg_uuid_t lineage_new_id(uint64 projection_id, const Event *causes, int count);
extern int lineage_depth(const Event *event);
extern bool lineage_is_by(const Event *event, uint64 projection_id);

#endif
