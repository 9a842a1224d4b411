/*
 * query_verify.c
 *		Compares a query projection's target with what the query itself gives.
 *
 * The query runs whole, over the events that the shards have applied under one snapshot.  So
 * the result does not rest on the states, nor on the statements that keep them.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "pass/user_code.h"
#include "query/layout.h"
#include "query/query.h"
#include "query/statement.h"
#include "recompute/baseline.h"
#include "recompute/query_rebuild.h"
#include "recompute/query_verify.h"

/* By how much of their size two floats may differ, since sums depend on the order of their terms. */
#define FLOAT8_TOLERANCE 1e-9
#define FLOAT4_TOLERANCE 1e-4

/* The numbers that a shard has applied, as an int8multirange in SQL. */
static char *
write_applied(const Baseline *baseline)
{
	List *applied = ranges_subtract(ranges_append(NIL, baseline->floor + 1, baseline->upto),
									baseline->unapplied);
	List *items = NIL;

	foreach_ptr(SeqRange, range, applied)
		items = lappend(items,
						psprintf("[" INT64_FORMAT "," INT64_FORMAT "]", range->first, range->last));
	return psprintf("'{%s}'::pg_catalog.int8multirange", layout_join(items));
}

static char *
write_is_tenant(const char *column, const char *tenant)
{
	return tenant != NULL ? psprintf("%s::pg_catalog.text OPERATOR(pg_catalog.=) %s",
									 quote_identifier(column), quote_literal_cstr(tenant))
						  : "true";
}

/* The condition that a row of the events table has been applied, and lies in the extent. */
static char *
write_condition(const Extent *extent, const Model *model, List *baselines)
{
	char *is_among = psprintf("e.%s::pg_catalog.int8 OPERATOR(pg_catalog.<@)",
							  quote_identifier(model->number_column));
	List *lanes = NIL;

	if (baselines == NIL)
		return "false";
	if (!store_is_partitioned(extent->projection->store))
		return psprintf("%s %s AND %s", is_among, write_applied(linitial(baselines)),
						write_is_tenant(model->tenant_column, extent->tenant));
	foreach_ptr(Baseline, baseline, baselines)
		lanes =
			lappend(lanes, psprintf("(%s, %s)", quote_literal_cstr(baseline->shard->lane->tenant),
									write_applied(baseline)));
	return psprintf("EXISTS (SELECT FROM (VALUES %s) lane (tenant, numbers)"
					" WHERE e.%s OPERATOR(pg_catalog.=) lane.tenant AND %s lane.numbers)",
					layout_join(lanes), quote_identifier(model->tenant_column), is_among);
}

/* A query for the stored and the computed row of each key, as JSON. */
static char *
write_pairs(const Extent *extent, const Model *model)
{
	List *keys = model_list_key_columns(model);
	List *numbers = NIL;
	const char *only = query_rebuild_write_extent(extent, model);
	char *selected = psprintf("%s%s", keys != NIL ? ", " : "", layout_list_names(keys, "r."));

	for (int i = 0; i < list_length(keys); i++)
		numbers = lappend(numbers, psprintf("k%d", i));
	return psprintf("SELECT (pg_catalog.array_agg(contents) FILTER (WHERE stored))[1],"
					" (pg_catalog.array_agg(contents) FILTER (WHERE NOT stored))[1]"
					" FROM (SELECT true, pg_catalog.to_jsonb(r.*)%s FROM %s r WHERE %s"
					"  UNION ALL SELECT false, pg_catalog.to_jsonb(r.*)%s FROM computed r WHERE %s)"
					" sides (stored, contents%s%s) GROUP BY (%s)",
					selected, model->target, only != NULL ? only : "true", selected,
					only != NULL ? only : "true", keys != NIL ? ", " : "", layout_join(numbers),
					layout_join(numbers));
}

static JsonbValue *
get_member(Datum row, const char *name)
{
	return getKeyJsonValueFromContainer(&DatumGetJsonbP(row)->root, name, (int) strlen(name), NULL);
}

static char *
get_text(Datum row, const char *name)
{
	const JsonbValue *value = get_member(row, name);
	Jsonb *json;

	if (value->type == jbvString)
		return pnstrdup(value->val.string.val, value->val.string.len);
	json = JsonbValueToJsonb(unconstify(JsonbValue *, value));
	return JsonbToCString(NULL, &json->root, (int) VARSIZE(json));
}

static bool
is_same(const Output *output, Datum stored, Datum computed)
{
	JsonbValue *left = get_member(stored, output->name);
	JsonbValue *right = get_member(computed, output->name);
	Oid type = getBaseType(exprType((Node *) output->value));

	if ((type == FLOAT8OID || type == FLOAT4OID) && left->type == jbvNumeric &&
		right->type == jbvNumeric)
	{
		double a = DatumGetFloat8(
			DirectFunctionCall1(numeric_float8_no_overflow, NumericGetDatum(left->val.numeric)));
		double b = DatumGetFloat8(
			DirectFunctionCall1(numeric_float8_no_overflow, NumericGetDatum(right->val.numeric)));

		return fabs(a - b) <=
			   Max(fabs(a), fabs(b)) * (type == FLOAT8OID ? FLOAT8_TOLERANCE : FLOAT4_TOLERANCE);
	}
	return compareJsonbContainers(&JsonbValueToJsonb(left)->root,
								  &JsonbValueToJsonb(right)->root) == 0;
}

/* Adds a finding unless the two rows of a key, of which one may be 0, are the same. */
static void
compare_pair(const Model *model, Datum stored, Datum computed, Findings *findings)
{
	Difference found = {.stored = stored, .computed = computed};
	Datum row = stored != 0 ? stored : computed;
	List *keys = NIL;

	findings->rows += stored != 0;
	foreach_ptr(Output, output, model->outputs)
	{
		if (output->key == NULL && stored != 0 && computed != 0 &&
			!is_same(output, stored, computed))
			found.members = lappend(found.members, unconstify(char *, output->name));
	}
	if (found.members == NIL && (stored != 0) == (computed != 0))
		return;
	foreach_ptr(char, name, model_list_key_columns(model))
	{
		if (model->tenant_keyed && strcmp(name, "tenant_id") == 0)
			found.tenant = get_text(row, name);
		else
			keys = lappend(keys, get_text(row, name));
	}
	found.key = keys != NIL ? layout_join(keys) : NULL;
	findings_add(findings, &found);
}

static void
compare_pairs(const Model *model, EphemeralNamedRelation pairs, Findings *findings)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(pairs->md.tupdesc, &TTSOpsMinimalTuple);
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon comparison", ALLOCSET_DEFAULT_SIZES);

	while (tuplestore_gettupleslot(pairs->reldata, true, false, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Datum sides[2];

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		for (int i = 0; i < 2; i++)
			sides[i] =
				slot->tts_isnull[i] ? 0 : PointerGetDatum(DatumGetJsonbP(slot->tts_values[i]));
		compare_pair(model, sides[0], sides[1], findings);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextDelete(context);
}

/* The rows of the query, and then those of the target beside them, under the execution's snapshot. */
static EphemeralNamedRelation
pair_rows(const Extent *extent, Execution execution, List *baselines)
{
	const Model *model = execution.model;
	TupleDesc desc = CreateTemplateTupleDesc(2);
	EphemeralNamedRelation computed =
		statement_add_rows(execution.environment, "computed", layout_describe_target(model));

	execution.into = computed;
	statement_run_once(&execution,
					   &(Draft){.condition = write_condition(extent, model, baselines),
								.relid = extent->projection->store->events.relid},
					   true);

	TupleDescInitEntry(desc, 1, "stored", JSONBOID, -1, 0);
	TupleDescInitEntry(desc, 2, "computed", JSONBOID, -1, 0);
	execution.into = statement_add_rows(execution.environment, "pairs", desc);
	statement_run_once(&execution, &(Draft){.sql = write_pairs(extent, model)}, false);
	tuplestore_end(computed->reldata);
	return execution.into;
}

/* Adds the extent's differences to the findings, and writes nothing. */
void
query_verify(const Extent *extent, Findings *findings)
{
	Execution execution = {.environment = create_queryEnv()};
	EphemeralNamedRelation pairs;
	Applier *applier;
	List *baselines;

	if (extent->stream != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot verify one stream of \"%s\"", extent->projection->name),
				errdetail("A query's rows belong to groups, not to streams."),
				errhint("Verify the whole projection, or one tenant."));
	if (extent->tenant != NULL)
		query_rebuild_check_tenant(extent->projection);
	applier = user_code_open(extent->projection, NULL);
	execution.model = query_model(applier);
	execution.snapshot = RegisterSnapshot(GetTransactionSnapshot());
	baselines = baseline_read(extent, execution.snapshot, false);
	baseline_check_settled(baselines);
	foreach_ptr(Baseline, baseline, baselines)
		findings->unapplied += ranges_count(baseline->unapplied) - ranges_count(baseline->holes);

	pairs = pair_rows(extent, execution, baselines);
	compare_pairs(execution.model, pairs, findings);
	tuplestore_end(pairs->reldata);
	UnregisterSnapshot(execution.snapshot);
	user_code_close(applier);
}
