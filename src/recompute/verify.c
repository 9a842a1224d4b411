/*
 * verify.c
 *		Compares a fold's stored rows with what its events give.
 *
 * It runs in the caller's process, under one snapshot, and writes nothing.  If the
 * rows do not fit into memory, it takes a slice of them at a time: those whose keys'
 * hashes lie in a range.  Each slice reads all events.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/buffile.h"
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
#include "recompute/verify.h"
#include "rules/rules.h"
#include "store/source.h"

#define PROGRESS_INTERVAL SECS(5)

#define ROWS_PER_REPORT 1024

/* A slice that has run out of memory is cut into at most so many. */
#define MAX_PIECES 64

typedef struct Verification
{
	Extent extent;
	Scratch *scratch;
	RowFilter *filter;
	MemoryRows rows; /* of the slice in hand */
	Snapshot snapshot;
	List *baselines;
	double total;			  /* numbers that each slice has to pass */
	double passed;			  /* those of the lanes before the one in hand */
	const Baseline *baseline; /* that one */
	double folded;			  /* the share of the numbers that the slice in hand has passed */
	int64 scanned;
	TimestampTz reported_at;
	Findings findings;
} Verification;

/* Tells the caller how far it is, every few seconds.  The slices are taken in order. */
static void
report_progress(Verification *verification)
{
	const RowStorage *slice = &verification->rows.base;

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
		(verification->passed + (double) (pass->position - verification->baseline->floor)) /
		verification->total;
	report_progress(verification);
	return is_full(verification);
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

/* Computes the rows of the slice in hand from the events that the live shards have applied.  False if they do not fit. */
static bool
fold_slice(Verification *verification)
{
	const Extent *extent = &verification->extent;
	const Store *store = extent->projection->store;

	verification->passed = 0;
	foreach_ptr(Baseline, baseline, verification->baselines)
	{
		Pass pass = scratch_make_pass(verification->scratch, baseline->shard->lane);

		verification->baseline = baseline;
		pass.snapshot = verification->snapshot;
		pass.position = baseline->floor;
		pass.upto = baseline->upto;
		pass.excluded = baseline->unapplied;
		pass.should_stop = should_stop;
		pass.on_fault = note_fault;
		pass.arg = verification;
		if (extent->stream != NULL)
			pass.only = store->source->list_stream_events(
				store, store_parse_stream(store, extent->stream),
				extent->tenant != NULL ? extent->tenant : DEFAULT_TENANT);
		if (extent->stream == NULL || pass.only != NIL)
			scratch_run(verification->scratch, &pass);
		if (pass.stopped)
			return false;
		verification->passed += (double) (baseline->upto - baseline->floor);
	}
	verification->folded = 1;
	return true;
}

static void
compare_stored(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Verification *verification = arg;
	const RowStorage *slice = &verification->rows.base;
	Row stored = {.values = values, .nulls = nulls, .present = true};
	uint32 hash = rows_hash(verification->rows.kept, values);
	Row *computed;

	if (++verification->scanned % ROWS_PER_REPORT == 0)
		report_progress(verification);
	if (hash < slice->first_hash || hash > slice->last_hash ||
		!row_filter_passes(verification->filter, values))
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

	scratch_visit_stored(verification->scratch, verification->snapshot, compare_stored,
						 verification);
	foreach_ptr(Row, row, verification->rows.kept->rows)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(CurrentMemoryContext);
		if (!row->stored && (row->present || row->fault != NULL))
			findings_add_row(&verification->findings, verification->scratch, NULL, row);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* How many hashes a slice should have, given that one with this many has run out of memory. */
static uint64
narrow_slice(const Verification *verification, uint64 width)
{
	if (!verification->scratch->independent || width == 1)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("the rows of \"%s\" do not fit into memory",
				   verification->extent.projection->name),
			verification->scratch->independent
				? 0
				: errdetail(
					  "A condition on one row decides whether an event goes to another, so all are needed at once."),
			errhint("Raise maintenance_work_mem."));
	return Max(
		width / (uint64) Min(1 / Max(verification->folded, 1.0 / MAX_PIECES) + 1, MAX_PIECES), 1);
}

/* Folds and compares one slice after the other, each as wide as has been found to fit. */
static void
verify_slices(Verification *verification)
{
	uint64 width = (uint64) PG_UINT32_MAX + 1;

	for (uint64 first = 0; first <= PG_UINT32_MAX;)
	{
		Findings before = verification->findings;
		int listed = list_length(before.differences);

		memory_rows_clear(&verification->rows, (uint32) first,
						  (uint32) Min(first + width - 1, PG_UINT32_MAX));
		if (fold_slice(verification))
		{
			compare_slice(verification);
			first += width;
			continue;
		}
		before.differences = list_truncate(verification->findings.differences, listed);
		verification->findings = before;
		width = narrow_slice(verification, width);
	}
}

/* Runs in a subtransaction that is rolled back, since a function that a rule calls may write. */
static void
run(void *arg)
{
	Verification *verification = arg;
	const Extent *extent = &verification->extent;
	Scratch *scratch;

	if (extent->projection->kind == KIND_QUERY)
	{
		query_verify(extent, &verification->findings);
		return;
	}
	scratch = verification->scratch = memory_rows_open(&verification->rows, extent);
	scratch_check_recomputable(scratch);
	verification->filter = row_filter_for_scratch(scratch, extent->rows);
	verification->rows.kept->filter = scratch->fold->filter;
	if (extent->stream != NULL)
		in_place_check_stream(&scratch->fold->base, "verify", extent->stream);
	verification->snapshot = RegisterSnapshot(GetTransactionSnapshot());
	verification->baselines = baseline_read(extent, verification->snapshot, false);
	baseline_check_settled(verification->baselines);
	foreach_ptr(Baseline, baseline, verification->baselines)
	{
		if (baseline_is_still_inline(baseline->shard) && baseline->shard->lane->problem == NULL)
			baseline->upto =
				Max(baseline->upto, scan_last_event(baseline->shard->lane, PG_INT64_MAX, NULL));
		verification->total += (double) (baseline->upto - baseline->floor);
		verification->findings.unapplied +=
			ranges_count(baseline->unapplied) - ranges_count(baseline->holes);
	}
	verify_slices(verification);
	UnregisterSnapshot(verification->snapshot);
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
