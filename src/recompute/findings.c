/*
 * findings.c
 *		What verify() has found, as it is shown.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/json.h"

#include "base/attempt.h"
#include "base/names.h"
#include "recompute/compare.h"
#include "recompute/findings.h"
#include "store/source.h"

typedef enum Kind
{
	MISSING,
	EXTRA,
	CHANGED,
	FAILED
} Kind;

static const char *const kind_words[] = {"missing", "extra", "changed", "failed"};

/*
 * A row as JSON: its document, or its key and the columns that are compared.  It lasts until
 * the next call.
 */
static Datum
row_as_json(const Scratch *scratch, const Row *row)
{
	const Program *program = scratch->program;
	Evaluator *evaluator = scratch->evaluator;
	bool isnull;
	Datum json;

	ResetExprContext(evaluator->context);
	memcpy(evaluator->values, row->values, program->environment.ncolumns * sizeof(Datum));
	memcpy(evaluator->nulls, row->nulls, program->environment.ncolumns * sizeof(bool));
	json = expression_evaluate(evaluator, program->row_as_json, &isnull);
	for (int i = 0; program->json_column < 0 && i < program->target.desc->natts; i++)
	{
		const Column *column = &program->environment.columns[i];

		if (column->name != NULL && !column->is_key && !bms_is_member(i, scratch->compared))
			json = DirectFunctionCall2(jsonb_delete, json, CStringGetTextDatum(column->name));
	}
	return isnull ? 0 : json;
}

static Datum
keep_json(const Findings *findings, Datum json)
{
	MemoryContext caller = MemoryContextSwitchTo(findings->context);
	Datum copy = json != 0 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(json)) : 0;

	MemoryContextSwitchTo(caller);
	return copy;
}

static void
describe_key(const Scratch *scratch, const Row *row, Difference *difference)
{
	const Target *target = &scratch->program->target;

	for (int i = 0; i < target->nkeys; i++)
	{
		char *text = scratch_text(scratch, row->values, row->nulls, target->keys[i].column);

		if (target->keys[i].column == target_find_column(target, "tenant_id"))
			difference->tenant = text;
		else
			difference->key =
				difference->key != NULL ? psprintf("%s, %s", difference->key, text) : text;
	}
}

/* Counts a difference, and returns it for the caller to complete; or NULL if enough are listed. */
static Difference *
add_difference(Findings *findings, Kind kind, const Scratch *scratch, const Row *row, List *members)
{
	Difference *difference;
	MemoryContext caller;

	findings->counts[kind]++;
	if (list_length(findings->differences) >= findings->max_rows)
		return NULL;
	caller = MemoryContextSwitchTo(findings->context);
	difference = palloc0(sizeof(Difference));
	difference->kind = kind_words[kind];
	if (row != NULL)
		describe_key(scratch, row, difference);
	foreach_ptr(char, member, members)
		difference->members = lappend(difference->members, pstrdup(member));
	findings->differences = lappend(findings->differences, difference);
	MemoryContextSwitchTo(caller);
	return difference;
}

/* Adds a copy of a difference.  Its kind follows from which of the two rows it has. */
void
findings_add(Findings *findings, const Difference *found)
{
	Difference *difference = add_difference(findings,
											found->stored == 0	   ? MISSING
											: found->computed == 0 ? EXTRA
																   : CHANGED,
											NULL, NULL, found->members);

	if (difference == NULL)
		return;
	if (found->tenant != NULL)
		difference->tenant = MemoryContextStrdup(findings->context, found->tenant);
	if (found->key != NULL)
		difference->key = MemoryContextStrdup(findings->context, found->key);
	difference->stored = keep_json(findings, found->stored);
	difference->computed = keep_json(findings, found->computed);
}

static bool
is_uuid(const char *text)
{
	static const char form[] = "00000000-0000-0000-0000-000000000000";

	for (size_t i = 0; i < sizeof(form); i++)
	{
		if (form[i] == '0' ? !isxdigit((unsigned char) text[i]) : text[i] != form[i])
			return false;
	}
	return true;
}

static void
note_archived(const StreamHistory *stream, void *archived)
{
	*(bool *) archived |= stream->archived;
}

/*
 * Is this the row of an archived stream?  Its events no longer count, so it is not reported as
 * extra.
 */
static bool
is_of_archived_stream(const Scratch *scratch, const Row *row)
{
	const Program *program = scratch->program;
	const Store *store = program->projection->store;
	const char *stream =
		scratch_text(scratch, row->values, row->nulls, scratch_stream_column(program));
	int tenant = program->tenant_keyed ? target_find_column(&program->target, "tenant_id") : -1;
	bool archived = false;

	if (stream != NULL && !program->projection->include_archived &&
		store->source->visit_streams != NULL && (store->text_streams || is_uuid(stream)))
		store->source->visit_streams(store, scratch_text(scratch, row->values, row->nulls, tenant),
									 stream, false, note_archived, &archived);
	return archived;
}

/* Adds a row that differs, or that an event has failed on.  Either may be NULL, or the computed one absent. */
void
findings_add_row(Findings *findings, const Scratch *scratch, const Row *stored, const Row *computed)
{
	Kind kind = computed != NULL && computed->fault != NULL ? FAILED
				: stored == NULL							? MISSING
				: computed == NULL || !computed->present	? EXTRA
															: CHANGED;
	bool listed = list_length(findings->differences) < findings->max_rows;
	Difference *difference;

	if (kind == EXTRA && computed == NULL && is_of_archived_stream(scratch, stored))
	{
		findings->archived++;
		return;
	}
	difference = add_difference(
		findings, kind, scratch, stored != NULL ? stored : computed,
		kind == CHANGED && listed ? compare_list_members(scratch, stored, computed) : NIL);
	if (difference == NULL)
		return;
	if (stored != NULL)
		difference->stored = keep_json(findings, row_as_json(scratch, stored));
	if (kind != EXTRA)
		difference->computed = keep_json(findings, kind == FAILED ? JsonbPGetDatum(computed->fault)
																  : row_as_json(scratch, computed));
}

/*
 * Marks the kept rows of an event that has failed, which are reported when they are compared.
 * One without a key is reported at once, by the first slice alone.
 */
void
findings_add_fault(Findings *findings, Scratch *scratch, RowSet *kept, const Fault *fault)
{
	RowSet *rows = rows_create(scratch->program, NULL, true);
	Difference *difference;
	StringInfoData text;
	Datum json;

	initStringInfo(&text);
	appendStringInfo(&text, "{\"seq_id\": " INT64_FORMAT ", \"error\": ", fault->seq_id);
	escape_json(&text, attempt_error_with_context(fault->error));
	appendStringInfoChar(&text, '}');
	json = value_jsonb(text.data).datum;

	scratch_list_rows(scratch, list_make1(event_range(fault->seq_id, fault->seq_id)), rows);
	foreach_ptr(Row, listed, rows->rows)
	{
		Row *row = rows_enter(kept, listed->values);
		MemoryContext caller = MemoryContextSwitchTo(kept->context);

		if (row != NULL && row->fault == NULL)
			row->fault = DatumGetJsonbPCopy(json);
		MemoryContextSwitchTo(caller);
	}
	if (rows->rows == NIL && findings->reports_keyless &&
		(difference = add_difference(findings, FAILED, NULL, NULL, NIL)) != NULL)
	{
		difference->tenant = scratch->fold->base.lane->tenant;
		difference->computed = keep_json(findings, json);
	}
}

static int
compare_differences(const ListCell *left, const ListCell *right)
{
	const Difference *a = lfirst(left);
	const Difference *b = lfirst(right);
	int order = names_compare(a->tenant, b->tenant);

	return order != 0 ? order : names_compare(a->key, b->key);
}

/* Gives the totals in a notice, and returns the Differences in order. */
List *
findings_conclude(Findings *findings, const Projection *projection)
{
	const int64 *counts = findings->counts;
	int64 total = counts[MISSING] + counts[EXTRA] + counts[CHANGED] + counts[FAILED];

	ereport(NOTICE,
			errmsg("verified \"%s\": " INT64_FORMAT " stored, " INT64_FORMAT
				   " missing, " INT64_FORMAT " extra, " INT64_FORMAT " changed, " INT64_FORMAT
				   " failed",
				   projection->name, findings->rows, counts[MISSING], counts[EXTRA],
				   counts[CHANGED], counts[FAILED]),
			findings->unapplied > 0
				? errdetail("Events that are left out, as dead letters or behind one: " INT64_FORMAT
							".",
							findings->unapplied)
				: 0,
			total > findings->max_rows ? errhint("Only " INT64_FORMAT " of the " INT64_FORMAT
												 " differences are listed. Raise max_rows.",
												 findings->max_rows, total)
									   : 0);
	if (findings->archived > 0)
		ereport(NOTICE,
				errmsg("rows of archived streams, which were not compared: " INT64_FORMAT,
					   findings->archived),
				errdetail("A rebuild would delete them."));
	list_sort(findings->differences, compare_differences);
	return findings->differences;
}
