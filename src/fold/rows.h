/*
 * rows.h
 *		The rows of a fold's target that a batch has in memory.
 */
#ifndef PD_ROWS_H
#define PD_ROWS_H

#include "rules/program.h"

typedef struct Row
{
	Datum *values; /* the key's columns are always set */
	bool *nulls;
	bool stored;   /* the table has it */
	bool present;  /* it exists after the events so far */
	bool dirty;	   /* a rule has changed it */
	bool replaced; /* the stored row was deleted, whatever came after */
	bool started;  /* its format's start function has seen it */
	bool listed;   /* among the current event's rows, while those are collected */

	/* For retrying dead letters. */
	int64 last_seq_id; /* of the events that have been applied to it */
	bool held;		   /* an earlier letter has not been applied */
	bool released;	   /* an earlier parked event is yet to be */

	Jsonb *fault; /* for verify(): the first event that has failed on it */
} Row;

typedef struct RowSet
{
	const Program *program;
	MemoryContext context; /* of the rows, and reset with them */
	struct rowhash_hash *hash;
	List *rows;		 /* in the order of their first use */
	List *unloaded;	 /* not looked up in the table yet */
	bool skip_loads; /* the table is known to be empty, or is to be ignored */
	void **replaced; /* work space of rows_store() */

	/* For a slice.  rows_enter() gives NULL for a key that is not wanted. */
	uint32 first_hash;
	uint32 last_hash;
	bool closed; /* to keys that it does not have yet */
} RowSet;

extern RowSet *rows_create(const Program *program, bool skip_loads);
extern uint32 rows_hash(const RowSet *set, const Datum *key);
extern Row *rows_find(RowSet *set, const Datum *key);
extern Row *rows_enter(RowSet *set, const Datum *key);
extern void rows_store(RowSet *set, Row *row, const Datum *values, const bool *nulls);
extern void rows_respell_key(RowSet *set, Row *row, const Datum *key);
extern void rows_delete(RowSet *set, Row *row);
extern void rows_clear(RowSet *set);

#endif
