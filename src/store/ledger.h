/*
 * ledger.h
 *		The interface to where a store keeps its positions and dead letters.
 *
 * Others may read and write a ledger too, as another daemon does.  Of the
 * extension's code, only the tracker writes positions and marks there.
 */
#ifndef PD_LEDGER_H
#define PD_LEDGER_H

#include "store/letter.h"
#include "store/mark.h"

#define STATUS_RUNNING "Running"
#define STATUS_PAUSED "Paused"
#define STATUS_STOPPED "Stopped"

/* What read_position() gives for a shard without an entry. */
#define NO_ENTRY (-1)

typedef enum FailureKind
{
	FAILURE_NONE,
	FAILURE_EVENT,	   /* the event's own fault */
	FAILURE_TRANSIENT, /* likely to pass by itself */
	FAILURE_SETUP,	   /* needs someone to mend a table, function or grant */
	FAILURE_CONFLICT,  /* someone else moved the position */
	FAILURE_EXIT	   /* the worker ended in the middle of a batch */
} FailureKind;

typedef struct Failure
{
	FailureKind kind;
	const char *sqlstate;
	const char *message;
	const char *context;
	int64 seq_id; /* 0 if no event is to blame */
	const char *event_type;
	const char *tenant;
	const char *member; /* the identity of the projection that has failed, in a composite */
} Failure;

/* How an agent is doing.  Zero and NULL stand for unknown. */
typedef struct Telemetry
{
	const char *status;
	int node;
	TimestampTz heartbeat;
	Failure failure; /* written, but not read back */
	bool foreign;	 /* only read: another daemon's agent has written it, and has not stopped */
	bool lazy;		 /* we have set this position without writing our own row */
} Telemetry;

typedef enum LedgerWrite
{
	LEDGER_SWAP,	 /* set the position if it is still the expected one, which may be NO_ENTRY */
	LEDGER_SET,		 /* set it regardless; 0 deletes the entry */
	LEDGER_DESCRIBE, /* write only the telemetry of an entry that exists */
	LEDGER_DESCRIBE_NOWAIT
} LedgerWrite;

/* The outcome of a refresh of a lane's mark. */
typedef struct MarkNews
{
	const Mark *mark;
	const LaneState *state; /* NULL for a tenant that is gone */
	TimestampTz read_at;	/* just before the state was read */
	bool changed;
	bool reset;
	List *identities; /* of the store's projections */
} MarkNews;

typedef struct LedgerRoutine
{
	/* Raises an error for a projection's name that the ledger keeps for itself. */
	void (*check_name)(const char *name);

	/* Leaves the status, node and heartbeat alone unless the store has_telemetry. */
	int64 (*read_position)(const Store *store, const char *shard, Telemetry *telemetry);

	/* False if a swap has found another position. */
	bool (*write_position)(const Store *store, const char *shard, LedgerWrite how, int64 expected,
						   int64 position, const Telemetry *telemetry);

	/* The shards that have an entry, whoever runs them. */
	List *(*list_shards)(const Store *store);

	/* A position below which the projection never starts, or 0. */
	int64 (*read_floor)(const Store *store, const char *projection, const char *tenant);

	/* Does another daemon claim the projection with this identity? */
	bool (*is_claimed)(const Store *store, const char *identity);

	/* Shows a mark to the ledger's other readers.  Returns when to call again, or 0. */
	TimestampTz (*write_mark)(const Lane *lane, const MarkNews *news, const Telemetry *telemetry);

	/* For shards and for lanes' marks.  It passes over locked entries, and then returns false. */
	bool (*write_heartbeat)(const Store *store, List *shards, List *tenants,
							const Telemetry *telemetry);

	/* A letter in the form in which it is stored, as jsonb. */
	Value (*encode_letter)(const Store *store, const Letter *letter);

	/* One with the same id is replaced, or left alone. */
	void (*write_letter)(const Store *store, const pg_uuid_t *id, Value encoded, bool replace);

	/* Goes over the letters under a projection's name, in any case, or given NULL over all; by seq_id. */
	void (*visit_letters)(const Store *store, const char *projection, LetterVisitor visit,
						  void *arg);

	/* Returns how many of them were still there. */
	int64 (*delete_letters)(const Store *store, const LetterRef *letters, int count);
} LedgerRoutine;

static inline void
ledger_write_letter(const Store *store, const Letter *letter, bool replace)
{
	store->ledger->write_letter(store, &letter->id, store->ledger->encode_letter(store, letter),
								replace);
}

#endif
