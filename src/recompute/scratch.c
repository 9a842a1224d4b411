/*
 * scratch.c
 *		A fold that computes a projection's rows beside the live ones.
 *
 * The fold is the live shard's, with a program of its own.  It neither reads nor
 * writes the table, so nothing that its rules depend on may be in there.
 */
#include "postgres.h"

#include "access/table.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"

#include "base/activity.h"
#include "base/names.h"
#include "base/relations.h"
#include "fold/fold.h"
#include "marten/row_security.h"
#include "pass/user_code.h"
#include "recompute/scratch.h"

typedef struct StoredScan
{
	Scratch *scratch;
	StoredVisitor visit;
	void *arg;
	Datum *values;
	bool *nulls;
} StoredScan;

/* Describes a projection's rows, or one tenant's.  On a single-tenant store that is all of them. */
Extent
scratch_extent(Projection *projection, List *lanes, const char *tenant)
{
	return (Extent){projection, lanes, projection->store->tenancy != TENANCY_SINGLE ? tenant : NULL,
					NULL, NULL};
}

/* Raises the error for a projection whose rows cannot be computed without writing them. */
void
scratch_refuse(const Projection *projection, const char *reason)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("cannot compute \"%s\" beside its live rows", projection->name),
		errdetail("%s", reason),
		errhint("Register a new version with tables of its own, and compare or switch to those. "
				"Or call rebuild() without online."));
}

static Bitmapset *
add_reads(Bitmapset *reads, List *assignments)
{
	foreach_ptr(Assignment, assignment, assignments)
		reads = bms_add_members(reads, assignment->value->columns);
	return reads;
}

/* Adds the columns that an event type's rules read to the scratch's inputs. */
static void
inspect_rules(Scratch *scratch, const RuleList *list)
{
	foreach_ptr(Rule, rule, list->rules)
	{
		scratch->inputs = add_reads(scratch->inputs, rule->set);
		if (rule->where != NULL)
			scratch->inputs = bms_add_members(scratch->inputs, rule->where->columns);
	}
}

/*
 * Is this one of the metadata columns of a document's table, which are not compared?  A flag,
 * such as that for deletion, is none.
 */
static bool
is_bookkeeping(const Program *program, int index)
{
	const Column *column = &program->environment.columns[index];

	return program->json_column >= 0 && index != program->json_column &&
		   column->read_only != NULL && column->type != BOOLOID;
}

/*
 * Replaces a default that draws from a sequence by a constant, so that a row which is only
 * compared uses up no number.  The merge draws it for the rows that it inserts.
 */
static void
put_off_default(Scratch *scratch, int index)
{
	Environment *environment = unconstify(Environment *, &scratch->program->environment);
	Column *column = &environment->columns[index];

	if (column->initial == NULL || !contain_volatile_functions(column->default_expr) ||
		(column->type != INT2OID && column->type != INT4OID && column->type != INT8OID))
		return;
	scratch->serials = lappend(scratch->serials, expression_assignment(index, column->initial));
	column->initial = expression_plan(
		environment, (Node *) makeConst(column->type, -1, InvalidOid, column->length,
										Int64GetDatum(1), false, true));
}

/* Sorts the columns into those that are compared, those that rules only read, and the rest. */
static void
inspect_program(Scratch *scratch)
{
	const Program *program = scratch->program;
	Bitmapset *reads;

	foreach_ptr(RuleList, list, program->rule_lists)
		inspect_rules(scratch, list);
	if (program->other_types != NULL)
		inspect_rules(scratch, program->other_types);
	reads = scratch->inputs;

	scratch->inputs = NULL;
	for (int i = 0; i < program->target.desc->natts; i++)
	{
		Column *column = &program->environment.columns[i];

		if (column->name == NULL || column->is_key || column->generated != NULL ||
			is_bookkeeping(program, i))
			continue;
		/* What an earlier rule has set goes back to its default, as it does in a rebuild in place. */
		column->assigned |= column->read_only == NULL &&
							names_contain(program->projection->former_columns, column->name);
		if (column->assigned)
			scratch->compared = bms_add_member(scratch->compared, i);
		else if (bms_is_member(i, reads))
			scratch->inputs = bms_add_member(scratch->inputs, i);
		else
			put_off_default(scratch, i);
	}
}

/* Opens a fold that keeps its rows in the storage.  From here to scratch_close(), the caller is the projection's owner. */
Scratch *
scratch_open(const Extent *extent, RowStorage *storage)
{
	Scratch *scratch = palloc0(sizeof(Scratch));
	Projection *projection =
		memcpy(palloc(sizeof(Projection)), extent->projection, sizeof(Projection));
	Applier *applier;

	if (projection->kind == KIND_COMPOSITE)
		scratch_refuse(projection,
					   "The members of a composite see each other's rows as of each event. "
					   "Only one that reads none of those can be verified, under its own name.");
	if (!projection_is_fold(projection))
		scratch_refuse(projection,
					   "A handler writes its own tables, and cannot be told to write elsewhere.");

	/* As a definition that is not stored, it shares its program with no batch. */
	projection->generation = 0;
	projection->batch_size = 0;
	applier = user_code_open(projection, extent->lanes != NIL ? linitial(extent->lanes) : NULL);
	applier->replay_until = PG_INT64_MAX;
	scratch->extent = *extent;
	scratch->fold = (Fold *) applier;
	scratch->program = fold_program(applier);

	inspect_program(scratch);
	foreach_ptr(char, name, projection_runner(projection)->tables)
	{
		Oid relid = names_find_relation(name, true);

		if (OidIsValid(relid))
			scratch->live = list_concat_unique_oid(lappend_oid(scratch->live, relid),
												   relations_list_leaves(relid));
	}

	fold_detach(applier, storage);
	scratch->evaluator = expression_begin(&scratch->program->environment);
	return scratch;
}

/* A pass of the fold over the extent's events in one lane, for the caller to complete. */
Pass
scratch_make_pass(Scratch *scratch, Lane *lane)
{
	Pass pass = pass_make(&scratch->fold->base);

	pass.applier->lane = lane;
	if (scratch->extent.tenant != NULL && lane->tenant == NULL)
		pass.tenants = list_make1(pstrdup(scratch->extent.tenant));
	return pass;
}

/* Runs such a pass.  Raises an error if a function has read the live rows meanwhile. */
void
scratch_run(Scratch *scratch, Pass *pass)
{
	const Program *program = scratch->program;
	bool may_read =
		OidIsValid(program->environment.opaque_function) || program->environment.has_subquery;
	int64 scans;

	if (may_read)
		activity_start_counting();
	scans = may_read ? activity_count_scans(scratch->live) : 0;
	pass_run(pass);
	if (may_read && activity_count_scans(scratch->live) != scans)
		scratch_refuse(
			program->projection,
			psprintf("A function that it calls reads table %s%s, where it finds the live rows.",
					 program->target.name,
					 program->projection->composite != NULL ? " or another member's" : ""));
}

static bool
ignore_fault(Pass *pass, const Fault *fault)
{
	if (fault->kind != FAILURE_EVENT)
		ReThrowError(fault->error);
	return true;
}

/* Enters the rows that these events of the last pass's lane could change into a set, as far as their keys can be computed. */
void
scratch_list_rows(Scratch *scratch, List *numbers, RowSet *rows)
{
	Pass pass = pass_make(&scratch->fold->base);

	pass.on_fault = ignore_fault;
	scratch->fold->listed = rows;
	pass_run_over(&pass, numbers);
	scratch->fold->listed = NULL;
}

/* Raises an error unless each row is one tenant's. */
void
scratch_check_tenant(const Program *program)
{
	if (!program->tenant_keyed)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot tell one tenant's rows of \"%s\" from another's",
					   program->projection->name),
				errdetail("The primary key has no column tenant_id that is filled from the event."),
				errhint("Rebuild or verify the whole projection."));
}

/*
 * Raises an error if a rule reads the live rows, or if one tenant's cannot be told apart.
 * What a function reads is seen only as it runs, in scratch_run().
 */
void
scratch_check_recomputable(const Scratch *scratch)
{
	const Program *program = scratch->program;
	ListCell *cell;

	foreach(cell, scratch->live)
	{
		if (list_member_oid(program->environment.relations, lfirst_oid(cell)))
			scratch_refuse(program->projection,
						   psprintf("A rule reads table %s, where it would find the live rows.",
									names_of_relation(lfirst_oid(cell))));
	}
	if (scratch->extent.tenant != NULL && scratch->extent.stream == NULL)
		scratch_check_tenant(program);
}

void
scratch_close(Scratch *scratch)
{
	expression_end(scratch->evaluator);
	user_code_close(&scratch->fold->base);
	MemoryContextDelete(scratch->program->context);
}

/* The column that holds the stream's id, or -1 unless each stream has a row of its own. */
int
scratch_stream_column(const Program *program)
{
	const Target *target = &program->target;

	if (!program->stream_keyed || program->projection->tenant_key != NULL)
		return -1;
	return target->keys[target->keys[0].column == target_find_column(target, "tenant_id")].column;
}

/* A column's value as text; NULL if it is NULL, or if the column is -1. */
char *
scratch_text(const Scratch *scratch, const Datum *values, const bool *nulls, int column)
{
	Oid output;
	bool varlena;

	if (column < 0 || nulls[column])
		return NULL;
	getTypeOutputInfo(scratch->program->environment.columns[column].type, &output, &varlena);
	return OidOutputFunctionCall(output, values[column]);
}

static void
visit_row(SqlResult *row, void *arg)
{
	StoredScan *scan = arg;
	const Program *program = scan->scratch->program;

	for (int i = 0; i < program->target.desc->natts; i++)
	{
		if (program->environment.columns[i].name != NULL)
		{
			Value value = sql_value(row);

			scan->values[i] = value.datum;
			scan->nulls[i] = value.isnull;
		}
	}
	scan->visit(scan->scratch, scan->values, scan->nulls, scan->arg);
}

static char *
match_parameter(const Program *program, int index, int parameter)
{
	const Column *column = &program->environment.columns[index];

	return psprintf(" AND %s = $%d::%s", quote_identifier(column->name), parameter,
					format_type_extended(column->type, column->typmod,
										 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

static void
visit_tenant(StoredScan *scan, const char *tenant, Snapshot snapshot)
{
	const Program *program = scan->scratch->program;
	const char *stream = scan->scratch->extent.stream;
	int tenant_column = target_find_column(&program->target, "tenant_id");

	if (tenant != NULL && program->target.tenant_setting != NULL)
		row_security_set_tenant(program->target.tenant_setting, tenant);
	sql_visit(
		SQL_AS_CALLER,
		psprintf("SELECT * FROM %s%s WHERE true%s%s", program->target.partitioned ? "" : "ONLY ",
				 program->target.name,
				 tenant != NULL ? match_parameter(program, tenant_column, 1) : "",
				 stream != NULL ? match_parameter(program, scratch_stream_column(program), 2) : ""),
		VALUES(value_text(tenant), value_text(stream)), snapshot, visit_row, scan);
}

/* Goes over the extent's rows in the table.  Without a snapshot it takes a new one. */
void
scratch_visit_stored(Scratch *scratch, Snapshot snapshot, StoredVisitor visit, void *arg)
{
	const Program *program = scratch->program;
	int ncolumns = program->environment.ncolumns;
	const char *tenant = program->tenant_keyed ? scratch->extent.tenant : NULL;
	StoredScan scan = {scratch, visit, arg, palloc0(ncolumns * sizeof(Datum)),
					   memset(palloc(ncolumns * sizeof(bool)), true, ncolumns * sizeof(bool))};

	if (tenant != NULL || program->target.tenant_setting == NULL ||
		check_enable_rls(program->target.relid, InvalidOid, true) != RLS_ENABLED)
		visit_tenant(&scan, tenant, snapshot);
	else
	{
		foreach_ptr(char, each, relations_list_values(program->target.relid, "tenant_id"))
			visit_tenant(&scan, each, snapshot);
	}
}
