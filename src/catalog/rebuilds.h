/*
 * rebuilds.h
 *		The table of rebuilds that run beside their shards.
 */
#ifndef PD_REBUILDS_H
#define PD_REBUILDS_H

#include "catalog/projection.h"

typedef enum RebuildState
{
	REBUILD_RUNNING,
	REBUILD_FAILED,
	REBUILD_CANCELLED
} RebuildState;

/*
 * An online rebuild, or a fill: the backlog of a shard that has no rows yet.  One
 * that has succeeded is deleted.
 */
typedef struct Rebuild
{
	int64 id; /* of its slices; a new one makes it start again */
	const char *store;
	const char *identity;
	const char *tenant; /* NULL for all */
	int64 fill_upto;	/* 0 unless it is a fill */
	bool force;
	RebuildState state;
	TimestampTz started_at;
	const char *sqlstate;
	const char *message;
	double progress;
} Rebuild;

extern void rebuilds_add(const Projection *projection, const char *tenant, int64 fill_upto,
						 bool force);
extern List *rebuilds_list(const Projection *projection);
extern List *rebuilds_list_running(void);
extern Rebuild *rebuilds_find(int64 id);
extern bool rebuilds_lock(int64 id);
extern bool rebuilds_covers(const Rebuild *rebuild, const char *tenant);
extern void rebuilds_restart(const Projection *projection, const char *tenant);
extern void rebuilds_end(int64 id, RebuildState state, const char *sqlstate, const char *message);
extern int rebuilds_count_exit(int64 id);
extern void rebuilds_delete(int64 id);
extern void rebuilds_forget(const Projection *projection, const char *tenant);

#endif
