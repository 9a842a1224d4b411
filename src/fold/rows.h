/*
 * rows.h
 *		The rows of a fold's target that a batch has in memory.
 */
#ifndef PD_ROWS_H
#define PD_ROWS_H

#include "storage/itemptr.h"

#include "rules/program.h"

/* The keys fall into so many buckets, by the first bits of their hashes. */
#define ROW_BUCKETS 32
#define ALL_BUCKETS (-1)

typedef struct Row
{
	Datum *values; /* the key's columns are always set */
	bool *nulls;
	bool stored;		/* the table has it */
	bool present;		/* it exists after the events so far */
	bool dirty;			/* a rule has changed it */
	bool replaced;		/* the stored row was deleted, whatever came after */
	bool started;		/* its format's start function has seen it */
	bool listed;		/* among the current event's rows, while those are collected */
	TransactionId xmin; /* of a stored row that was loaded without a lock */

	/* For a RowStorage. */
	ItemPointerData place; /* of a stored row */
	Jsonb *fault;		   /* the first event that has failed on it */
} Row;

struct RowSet;

/* Keeps a fold's rows somewhere else than in its target. */
typedef struct RowStorage
{
	/* As storage_load() and storage_write(), which empty the lists afterwards. */
	void (*load)(struct RowSet *set);
	void (*write)(struct RowSet *set);

	/* Raises the error that the table would if the row got these values or, given NULL, went.  May be unset. */
	void (*check)(struct RowSet *set, const Row *row, const Datum *values, const bool *nulls);

	bool is_empty; /* so nothing needs to be loaded */
	bool is_final; /* a rollback does not undo its writes, so an attempt writes only as it ends */
	int64 id;	   /* by which another process can load its rows; 0 if none can */
} RowStorage;

/* Chooses rows by their keys.  Events have no others. */
typedef struct KeyFilter
{
	bool (*passes)(const struct KeyFilter *self, const Datum *key);
} KeyFilter;

typedef struct RowSet
{
	const Program *program;
	MemoryContext context; /* of the rows, and reset with them */
	struct rowhash_hash *hash;
	List *rows;			  /* in the order of their first use */
	List *unloaded;		  /* not looked up in the table yet */
	bool skip_loads;	  /* the table is known to be empty, or is to be ignored */
	bool is_unlocked;	  /* others may change the stored rows between their load and their write */
	int bucket;			  /* events have no rows in other buckets than this; or ALL_BUCKETS */
	uint32 event_buckets; /* with a bucket: those of the event in hand */
	void **replaced;	  /* work space of rows_store() */

	RowStorage *storage;	 /* NULL for the target */
	const KeyFilter *filter; /* may be NULL */
} RowSet;

extern RowSet *rows_create(const Program *program, RowStorage *storage, bool skip_loads);
extern uint32 rows_hash(const RowSet *set, const Datum *key);
extern bool rows_have_same_key(const RowSet *set, const Datum *left, const Datum *right);
extern Row *rows_find(RowSet *set, const Datum *key);
extern Row *rows_enter(RowSet *set, const Datum *key);
extern bool rows_would_change(const RowSet *set, const Row *row, const Bitmapset *columns,
							  const Datum *values, const bool *nulls);
extern void rows_store(RowSet *set, Row *row, const Datum *values, const bool *nulls);
extern void rows_respell_key(RowSet *set, Row *row, const Datum *key);
extern void rows_delete(RowSet *set, Row *row);
extern void rows_clear(RowSet *set);

static inline int
rows_bucket(uint32 hash)
{
	return (int) (hash / (PG_UINT32_MAX / ROW_BUCKETS + 1));
}

#endif
