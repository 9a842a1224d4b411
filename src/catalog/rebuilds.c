/*
 * rebuilds.c
 *		The table of online rebuilds, and how far each is.
 *
 * A step never writes its rebuild's row, so changing that waits only for a merge.
 * Whatever a worker then commits under the old id is swept away.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "utils/array.h"
#include "utils/timestamp.h"

#include "base/locks.h"
#include "base/names.h"
#include "catalog/rebuilds.h"
#include "catalog/tables.h"

#define OF_PROJECTION(projection)                                                                  \
	value_text((projection)->store->name), value_text((projection)->identity)
#define KEY_OF(rebuild)                                                                            \
	value_text((rebuild)->store), value_text((rebuild)->identity),                                 \
		value_text((rebuild)->tenant != NULL ? (rebuild)->tenant : "")

static const char *const state_words[] = {"running", "failed", "cancelled", NULL};

/* Stores a rebuild, in the place of any other for the same tenant.  The caller has locked that one, or its shards. */
void
rebuilds_save(const Rebuild *rebuild)
{
	tables_put(TABLE_REBUILD_STATE, 3,
			   VALUES(KEY_OF(rebuild), UNCHANGED, value_int8(rebuild->id),
					  value_bool(rebuild->force), value_text(state_words[rebuild->state]),
					  value_time(rebuild->started_at), value_int4(rebuild->exits),
					  value_text(rebuild->sqlstate), value_text(rebuild->message)));
}

/* Saves a rebuild as running from now, under a new id. */
static void
start(Rebuild *rebuild)
{
	rebuild->id = pg_prng_int64(&pg_global_prng_state) | 1;
	rebuild->started_at = GetCurrentTimestamp();
	rebuild->message = NULL;
	rebuilds_save(rebuild);
}

/*
 * Records a new online rebuild, for one tenant or, given NULL, all.  The caller has
 * claimed the shards.
 */
void
rebuilds_add(const Projection *projection, const char *tenant, bool force)
{
	start(&(Rebuild){.store = projection->store->name,
					 .identity = projection->identity,
					 .tenant = tenant,
					 .force = force});
}

static Rebuild *
read_rebuild(SqlResult *row)
{
	Rebuild *rebuild = palloc(sizeof(Rebuild));
	SqlResult progress;

	rebuild->store = sql_text(sql_skip_to(row, "store"));
	rebuild->identity = sql_text(row);
	rebuild->tenant = sql_text(row);
	if (rebuild->tenant[0] == '\0')
		rebuild->tenant = NULL;
	rebuild->id = sql_int8(sql_skip_to(row, "id"));
	rebuild->force = sql_bool(row);
	rebuild->state = names_parse_word("state", sql_text(row), state_words);
	rebuild->started_at = sql_time(row);
	rebuild->exits = sql_int4(row);
	rebuild->sqlstate = sql_text(row);
	rebuild->message = sql_text(row);
	progress = tables_select(TABLE_SCRATCH_STATE, VALUES(value_int8(rebuild->id)));
	rebuild->done =
		sql_next(&progress) ? DatumGetFloat8(sql_value(sql_skip_to(&progress, "done")).datum) : 0;
	return rebuild;
}

/* A projection's online rebuilds in any state, sorted by tenant. */
List *
rebuilds_list(const Projection *projection)
{
	SqlResult rows = tables_select(TABLE_REBUILD_STATE, VALUES(OF_PROJECTION(projection)));
	List *rebuilds = NIL;

	while (sql_next(&rows))
		rebuilds = lappend(rebuilds, read_rebuild(&rows));
	return rebuilds;
}

static int
compare_starts(const ListCell *left, const ListCell *right)
{
	return timestamptz_cmp_internal(((Rebuild *) lfirst(left))->started_at,
									((Rebuild *) lfirst(right))->started_at);
}

/* All running rebuilds of the database, oldest first. */
List *
rebuilds_list_running(void)
{
	SqlResult rows = tables_select(TABLE_REBUILD_STATE, NULL);
	List *rebuilds = NIL;

	while (sql_next(&rows))
	{
		Rebuild *rebuild = read_rebuild(&rows);

		if (rebuild->state == REBUILD_RUNNING)
			rebuilds = lappend(rebuilds, rebuild);
	}
	list_sort(rebuilds, compare_starts);
	return rebuilds;
}

/*
 * Returns the rebuild that is running under this id, or NULL.  With "lock", nobody else
 * can end it or start it again until the transaction ends.
 */
Rebuild *
rebuilds_find(int64 id, bool lock)
{
	SqlResult rows = tables_select(TABLE_REBUILD_STATE, NULL);

	while (sql_next(&rows))
	{
		Rebuild *rebuild;

		if (sql_int8(sql_skip_to(&rows, "id")) != id ||
			(lock && !tables_lock(TABLE_REBUILD_STATE, &rows)))
			continue;
		rebuild = read_rebuild(&rows);
		return rebuild->id == id && rebuild->state == REBUILD_RUNNING ? rebuild : NULL;
	}
	return NULL;
}

/* Does it concern this tenant or, given NULL, any? */
bool
rebuilds_covers(const Rebuild *rebuild, const char *tenant)
{
	return tenant == NULL || rebuild->tenant == NULL || strcmp(rebuild->tenant, tenant) == 0;
}

/* Makes the rebuilds that concern this tenant or, given NULL, any start again, since what they have computed is void. */
void
rebuilds_restart(const Projection *projection, const char *tenant)
{
	SqlResult rows = tables_select(TABLE_REBUILD_STATE, VALUES(OF_PROJECTION(projection)));

	while (sql_next(&rows))
	{
		Rebuild *rebuild = read_rebuild(&rows);

		if (rebuild->state != REBUILD_RUNNING || !rebuilds_covers(rebuild, tenant) ||
			!tables_lock(TABLE_REBUILD_STATE, &rows))
			continue;
		rebuild = read_rebuild(&rows);
		if (rebuild->state == REBUILD_RUNNING)
			start(rebuild);
	}
}

/* Deletes a rebuild's row.  Its scratch rows stay until the next sweep. */
void
rebuilds_delete(const Rebuild *rebuild)
{
	(void) tables_delete(TABLE_REBUILD_STATE, VALUES(KEY_OF(rebuild)));
}

/* Deletes the rebuild of this very tenant or, given NULL, all; and one of all tenants that was cancelled. */
void
rebuilds_forget(const Projection *projection, const char *tenant)
{
	List *rebuilds = rebuilds_list(projection);

	foreach_ptr(Rebuild, rebuild, rebuilds)
	{
		if (tenant == NULL || (rebuild->tenant != NULL ? strcmp(rebuild->tenant, tenant) == 0
													   : rebuild->state == REBUILD_CANCELLED))
			rebuilds_delete(rebuild);
	}
	if (rebuilds != NIL)
		rebuilds_sweep();
}

/*
 * Reads a rebuild's Places from their array, which has for each the position, the number
 * of holes, and both ends of every hole.
 */
static List *
decode_places(List *tenants, Value encoded)
{
	const int64 *next = (const int64 *) ARR_DATA_PTR(DatumGetArrayTypePCopy(encoded.datum));
	List *places = NIL;

	foreach_ptr(char, tenant, tenants)
	{
		Place *place = palloc0(sizeof(Place));

		place->tenant = tenant;
		place->position = *next++;
		for (int64 holes = *next++; holes > 0; holes--, next += 2)
			place->holes = lappend(place->holes, event_range(next[0], next[1]));
		places = lappend(places, place);
	}
	return places;
}

static Value
encode_places(List *places)
{
	Datum *numbers;
	int count = 0;

	foreach_ptr(Place, place, places)
		count += 2 + 2 * list_length(place->holes);
	numbers = palloc(count * sizeof(Datum));
	count = 0;
	foreach_ptr(Place, place, places)
	{
		numbers[count++] = Int64GetDatum(place->position);
		numbers[count++] = Int64GetDatum(list_length(place->holes));
		foreach_ptr(SeqRange, hole, place->holes)
		{
			numbers[count++] = Int64GetDatum(hole->first);
			numbers[count++] = Int64GetDatum(hole->last);
		}
	}
	return value_int8_array(numbers, count);
}

/* Reads how far a rebuild is.  All but the id is zero for one that has not begun. */
RebuildProgress
rebuilds_read_progress(int64 id)
{
	SqlResult row = tables_select(TABLE_SCRATCH_STATE, VALUES(value_int8(id)));
	RebuildProgress progress = {.rebuild = id};
	List *tenants;

	if (!sql_next(&row))
		return progress;
	progress.phase = sql_int4(&row);
	progress.fingerprint = sql_int8(&row);
	progress.newest_function = sql_int8(&row);
	progress.next_number = sql_int8(&row);
	tenants = sql_text_list(&row);
	progress.places = decode_places(tenants, sql_value(&row));
	progress.done = DatumGetFloat8(sql_value(&row).datum);
	return progress;
}

/*
 * Stores how far a rebuild is.  Whoever writes scratch rows must call this too, since a
 * sweep finds them through this row.  The caller holds the rebuild's LOCK_REBUILD.
 */
void
rebuilds_write_progress(const RebuildProgress *progress)
{
	List *tenants = NIL;

	Assert(locks_hold(LOCK_REBUILD, progress->rebuild, ExclusiveLock));
	foreach_ptr(Place, place, progress->places)
		tenants = lappend(tenants, unconstify(char *, place->tenant));
	tables_put(TABLE_SCRATCH_STATE, 1,
			   VALUES(value_int8(progress->rebuild), value_int4(progress->phase),
					  value_int8(progress->fingerprint), value_int8(progress->newest_function),
					  value_int8(progress->next_number), value_text_list(tenants),
					  encode_places(progress->places), value_float8(progress->done)));
}

/* Deletes the scratch rows that belong to no running rebuild.  Those of a step that is under way are left for the next sweep. */
void
rebuilds_sweep(void)
{
	static const PrivateTable tables[] = {TABLE_SCRATCH_ROW, TABLE_SCRATCH_UNIQUE,
										  TABLE_SCRATCH_CHANGE, TABLE_SCRATCH_FAILURE,
										  TABLE_SCRATCH_STATE};
	SqlResult rows = tables_select(TABLE_SCRATCH_STATE, NULL);

	while (sql_next(&rows))
	{
		int64 id = sql_int8(&rows);

		if (rebuilds_find(id, false) != NULL || !locks_try(LOCK_REBUILD, id, ExclusiveLock))
			continue;
		for (size_t i = 0; i < lengthof(tables); i++)
			(void) tables_delete(tables[i], VALUES(value_int8(id)));
	}
}
