/*
 * replicated.h
 *		Guards the rows that logical replication deletes or updates on a subscriber.
 */
#ifndef PD_REPLICATED_H
#define PD_REPLICATED_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

/*
 * Call it from a BEFORE trigger, with the old row.  The row is judged as the
 * transaction commits, so one that has only moved to another partition counts for nothing.
 */
extern void replicated_note_row(Relation leaf, TupleTableSlot *row);
extern void replicated_install_hook(void);

#endif
