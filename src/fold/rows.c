/*
 * rows.c
 *		The rows of a fold's target that a batch has in memory.
 *
 * A key is passed as an array of the row's width, with the key's columns set.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/uuid.h"

#include "fold/rows.h"

typedef struct RowEntry
{
	const Datum *key;
	Row *row;
	uint32 hash;
	char status;
} RowEntry;

/* The usual key gets by without the function manager. */
static inline int
uuid_key_column(const Program *program)
{
	int column = program->target.keys[0].column;

	return program->target.nkeys == 1 && program->environment.columns[column].type == UUIDOID
			   ? column
			   : -1;
}

static inline uint32
hash_key(const Program *program, const Datum *key)
{
	int uuid = uuid_key_column(program);
	uint32 hash = 0;

	if (uuid >= 0)
		return hash_bytes(DatumGetUUIDP(key[uuid])->data, UUID_LEN);
	for (int i = 0; i < program->target.nkeys; i++)
	{
		KeyColumn *part = unconstify(KeyColumn *, &program->target.keys[i]);
		Oid collation = program->environment.columns[part->column].collation;

		hash = hash_combine(
			hash, DatumGetUInt32(FunctionCall1Coll(&part->hash, collation, key[part->column])));
	}
	return hash;
}

static inline bool
keys_equal(const Program *program, const Datum *left, const Datum *right)
{
	int uuid = uuid_key_column(program);

	if (uuid >= 0)
		return memcmp(DatumGetUUIDP(left[uuid]), DatumGetUUIDP(right[uuid]), UUID_LEN) == 0;
	for (int i = 0; i < program->target.nkeys; i++)
	{
		KeyColumn *part = unconstify(KeyColumn *, &program->target.keys[i]);
		int column = part->column;

		if (!DatumGetBool(FunctionCall2Coll(&part->equal,
											program->environment.columns[column].collation,
											left[column], right[column])))
			return false;
	}
	return true;
}

#define SH_PREFIX rowhash
#define SH_ELEMENT_TYPE RowEntry
#define SH_KEY_TYPE const Datum *
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_key((table)->private_data, key)
#define SH_EQUAL(table, a, b) keys_equal((table)->private_data, a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* The set lives in the current memory context. */
RowSet *
rows_create(const Program *program, RowStorage *storage, bool skip_loads)
{
	RowSet *set = palloc0(sizeof(RowSet));

	set->program = program;
	set->skip_loads = skip_loads;
	set->storage = storage;
	set->bucket = ALL_BUCKETS;
	set->replaced = palloc(program->environment.ncolumns * sizeof(void *));

	/* Small blocks, so that the context's size follows its contents closely. */
	set->context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon rows", 0,
										 (Size) 8 * 1024, (Size) 256 * 1024);
	rows_clear(set);
	return set;
}

void
rows_clear(RowSet *set)
{
	MemoryContextReset(set->context);
	set->hash = rowhash_create(set->context, 16, unconstify(Program *, set->program));
	set->rows = set->unloaded = NIL;
}

uint32
rows_hash(const RowSet *set, const Datum *key)
{
	return hash_key(set->program, key);
}

bool
rows_have_same_key(const RowSet *set, const Datum *left, const Datum *right)
{
	return keys_equal(set->program, left, right);
}

Row *
rows_find(RowSet *set, const Datum *key)
{
	RowEntry *entry = rowhash_lookup(set->hash, key);

	return entry != NULL ? entry->row : NULL;
}

static void
copy_key(RowSet *set, Row *row, const Datum *key)
{
	const Program *program = set->program;
	MemoryContext caller = MemoryContextSwitchTo(set->context);

	for (int i = 0; i < program->target.nkeys; i++)
	{
		int index = program->target.keys[i].column;
		const Column *column = &program->environment.columns[index];

		row->values[index] = datumCopy(key[index], column->by_value, column->length);
		row->nulls[index] = false;
	}
	MemoryContextSwitchTo(caller);
}

static Row *
make_row(RowSet *set, const Datum *key)
{
	const Program *program = set->program;
	int ncolumns = program->environment.ncolumns;
	MemoryContext caller = MemoryContextSwitchTo(set->context);
	Row *row = palloc0(sizeof(Row) + ncolumns * (sizeof(Datum) + sizeof(bool)));

	row->values = (Datum *) (row + 1);
	row->nulls = (bool *) (row->values + ncolumns);
	memset(row->nulls, true, ncolumns * sizeof(bool));
	copy_key(set, row, key);

	set->rows = lappend(set->rows, row);
	if (!set->skip_loads)
		set->unloaded = lappend(set->unloaded, row);
	MemoryContextSwitchTo(caller);
	return row;
}

/*
 * The row with this key, or NULL if the set's bucket or filter leaves it out.  One that is
 * new to the set is absent until storage_load() has looked for it.
 */
Row *
rows_enter(RowSet *set, const Datum *key)
{
	uint32 hash = hash_key(set->program, key);
	RowEntry *entry;
	Row *row;
	bool found;

	if (set->bucket != ALL_BUCKETS && rows_bucket(hash) != set->bucket)
	{
		/* A key that depends on the time, say, may have changed.  Then no bucket would apply the event. */
		if (!(set->event_buckets & 1U << rows_bucket(hash)))
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("an event's key has changed since it was first computed"));
		return NULL;
	}
	entry = rowhash_lookup_hash(set->hash, key, hash);
	if (entry != NULL)
		return entry->row;
	if (set->filter != NULL && !set->filter->passes(set->filter, key))
		return NULL;
	row = make_row(set, key);
	rowhash_insert_hash(set->hash, row->values, hash, &found)->row = row;
	return row;
}

/* Do these values differ from the row's in any of the columns, byte for byte? */
bool
rows_would_change(const RowSet *set, const Row *row, const Bitmapset *columns, const Datum *values,
				  const bool *nulls)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		const Column *column = &set->program->environment.columns[i];

		if (nulls[i] != row->nulls[i] ||
			(!nulls[i] &&
			 !datumIsEqual(values[i], row->values[i], column->by_value, column->length)))
			return true;
	}
	return false;
}

/*
 * Gives the row these values, copying the ones that changed.  A new value may
 * point into an old one, so nothing is freed before all are copied.
 */
void
rows_store(RowSet *set, Row *row, const Datum *values, const bool *nulls)
{
	const Environment *environment = &set->program->environment;
	MemoryContext caller = MemoryContextSwitchTo(set->context);
	int nreplaced = 0;

	for (int i = 0; i < environment->ncolumns; i++)
	{
		const Column *column = &environment->columns[i];

		if (column->is_key ||
			(nulls[i] == row->nulls[i] && (nulls[i] || values[i] == row->values[i])))
			continue;
		if (!column->by_value && !row->nulls[i])
			set->replaced[nreplaced++] = DatumGetPointer(row->values[i]);
		row->nulls[i] = nulls[i];
		if (!nulls[i])
			row->values[i] =
				column->by_value ? values[i] : datumCopy(values[i], false, column->length);
	}
	while (nreplaced > 0)
		pfree(set->replaced[--nreplaced]);

	row->present = true;
	MemoryContextSwitchTo(caller);
}

/* An equal key may be written differently, as 1.0 and 1.00 are, and the stored one counts. */
void
rows_respell_key(RowSet *set, Row *row, const Datum *key)
{
	if (set->program->per_event != NULL)
		copy_key(set, row, key);
}

/* The row stays in the set, absent, so that its deletion is written. */
void
rows_delete(RowSet *set, Row *row)
{
	const Environment *environment = &set->program->environment;

	for (int i = 0; i < environment->ncolumns; i++)
	{
		const Column *column = &environment->columns[i];

		if (column->is_key || row->nulls[i])
			continue;
		if (!column->by_value)
			pfree(DatumGetPointer(row->values[i]));
		row->nulls[i] = true;
	}
	row->present = false;
	row->replaced = row->stored;
}
