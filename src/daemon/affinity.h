/*
 * affinity.h
 *		Which workers may take the tasks whose code keeps session state.
 */
#ifndef PD_AFFINITY_H
#define PD_AFFINITY_H

#include "daemon/shared.h"

/* These need the lock. */
extern void affinity_remember(const TaskKey *key, Oid role);
extern Oid affinity_recall(const TaskKey *key);

/* Can a task or a worker with one of these roles go together with one that has the other? */
static inline bool
affinity_allows(Oid role, Oid other)
{
	return !OidIsValid(role) || !OidIsValid(other) || role == other;
}

#endif
