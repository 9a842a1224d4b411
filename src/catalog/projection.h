/*
 * projection.h
 *		A projection's definition.
 */
#ifndef PD_PROJECTION_H
#define PD_PROJECTION_H

#include "datatype/timestamp.h"

#include "store/store.h"

typedef enum ProjectionKind
{
	KIND_SUBSCRIPTION,
	KIND_PROJECTION,
	KIND_TABLE,
	KIND_DOCUMENT,
	KIND_QUERY,
	KIND_CONSUMER,
	KIND_COMPOSITE
} ProjectionKind;

typedef enum OnError
{
	ON_ERROR_DEAD_LETTER,
	ON_ERROR_PAUSE,
	ON_ERROR_PARK
} OnError;

typedef enum StartFrom
{
	START_BEGINNING,
	START_PRESENT,
	START_INLINE_TO_ASYNC,
	START_EXISTING,
	START_EXISTING_OR_BEGINNING
} StartFrom;

extern const char *const projection_kind_words[];
extern const char *const projection_on_error_words[];
extern const char *const projection_start_words[];

#define NO_START_SEQUENCE (-1)
#define NO_START_TIME DT_NOEND

/* Objects are named in qualified, quoted text, and looked up for each batch. */
typedef struct Projection
{
	Store *store;
	const char *name;
	int version;
	const char *identity; /* Name[:V2]:All */
	uint64 id;
	uint64 generation; /* as its store's; 0 until it is stored */

	ProjectionKind kind;
	const char *handler; /* or evolve function, with its argument types */
	List *tables;		 /* those that it owns; a fold has one */
	const char *rules;
	const char *key;
	int partitions; /* of a consumer; otherwise 0 */
	const char *shape;
	const char *columns;
	const char *dotnet_type;
	const char *tenant_key;
	const char *members_text; /* the option "members" */
	const char *id_member;
	const char *version_member; /* empty: the document has none */
	List *delete_on;
	const char *query;	/* its tables are then the target and the state table */
	List *read_columns; /* those of the events table that the query uses */
	const char *secret; /* see query/seal.c */

	List *event_types;
	const char *stream_type;
	bool include_archived;
	int batch_size; /* 0: adaptive */
	int64 timeout;	/* 0: none */
	List *after;	/* identities */
	List *stages;	/* of a composite: its members' identities, in order */
	OnError on_error;
	StartFrom start_from;
	int64 start_sequence;
	TimestampTz start_time;

	Oid owner;
	List *settings;
	TimestampTz not_before; /* a start time that lay in the future */
	bool adopted;			/* it took over existing positions */
	bool stopped;			/* inherited by shards with STOP_INHERIT */
	bool old_defaults;		/* from an earlier release's dump, until resume_after_restore() */

	List *former_columns; /* of its target, which earlier rules have set */

	/* A composite has shards, and its members have none. */
	List *members;
	struct Projection *composite;
} Projection;

extern uint64 projection_make_id(const Store *store, const char *identity);
extern void projection_set_identity(Projection *projection);
extern void projection_add_member(Projection *composite, Projection *member);
extern List *projection_parts(const Projection *projection);
extern bool projection_runs_after(const Projection *later, const Projection *earlier);

/* The projection whose shards advance this one: its composite, or else itself. */
static inline Projection *
projection_runner(Projection *projection)
{
	return projection->composite != NULL ? projection->composite : projection;
}

static inline bool
projection_is_fold(const Projection *projection)
{
	return projection->kind == KIND_TABLE || projection->kind == KIND_DOCUMENT;
}

#endif
