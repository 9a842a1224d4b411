/*
 * sql.c
 *		Running one SQL statement with parameters, and reading its rows.
 *
 * A statement that is given a role runs as that role, restricted, and under a
 * snapshot taken for it alone.  Positions and definitions are read after
 * waiting for a lock, when even a REPEATABLE READ caller must see the latest.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"

#include "base/ownership.h"
#include "base/role.h"
#include "base/sql.h"

/* With more saved plans than this, the end of a transaction frees them all. */
#define MAX_SAVED_PLANS 500

#define ROWS_PER_FETCH 256

typedef struct Statement
{
	Oid role;
	bool guarded;
	int nargs;
	Oid types[SQL_MAX_ARGS];
	const char *sql;
} Statement;

typedef struct SavedPlan
{
	Statement statement;
	SPIPlanPtr plan;
} SavedPlan;

static MemoryContext plan_context = NULL;
static HTAB *saved_plans = NULL;

/* See sql_as_of(). */
static Snapshot fixed_snapshot = InvalidSnapshot;

static uint32
hash_statement(const void *key, Size size)
{
	const Statement *statement = key;

	return hash_bytes((const unsigned char *) statement->sql, (int) strlen(statement->sql));
}

static int
compare_statements(const void *left, const void *right, Size size)
{
	const Statement *a = left;
	const Statement *b = right;

	return a->role != b->role || a->guarded != b->guarded || a->nargs != b->nargs ||
		   memcmp(a->types, b->types, a->nargs * sizeof(Oid)) != 0 || strcmp(a->sql, b->sql) != 0;
}

/* Frees the saved plans at commit, when none is in use, if there are too many. */
static void
trim_saved_plans(XactEvent event, void *arg)
{
	HASH_SEQ_STATUS scan;
	SavedPlan *saved;

	if (event != XACT_EVENT_PRE_COMMIT || saved_plans == NULL ||
		hash_get_num_entries(saved_plans) <= MAX_SAVED_PLANS)
		return;

	hash_seq_init(&scan, saved_plans);
	while ((saved = hash_seq_search(&scan)) != NULL)
		SPI_freeplan(saved->plan);
	saved_plans = NULL;
	MemoryContextReset(plan_context);
}

static SPIPlanPtr
prepare(Statement *statement, int options)
{
	const char *sql =
		statement->guarded ? psprintf(OWNERSHIP_PREFIX "%s", statement->sql) : statement->sql;
	SPIPlanPtr plan = SPI_prepare_cursor(sql, statement->nargs, statement->types, options);

	if (plan == NULL)
		elog(ERROR, "could not prepare a statement: %s", SPI_result_code_string(SPI_result));
	return plan;
}

/*
 * Returns a statement's plan, which is prepared and saved on first use.  The caller has
 * connected to SPI, and become the statement's role.
 */
static SPIPlanPtr
find_saved_plan(Statement *statement)
{
	SavedPlan *saved;
	SPIPlanPtr plan;

	if (plan_context == NULL)
	{
		plan_context = AllocSetContextCreate(TopMemoryContext, "projection_daemon plans",
											 ALLOCSET_SMALL_SIZES);
		RegisterXactCallback(trim_saved_plans, NULL);
	}
	if (saved_plans == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Statement),
						   .entrysize = sizeof(SavedPlan),
						   .hash = hash_statement,
						   .match = compare_statements,
						   .hcxt = plan_context};

		saved_plans = hash_create("projection_daemon plans", 64, &control,
								  HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	}

	saved = hash_search(saved_plans, statement, HASH_FIND, NULL);
	if (saved != NULL)
		return saved->plan;

	plan = prepare(statement, CURSOR_OPT_GENERIC_PLAN);
	statement->sql = MemoryContextStrdup(plan_context, statement->sql);
	saved = hash_search(saved_plans, statement, HASH_ENTER, NULL);
	saved->plan = plan;
	SPI_keepplan(plan);
	return plan;
}

typedef struct Planner
{
	bool seqscan;
	bool bitmapscan;
	bool hashjoin;
	bool mergejoin;
	bool jit;
} Planner;

/* Sets the planner's switches, and returns them as they were. */
static Planner
set_planner(Planner wanted)
{
	Planner before = {enable_seqscan, enable_bitmapscan, enable_hashjoin, enable_mergejoin,
					  jit_enabled};

	enable_seqscan = wanted.seqscan;
	enable_bitmapscan = wanted.bitmapscan;
	enable_hashjoin = wanted.hashjoin;
	enable_mergejoin = wanted.mergejoin;
	jit_enabled = wanted.jit;
	return before;
}

/*
 * Plans the statement for lookups by key, unless its plan is still valid.  A
 * plan made while a table was nearly empty would otherwise go on scanning it
 * as it grows.  The planner's switches are put back before execution, so
 * triggers do not inherit them.
 */
static void
plan_by_key(SPIPlanPtr plan)
{
	Planner saved = set_planner((Planner){0});

	PG_TRY();
	{
		ReleaseCachedPlan(SPI_plan_get_cached_plan(plan), CurrentResourceOwner);
	}
	PG_CATCH();
	{
		(void) set_planner(saved);
		PG_RE_THROW();
	}
	PG_END_TRY();
	(void) set_planner(saved);
}

/* The snapshot for a read of the extension's own: the latest, or that of sql_as_of(). */
Snapshot
sql_snapshot(void)
{
	return fixed_snapshot != InvalidSnapshot ? fixed_snapshot : GetLatestSnapshot();
}

/* Is this a call within sql_as_of()? */
bool
sql_is_as_of(void)
{
	return fixed_snapshot != InvalidSnapshot;
}

static void
take_args(Statement *statement, const Value *args, Datum *datums, char *nulls)
{
	for (; args != NULL && OidIsValid(args->type); args++, statement->nargs++)
	{
		Assert(statement->nargs < SQL_MAX_ARGS);
		statement->types[statement->nargs] = args->type;
		datums[statement->nargs] = args->datum;
		nulls[statement->nargs] = args->isnull ? 'n' : ' ';
	}
}

/* Runs a statement as a role, and copies its rows into the caller's memory context. */
static SqlResult
run(Oid role, const char *sql, const Value *args, bool save)
{
	MemoryContext caller = CurrentMemoryContext;
	Statement statement = {.guarded = role != SQL_AS_CALLER, .sql = sql};
	Datum datums[SQL_MAX_ARGS];
	char nulls[SQL_MAX_ARGS];
	SqlResult result = {0};
	RoleScope scope;
	SPIPlanPtr plan;
	int status;

	take_args(&statement, args, datums, nulls);
	if (role != SQL_AS_CALLER)
		role_enter(&scope, role);
	statement.role = GetUserId();
	SPI_connect();

	plan = save ? find_saved_plan(&statement) : prepare(&statement, CURSOR_OPT_CUSTOM_PLAN);
	if (save)
		plan_by_key(plan);
	status = SPI_execute_snapshot(plan, datums, nulls,
								  role != SQL_AS_CALLER ? sql_snapshot() : InvalidSnapshot,
								  InvalidSnapshot, false, true, 0);
	if (status < 0)
		elog(ERROR, "could not run a statement: %s", SPI_result_code_string(status));

	result.count = SPI_processed;
	if (SPI_tuptable != NULL && result.count > 0)
	{
		MemoryContext spi = MemoryContextSwitchTo(caller);

		result.desc = CreateTupleDescCopy(SPI_tuptable->tupdesc);
		result.tuples = MemoryContextAllocHuge(caller, result.count * sizeof(HeapTuple));
		for (uint64 i = 0; i < result.count; i++)
			result.tuples[i] = heap_copytuple(SPI_tuptable->vals[i]);
		MemoryContextSwitchTo(spi);
	}

	SPI_finish();
	if (role != SQL_AS_CALLER)
		role_leave(&scope);
	return result;
}

/* Runs a statement that finds its rows by key.  Its plan is saved, per role. */
SqlResult
sql_run(Oid role, const char *sql, const Value *args)
{
	return run(role, sql, args, true);
}

/* Runs DDL or a statement that scans, without saving its plan. */
SqlResult
sql_run_once(Oid role, const char *sql, const Value *args)
{
	return run(role, sql, args, false);
}

/*
 * Calls a visitor for each row of a query, so that they need not fit into memory.  The visitor
 * runs as the caller.
 */
void
sql_visit(Oid role, const char *sql, const Value *args, Snapshot snapshot, SqlVisitor visit,
		  void *arg)
{
	Statement statement = {.guarded = role != SQL_AS_CALLER, .sql = sql};
	Datum datums[SQL_MAX_ARGS];
	char nulls[SQL_MAX_ARGS];
	MemoryContext row_context;
	RoleScope scope;
	Portal cursor;

	take_args(&statement, args, datums, nulls);
	if (role != SQL_AS_CALLER)
		role_enter(&scope, role);
	SPI_connect();
	row_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row",
										ALLOCSET_DEFAULT_SIZES);
	PushActiveSnapshot(snapshot != InvalidSnapshot ? snapshot : sql_snapshot());
	cursor =
		SPI_cursor_open(NULL, prepare(&statement, CURSOR_OPT_CUSTOM_PLAN), datums, nulls, true);
	for (SPI_cursor_fetch(cursor, true, ROWS_PER_FETCH); SPI_processed > 0;
		 SPI_cursor_fetch(cursor, true, ROWS_PER_FETCH))
	{
		SPITupleTable *table = SPI_tuptable;
		SqlResult rows = {.count = SPI_processed, .desc = table->tupdesc, .tuples = table->vals};

		if (role != SQL_AS_CALLER)
			role_leave(&scope);
		while (sql_next(&rows))
		{
			MemoryContext caller = MemoryContextSwitchTo(row_context);

			visit(&rows, arg);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(row_context);
		}
		SPI_freetuptable(table);
		if (role != SQL_AS_CALLER)
			role_enter(&scope, role);
	}
	SPI_cursor_close(cursor);
	PopActiveSnapshot();
	SPI_finish();
	if (role != SQL_AS_CALLER)
		role_leave(&scope);
}

/*
 * Calls a function whose statements all read under one registered snapshot.  It
 * must not write, nor fill a cache; the definitions stay as they are meanwhile.
 */
void
sql_as_of(Snapshot snapshot, void (*function)(void *arg), void *arg)
{
	Assert(fixed_snapshot == InvalidSnapshot);
	fixed_snapshot = snapshot;
	PG_TRY();
	{
		function(arg);
	}
	PG_FINALLY();
	{
		fixed_snapshot = InvalidSnapshot;
	}
	PG_END_TRY();
}

bool
sql_next(SqlResult *result)
{
	CHECK_FOR_INTERRUPTS();
	if (result->tuples == NULL || result->next_row >= result->count)
		return false;
	result->next_row++;
	result->next_column = result->first_column;
	return true;
}

/* Makes the named column the next one, and returns the result for a getter to take it. */
SqlResult *
sql_skip_to(SqlResult *result, const char *column)
{
	result->next_column = SPI_fnumber(result->desc, column) - 1;
	if (result->next_column < 0)
		elog(ERROR, "a row has no column \"%s\"", column);
	return result;
}

Value
sql_value(SqlResult *result)
{
	Value value = {.type = TupleDescAttr(result->desc, result->next_column)->atttypid};

	value.datum = heap_getattr(result->tuples[result->next_row - 1], ++result->next_column,
							   result->desc, &value.isnull);
	return value;
}

/* A column of any type, as text; NULL for NULL. */
char *
sql_text(SqlResult *result)
{
	return SPI_getvalue(result->tuples[result->next_row - 1], result->desc, ++result->next_column);
}

List *
sql_text_list(SqlResult *result)
{
	Value value = sql_value(result);

	return value.isnull ? NIL : value_to_text_list(value.datum);
}

int64
sql_int8_or(SqlResult *result, int64 if_null)
{
	Value value = sql_value(result);

	return value.isnull ? if_null : DatumGetInt64(value.datum);
}

/* Makes a text[] of a list of strings, or NULL of an empty one. */
Value
value_text_list(List *strings)
{
	Datum *elements;
	ListCell *cell;

	if (strings == NIL)
		return value_null(TEXTARRAYOID);

	elements = palloc(list_length(strings) * sizeof(Datum));
	foreach(cell, strings)
		elements[foreach_current_index(cell)] = CStringGetTextDatum(lfirst(cell));
	return value_of(TEXTARRAYOID,
					PointerGetDatum(construct_array(elements, list_length(strings), TEXTOID, -1,
													false, TYPALIGN_INT)));
}

/* Makes a list of strings of a text[], which must hold no NULL. */
List *
value_to_text_list(Datum array)
{
	Datum *elements;
	int count;
	List *strings = NIL;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &elements, NULL,
					  &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, TextDatumGetCString(elements[i]));
	return strings;
}

Value
value_jsonb(const char *json)
{
	if (json == NULL)
		return value_null(JSONBOID);
	return value_of(JSONBOID, DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));
}

Value
value_interval(int64 usecs)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = usecs;
	return value_of(INTERVALOID, IntervalPGetDatum(interval));
}

/* An array of bigint, which may be empty. */
Value
value_int8_array(Datum *numbers, int count)
{
	return value_of(INT8ARRAYOID,
					PointerGetDatum(construct_array(numbers, count, INT8OID, sizeof(int64),
													FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));
}

/* A list of OIDs, as an array of bigint. */
Value
value_oid_list(List *oids)
{
	Datum *numbers = palloc(list_length(oids) * sizeof(Datum));

	for (int i = 0; i < list_length(oids); i++)
		numbers[i] = Int64GetDatum(list_nth_oid(oids, i));
	return value_int8_array(numbers, list_length(oids));
}
