/*
 * verify.c
 *		Compares a fold's stored rows with what its events give.
 *
 * It runs in the caller's process, under one snapshot, and writes nothing.  If the
 * rows do not fit into memory, it takes a slice of them at a time.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "base/clock.h"
#include "base/names.h"
#include "base/relations.h"
#include "recompute/baseline.h"
#include "recompute/compare.h"
#include "recompute/findings.h"
#include "recompute/in_place.h"
#include "recompute/memory_rows.h"
#include "recompute/query_verify.h"
#include "recompute/row_filter.h"
#include "recompute/slices.h"
#include "recompute/verify.h"
#include "rules/rules.h"
#include "store/scan.h"

#define PROGRESS_INTERVAL SECS(5)

#define ROWS_PER_REPORT 1024

typedef struct Verification
{
	Extent extent;
	Scratch *scratch;
	RowFilter *filter;
	Slice *slice;	 /* in hand */
	MemoryRows rows; /* of that */
	bool takes_help; /* workers may join in */
	double total;	 /* numbers of all lanes */
	double passed;	 /* those that the slice in hand has passed before the running pass */
	int64 pass_start;
	double folded; /* the share of the numbers that it has passed so far */
	int64 scanned;
	TimestampTz reported_at;
	Findings findings;
} Verification;

/* Tells the caller how far it is, every few seconds.  The slices are taken in order. */
static void
report_progress(Verification *verification)
{
	const Slice *slice = verification->slice;

	if (GetCurrentTimestamp() - verification->reported_at < PROGRESS_INTERVAL)
		return;
	verification->reported_at = GetCurrentTimestamp();
	ereport(NOTICE, errmsg("verifying \"%s\": %.0f%% done", verification->extent.projection->name,
						   100 *
							   (slice->first_hash +
								verification->folded * (slice->last_hash - slice->first_hash)) /
							   PG_UINT32_MAX));
}

static bool
is_full(const Verification *verification)
{
	const RowSet *kept = verification->rows.kept;

	return kept->context->mem_allocated > (Size) maintenance_work_mem * 1024 &&
		   list_length(kept->rows) > 1;
}

static bool
should_stop(Pass *pass, int64 elapsed)
{
	Verification *verification = pass->arg;

	verification->folded =
		(verification->passed + (double) (pass->position - verification->pass_start)) /
		verification->total;
	report_progress(verification);
	return is_full(verification);
}

static bool
is_in_the_way(Pass *pass)
{
	return should_stop(pass, 0);
}

static bool
note_fault(Pass *pass, const Fault *fault)
{
	Verification *verification = pass->arg;

	if (fault->kind != FAILURE_EVENT)
		ReThrowError(fault->error);
	findings_add_fault(&verification->findings, verification->scratch, verification->rows.kept,
					   fault);
	return true;
}

/* Applies some of the slice's events.  False if its rows have become too many, or are spoiled. */
static bool
fold_events(Pass *pass, const Baseline *baseline, void *arg)
{
	Verification *verification = arg;

	verification->pass_start = baseline->floor;
	pass->should_stop = should_stop;
	pass->is_in_the_way = verification->takes_help ? is_in_the_way : NULL;
	pass->on_fault = note_fault;
	pass->arg = verification;
	while (pass->position < pass->upto && !pass->spoiled && !is_full(verification))
	{
		pass->stopped = false;
		scratch_run(verification->scratch, pass);
	}
	if (pass->only == NIL)
		verification->passed += (double) (baseline->upto - baseline->floor);
	return pass->position >= pass->upto;
}

static void
compare_stored(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Verification *verification = arg;
	Row stored = {.values = values, .nulls = nulls, .present = true};
	Row *computed;

	if (++verification->scanned % ROWS_PER_REPORT == 0)
		report_progress(verification);
	if (!row_filter_passes(verification->filter, values))
		return;
	verification->findings.rows++;
	computed = rows_find(verification->rows.kept, values);
	if (computed != NULL)
		computed->stored = true;
	if (computed == NULL || !computed->present || computed->fault != NULL ||
		(compare_differs(scratch, &stored, computed) &&
		 compare_list_members(scratch, &stored, computed) != NIL))
		findings_add_row(&verification->findings, scratch, &stored, computed);
}

/* Adds the differences of the slice in hand to the findings. */
static void
compare_slice(Verification *verification)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon comparison", ALLOCSET_DEFAULT_SIZES));

	slices_visit_stored(verification->slice, compare_stored, verification);
	foreach_ptr(Row, row, verification->rows.kept->rows)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(CurrentMemoryContext);
		if (!row->stored && (row->present || row->fault != NULL))
			findings_add_row(&verification->findings, verification->scratch, NULL, row);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Computes a slice's rows from the events that the live shards have applied.  False, with no findings, if that fails. */
static bool
fold_slice(Verification *verification, Slice *slice)
{
	Findings before = verification->findings;
	int listed = list_length(before.differences);

	verification->slice = slice;
	verification->passed = 0;
	verification->findings.reports_keyless = slice->first_hash == 0;
	memory_rows_clear(&verification->rows);
	verification->rows.kept->filter = verification->scratch->fold->filter = slices_filter(slice);
	if (slices_visit_events(slice, fold_events, verification))
		return true;
	before.differences = list_truncate(verification->findings.differences, listed);
	verification->findings = before;
	return false;
}

static void
check_splittable(const Verification *verification, const Slice *slice)
{
	bool independent = verification->scratch->program->independent;

	if (!independent || slice->first_hash == slice->last_hash)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("the rows of \"%s\" do not fit into memory",
				   verification->extent.projection->name),
			independent
				? 0
				: errdetail(
					  "A condition on one row decides whether an event goes to another, so all are needed at once."),
			errhint("Raise maintenance_work_mem."));
}

/* Folds and compares one slice after the other, and splits those whose rows do not fit. */
static void
verify_slices(Verification *verification, Slice *whole)
{
	for (List *slices = list_make1(whole); slices != NIL;)
	{
		Slice *slice = linitial(slices);

		if (fold_slice(verification, slice))
		{
			verification->folded = 1;
			compare_slice(verification);
			slices_release(slice);
			slices = list_delete_first(slices);
		}
		else if (is_full(verification))
		{
			check_splittable(verification, slice);
			memory_rows_clear(&verification->rows);
			slices = list_concat(slices_split(slice), list_delete_first(slices));
		}
		verification->takes_help = false;
	}
}

/* Runs in a subtransaction that is rolled back, since a function that a rule calls may write. */
static void
run(void *arg)
{
	Verification *verification = arg;
	const Extent *extent = &verification->extent;
	Scratch *scratch;
	Snapshot snapshot;
	List *baselines;

	if (extent->projection->kind == KIND_QUERY)
	{
		query_verify(extent, &verification->findings);
		return;
	}
	scratch = verification->scratch = memory_rows_open(&verification->rows, extent);
	scratch_check_recomputable(scratch);
	verification->filter = row_filter_for_scratch(scratch, extent->rows);
	if (extent->stream != NULL)
		in_place_check_stream(&scratch->fold->base, "verify", extent->stream);
	snapshot = RegisterSnapshot(GetTransactionSnapshot());
	baselines = baseline_read(extent, snapshot, false);
	baseline_check_settled(baselines);
	foreach_ptr(Baseline, baseline, baselines)
	{
		if (baseline_is_still_inline(baseline->shard) && baseline->shard->lane->problem == NULL)
			baseline->upto =
				Max(baseline->upto, scan_last_event(baseline->shard->lane, PG_INT64_MAX, NULL));
		verification->total += (double) (baseline->upto - baseline->floor);
		verification->findings.unapplied +=
			ranges_count(baseline->unapplied) - ranges_count(baseline->holes);
	}
	verify_slices(verification, slices_make_whole(scratch, snapshot, baselines));
	UnregisterSnapshot(snapshot);
	scratch_close(scratch);
}

/* The rows are read, and the rules run, as the projection's owner. */
static void
check_rights(const Projection *projection, bool has_code)
{
	Oid relid;

	if (has_privs_of_role(GetUserId(), projection->owner) ||
		!(projection_is_fold(projection) || projection->kind == KIND_QUERY))
		return;
	relid = target_find(linitial(projection->tables));
	if (has_code || check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of projection \"%s\" to verify it", projection->name),
				has_code
					? errdetail("The rules or the condition would run with its owner's rights.")
					: errdetail("Its table has row-level security."));
	relations_check_rights(relid, GetUserId(), ACL_SELECT);
}

/* The definition as it would be after a replace with these rules. */
static Projection *
with_rules(const Projection *projection, const char *rules)
{
	Projection *changed = memcpy(palloc(sizeof(Projection)), projection, sizeof(Projection));

	if (projection->kind == KIND_QUERY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("projection \"%s\" has a query, not rules", projection->name),
				errhint("Run the other query, and compare its rows with the target's."));
	if (projection_is_fold(projection) && projection->rules == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("projection \"%s\" has a function, not rules", projection->name),
				errhint("Replace the function in a transaction, call verify(), and roll back."));
	changed->rules = rules_normalize(rules);
	changed->settings = role_keep_settings(projection->settings, role_capture_settings(),
										   psprintf("projection \"%s\"", projection->name));
	return changed;
}

/* Returns Differences, and changes nothing.  The stream, the rules and the condition on rows may be NULL. */
List *
verify_rows(Choice *choice, const char *stream, const char *rules, const char *rows, int64 max_rows)
{
	Verification verification = {
		.findings = {.max_rows = max_rows, .context = CurrentMemoryContext},
		.takes_help = rules == NULL,
		.reported_at = GetCurrentTimestamp()};
	MemoryContext work;
	ErrorData *error;

	check_rights(choice->projection, rules != NULL || rows != NULL);
	verification.extent = in_place_extent(choice, stream);
	verification.extent.rows = rows;
	if (rules != NULL)
		verification.extent.projection = with_rules(choice->projection, rules);
	work = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon verify",
								 ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(work);
	error = attempt_and_roll_back(run, &verification);
	MemoryContextSwitchTo(verification.findings.context);
	if (error != NULL)
		ReThrowError(error);
	MemoryContextDelete(work);

	return findings_conclude(&verification.findings, choice->projection);
}
