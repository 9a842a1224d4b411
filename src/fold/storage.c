/*
 * storage.c
 *		Loads and writes a fold's rows, many to a statement.
 *
 * This is plain SQL run as the projection's owner, so that rights, row
 * security, triggers and partition routing all apply.  Rows travel as one
 * array of the table's row type, in which column N is called cN.
 *
 * A load normally locks its rows.  Where it cannot, it notes their xmin, and the
 * write fails unless it finds just those versions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "fold/row_order.h"
#include "fold/storage.h"
#include "marten/row_security.h"

/* A statement's rows should fit the default work_mem. */
#define MAX_STATEMENT_ROWS 4096
#define MAX_STATEMENT_BYTES (1024 * 1024)

typedef enum Operation
{
	OP_LOAD,
	OP_DELETE,
	OP_UPDATE,
	OP_INSERT
} Operation;

static bool
is_sent(const Column *column, Operation operation)
{
	if (column->name == NULL || column->generated != NULL)
		return false;
	return column->is_key || operation == OP_INSERT || (operation == OP_UPDATE && column->assigned);
}

static bool
checks_versions(const RowSet *set, Operation operation)
{
	return set->is_unlocked && (operation == OP_DELETE || operation == OP_UPDATE);
}

static void
append_source(StringInfo sql, const RowSet *set, Operation operation)
{
	const Program *program = set->program;
	const char *separator = "";

	if (checks_versions(set, operation))
		appendStringInfoString(sql, "ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2))");
	else
		appendStringInfoString(sql, "pg_catalog.unnest($1)");
	appendStringInfo(sql, "%s AS r(", operation == OP_LOAD ? " WITH ORDINALITY" : "");
	for (int i = 0; i < program->target.desc->natts; i++)
	{
		if (program->environment.columns[i].name == NULL)
			continue;
		appendStringInfo(sql, "%sc%d", separator, i);
		separator = ", ";
	}
	appendStringInfoString(sql,
						   operation == OP_LOAD || checks_versions(set, operation) ? ", n)" : ")");
}

static void
append_key_condition(StringInfo sql, const Program *program)
{
	for (int i = 0; i < program->target.nkeys; i++)
	{
		const KeyColumn *part = &program->target.keys[i];
		const Column *column = &program->environment.columns[part->column];

		appendStringInfoString(sql, i == 0 ? " WHERE " : " AND ");
		generate_operator_clause(sql, psprintf("t.%s", quote_identifier(column->name)),
								 column->type, part->equality, psprintf("r.c%d", part->column),
								 column->type);
	}
}

/* Lists the columns that the operation writes: their names, their values, or both. */
static void
append_columns(StringInfo sql, const Program *program, Operation operation, bool names, bool values)
{
	const char *separator = "";

	for (int i = 0; i < program->target.desc->natts; i++)
	{
		const Column *column = &program->environment.columns[i];

		if (!is_sent(column, operation) || (operation == OP_UPDATE && column->is_key))
			continue;
		appendStringInfo(sql, "%s%s%s%s", separator, names ? quote_identifier(column->name) : "",
						 names && values ? " = " : "", values ? psprintf("r.c%d", i) : "");
		separator = ", ";
	}
}

static char *
build_sql(const RowSet *set, Operation operation)
{
	const Program *program = set->program;
	const char *table =
		psprintf("%s%s", program->target.partitioned ? "" : "ONLY ", program->target.name);
	StringInfoData sql;

	initStringInfo(&sql);
	switch (operation)
	{
		case OP_LOAD:
			appendStringInfoString(&sql, "SELECT r.n, found.* FROM ");
			append_source(&sql, set, operation);
			appendStringInfo(&sql, ", LATERAL (SELECT t.xmin, * FROM %s t", table);
			append_key_condition(&sql, program);
			appendStringInfoString(&sql, set->is_unlocked ? " OFFSET 0) found"
														  : " FOR NO KEY UPDATE) found");
			break;
		case OP_DELETE:
			appendStringInfo(&sql, "DELETE FROM %s t USING ", table);
			append_source(&sql, set, operation);
			append_key_condition(&sql, program);
			break;
		case OP_UPDATE:
			appendStringInfo(&sql, "UPDATE %s t SET ", table);
			append_columns(&sql, program, operation, true, true);
			appendStringInfoString(&sql, " FROM ");
			append_source(&sql, set, operation);
			append_key_condition(&sql, program);
			break;
		case OP_INSERT:
			appendStringInfo(&sql, "INSERT INTO %s (", program->target.name);
			append_columns(&sql, program, operation, true, false);
			appendStringInfoString(&sql, ") OVERRIDING SYSTEM VALUE SELECT ");
			append_columns(&sql, program, operation, false, true);
			appendStringInfoString(&sql, " FROM ");
			append_source(&sql, set, operation);
			break;
	}
	if (checks_versions(set, operation))
		appendStringInfoString(&sql, " AND t.xmin OPERATOR(pg_catalog.=) r.n");
	return sql.data;
}

/* The row's tenant if the target's policy needs it, and otherwise NULL. */
static char *
tenant_of(const Program *program, const Row *row)
{
	int column = program->target.tenant_setting != NULL
					 ? target_find_column(&program->target, "tenant_id")
					 : -1;

	return column >= 0 && !row->nulls[column] ? TextDatumGetCString(row->values[column]) : NULL;
}

static int
compare_tenants(const void *left, const void *right, void *program)
{
	char *a = tenant_of(program, lfirst((const ListCell *) left));
	char *b = tenant_of(program, lfirst((const ListCell *) right));
	int order = a != NULL && b != NULL ? strcmp(a, b) : (a != NULL) - (b != NULL);

	if (a != NULL)
		pfree(a);
	if (b != NULL)
		pfree(b);
	return order;
}

/* Makes an array of the rows from *next on, as many as fit one statement. */
static Value
pack_rows(const Program *program, Operation operation, List *rows, int *next)
{
	TupleDesc desc = program->target.desc;
	Datum *tuples = palloc(Min(list_length(rows), MAX_STATEMENT_ROWS) * sizeof(Datum));
	bool *nulls = palloc(desc->natts * sizeof(bool));
	Size bytes = 0;
	int count = 0;

	while (*next < list_length(rows) && count < MAX_STATEMENT_ROWS &&
		   bytes < (Size) MAX_STATEMENT_BYTES &&
		   (count == 0 || program->target.tenant_setting == NULL ||
			compare_tenants(list_nth_cell(rows, *next - 1), list_nth_cell(rows, *next),
							unconstify(Program *, program)) == 0))
	{
		Row *row = list_nth(rows, (*next)++);

		for (int i = 0; i < desc->natts; i++)
			nulls[i] = row->nulls[i] || !is_sent(&program->environment.columns[i], operation);
		tuples[count] = HeapTupleGetDatum(heap_form_tuple(desc, row->values, nulls));
		bytes += VARSIZE(DatumGetPointer(tuples[count++]));
	}
	return value_of(program->target.array_type,
					PointerGetDatum(construct_array(tuples, count, desc->tdtypeid, -1, false,
													TYPALIGN_DOUBLE)));
}

/* The xmin of each of these rows, as an array. */
static Value
pack_versions(List *rows, int first, int end)
{
	Datum *versions = palloc((end - first) * sizeof(Datum));

	for (int i = first; i < end; i++)
		versions[i - first] = TransactionIdGetDatum(((const Row *) list_nth(rows, i))->xmin);
	return value_of(XIDARRAYOID,
					PointerGetDatum(construct_array(versions, end - first, XIDOID,
													sizeof(TransactionId), true, TYPALIGN_INT)));
}

/*
 * Copies what a load has found into the rows.  Each result begins with its row's number in the
 * statement's array.
 */
static void
take_loaded(RowSet *set, List *rows, int first, SqlResult *found)
{
	const Environment *environment = &set->program->environment;
	Datum *values = palloc(environment->ncolumns * sizeof(Datum));
	bool *nulls = palloc(environment->ncolumns * sizeof(bool));

	memset(nulls, true, environment->ncolumns * sizeof(bool));
	while (sql_next(found))
	{
		Row *row = list_nth(rows, first + (int) sql_int8(found) - 1);

		row->xmin = DatumGetTransactionId(sql_value(found).datum);
		for (int i = 0; i < set->program->target.desc->natts; i++)
		{
			Value value =
				environment->columns[i].name != NULL ? sql_value(found) : value_null(InvalidOid);

			values[i] = value.datum;
			nulls[i] = value.isnull;
		}

		/* Marten leaves a document's old row behind when the new one is in another partition. */
		if (row->stored)
		{
			row->replaced = row->dirty = true;
			row->xmin = InvalidTransactionId;
			if (set->program->format->is_older == NULL ||
				!set->program->format->is_older(set->program, row->values, row->nulls, values,
												nulls))
				continue;
		}
		rows_store(set, row, values, nulls);
		rows_respell_key(set, row, values);
		row->stored = true;
	}
}

/* One operation on these rows, in as many statements as it takes. */
static void
run(RowSet *set, Operation operation, List *rows)
{
	MemoryContext context;
	MemoryContext caller;
	int next = 0;

	if (rows == NIL)
		return;
	context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon statement",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	row_order_sort(set->program, rows);
	if (set->program->target.tenant_setting != NULL)
		qsort_arg(rows->elements, list_length(rows), sizeof(ListCell), compare_tenants,
				  unconstify(Program *, set->program));
	while (next < list_length(rows))
	{
		int first = next;
		char *tenant = tenant_of(set->program, list_nth(rows, first));
		Value array = pack_rows(set->program, operation, rows, &next);
		SqlResult result;

		if (tenant != NULL)
			row_security_set_tenant(set->program->target.tenant_setting, tenant);
		result =
			sql_run(SQL_AS_CALLER, build_sql(set, operation),
					VALUES(array, checks_versions(set, operation) ? pack_versions(rows, first, next)
																  : NO_MORE_VALUES));
		if (checks_versions(set, operation) && result.count != (uint64) (next - first))
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("a row of table %s has changed since it was read",
						   set->program->target.name));
		if (operation == OP_LOAD)
			take_loaded(set, rows, first, &result);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Reads and locks the rows that have been entered since the last call. */
void
storage_load(RowSet *set)
{
	if (set->storage != NULL)
		set->storage->load(set);
	else
		run(set, OP_LOAD, set->unloaded);
	list_free(set->unloaded);
	set->unloaded = NIL;
}

/* For the load of a RowStorage: reads the rows from the target, which another process will write. */
void
storage_load_unlocked(RowSet *set)
{
	set->is_unlocked = true;
	run(set, OP_LOAD, set->unloaded);
}

static void
write_to_target(RowSet *set)
{
	MemoryContext caller = MemoryContextSwitchTo(set->context);
	List *deletes = NIL;
	List *updates = NIL;
	List *inserts = NIL;

	Assert(InSecurityRestrictedOperation());
	foreach_ptr(Row, row, set->rows)
	{
		if (row->replaced)
			deletes = lappend(deletes, row);
		if (!row->present || !row->dirty)
			continue;
		if (row->stored && !row->replaced)
			updates = lappend(updates, row);
		else
			inserts = lappend(inserts, row);
	}
	MemoryContextSwitchTo(caller);

	run(set, OP_DELETE, deletes);
	run(set, OP_UPDATE, updates);
	run(set, OP_INSERT, inserts);
}

/* Writes each changed row once, and empties the set. */
void
storage_write(RowSet *set)
{
	if (set->storage != NULL)
		set->storage->write(set);
	else
		write_to_target(set);
	set->skip_loads = false;
	rows_clear(set);
}
