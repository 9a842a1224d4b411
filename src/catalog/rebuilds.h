/*
 * rebuilds.h
 *		The table of online rebuilds, and how far each is.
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

/* One that has succeeded is deleted. */
typedef struct Rebuild
{
	int64 id; /* of its scratch rows; a new one makes it start again */
	const char *store;
	const char *identity;
	const char *tenant; /* NULL for all */
	bool force;
	RebuildState state;
	TimestampTz started_at;
	int exits; /* of workers that were at it */
	const char *sqlstate;
	const char *message; /* why it has failed or, while it runs, what it has last had to wait for */
	double done;		 /* from 0 to 1 */
} Rebuild;

/* A step that gets to the live positions takes the rebuild to the next phase. */
typedef enum RebuildPhase
{
	PHASE_FOLDING,
	PHASE_COMPARING, /* the step ends by comparing all rows */
	PHASE_FOLLOWING, /* it makes up for the time that the comparison took */
	PHASE_MERGING
} RebuildPhase;

/* How far a rebuild is in one lane. */
typedef struct Place
{
	const char *tenant; /* the lane's key */
	int64 position;
	List *holes; /* SeqRanges up to the position whose events, if any, it has not had */
} Place;

typedef struct RebuildProgress
{
	int64 rebuild;
	RebuildPhase phase;
	int64 fingerprint; /* of all that its rows rest on besides the events; 0 if it has not begun */
	int64 newest_function; /* the highest OID that the fingerprint covers */
	int64 next_number;	   /* for a scratch row, or a list of keys */
	List *places;		   /* by tenant */
	double done;
} RebuildProgress;

extern void rebuilds_add(const Projection *projection, const char *tenant, bool force);
extern List *rebuilds_list(const Projection *projection);
extern List *rebuilds_list_running(void);
extern Rebuild *rebuilds_find(int64 id, bool lock);
extern bool rebuilds_covers(const Rebuild *rebuild, const char *tenant);
extern void rebuilds_save(const Rebuild *rebuild);
extern void rebuilds_restart(const Projection *projection, const char *tenant);
extern void rebuilds_delete(const Rebuild *rebuild);
extern void rebuilds_forget(const Projection *projection, const char *tenant);

extern RebuildProgress rebuilds_read_progress(int64 id);
extern void rebuilds_write_progress(const RebuildProgress *progress);

extern void rebuilds_sweep(void);

#endif
