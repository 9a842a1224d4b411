/*
 * verify.c
 *		Compares a fold's stored rows with what its events give.
 *
 * It is an online rebuild without the merge, in the caller's process and under one
 * snapshot.  Slices that wait for their turn are kept in temporary files.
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
#include "failures/dead_letters.h"
#include "recompute/compare.h"
#include "recompute/findings.h"
#include "recompute/in_place.h"
#include "recompute/parts.h"
#include "recompute/verify.h"
#include "rules/rules.h"
#include "store/source.h"

#define PROGRESS_INTERVAL SECS(5)

/* A slice, and its rows so far: each part preceded by its length. */
typedef struct Waiting
{
	Slice *slice;
	BufFile *file;
	int parts;
} Waiting;

typedef struct Verification
{
	Extent extent;
	Replay replay;
	List *waiting;
	double done; /* the share of the keys that has been compared */
	TimestampTz reported_at;
	Findings findings;
} Verification;

static void
note_difference(Scratch *scratch, const Row *stored, const Row *computed, void *verification)
{
	findings_add_row(&((Verification *) verification)->findings, scratch, stored, computed);
}

static void
note_fault(Replay *replay, const Cut *cut, int64 seq_id, ErrorData *error)
{
	findings_add_fault(&((Verification *) replay->arg)->findings, replay, cut, seq_id, error);
}

static double
share_of(const Slice *slice)
{
	return ((double) slice->last_hash - slice->first_hash + 1) / ((double) PG_UINT32_MAX + 1);
}

static bool
is_report_due(Replay *replay)
{
	return GetCurrentTimestamp() - ((Verification *) replay->arg)->reported_at >= PROGRESS_INTERVAL;
}

static void
report_progress(void *arg)
{
	Verification *verification = arg;
	Replay *replay = &verification->replay;
	double done = verification->done + share_of(replay->slice) * replay_measure(replay);

	if (!is_report_due(replay))
		return;
	foreach_ptr(Waiting, waiting, verification->waiting)
		done += share_of(waiting->slice) * waiting->slice->done;
	verification->reported_at = GetCurrentTimestamp();
	ereport(NOTICE, errmsg("verifying \"%s\": %.0f%% done", verification->extent.projection->name,
						   100 * done));
}

static void
write_part(Datum part, void *arg)
{
	Waiting *waiting = arg;
	Size length = VARSIZE(DatumGetPointer(part));

	BufFileWrite(waiting->file, &length, sizeof(length));
	BufFileWrite(waiting->file, DatumGetPointer(part), length);
	waiting->parts++;
}

static void
set_aside(Verification *verification, Slice *slice)
{
	Waiting *waiting = palloc(sizeof(Waiting));

	*waiting = (Waiting){.slice = slice, .file = BufFileCreateTemp(false)};
	parts_save(verification->replay.scratch, slice, write_part, waiting);
	verification->waiting = lappend(verification->waiting, waiting);
}

static void
read_bytes(BufFile *file, void *buffer, Size length)
{
	if (BufFileRead(file, buffer, length) != length)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read scratch rows from a temporary file"));
}

/* Makes the slice that was set aside last the one in hand. */
static void
take_up(Verification *verification)
{
	Waiting *waiting = llast(verification->waiting);

	verification->waiting = list_delete_last(verification->waiting);
	verification->replay.slice = waiting->slice;
	replay_begin_slice(verification->replay.scratch, waiting->slice);
	if (BufFileSeek(waiting->file, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind a temporary file"));
	for (int i = 0; i < waiting->parts; i++)
	{
		Size length;
		bytea *part;

		read_bytes(waiting->file, &length, sizeof(length));
		part = palloc(length);
		read_bytes(waiting->file, part, length);
		parts_load(verification->replay.scratch, part);
	}
	BufFileClose(waiting->file);
}

/* Folds and compares the slice in hand, or else sets both its halves aside. */
static void
verify_slice(Verification *verification)
{
	Replay *replay = &verification->replay;
	ReplayEnd end;

	while ((end = replay_run(replay)) == REPLAY_STOPPED)
		report_progress(verification);
	if (end == REPLAY_DONE)
	{
		verification->findings.rows += compare_slice(
			replay->scratch, replay->snapshot, report_progress, note_difference, verification);
		verification->done += share_of(replay->slice);
		return;
	}
	if (!replay->scratch->independent)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("the rows of \"%s\" do not fit into memory",
				   verification->extent.projection->name),
			errdetail(
				"A condition on one row decides whether an event goes to another, so all are needed at once."),
			errhint("Raise maintenance_work_mem."));
	replay->slice->done = replay_measure(replay);
	set_aside(verification, replay_split(replay->slice));
	set_aside(verification, replay->slice);
}

/* A stream's events are all that the slice has not had. */
static void
keep_to_stream(const Extent *extent, const Cut *cut, Place *place)
{
	const Store *store = extent->projection->store;

	place->position = cut->upto;
	foreach_ptr(
		SeqRange, number,
		store->source->list_stream_events(store, store_parse_stream(store, extent->stream),
										  extent->tenant != NULL ? extent->tenant : DEFAULT_TENANT))
	{
		if (number->first > cut->floor && number->first <= cut->upto)
			place->holes = lappend(place->holes, number);
	}
}

/* Runs in a subtransaction that is rolled back, since a function that a rule calls may write. */
static void
run(void *arg)
{
	Verification *verification = arg;
	const Extent *extent = &verification->extent;
	Scratch *scratch = scratch_open(extent);
	Replay *replay = &verification->replay;
	Slice *whole = palloc0(sizeof(Slice));

	scratch_check_recomputable(scratch);
	if (extent->stream != NULL)
		in_place_check_stream(&scratch->fold->base, "verify", extent->stream);
	scratch->memory = (Size) maintenance_work_mem * 1024;
	whole->last_hash = PG_UINT32_MAX;
	*replay = (Replay){.scratch = scratch,
					   .slice = whole,
					   .snapshot = RegisterSnapshot(GetTransactionSnapshot()),
					   .should_stop = is_report_due,
					   .on_fault = note_fault,
					   .arg = verification};
	replay->cuts = cut_read(extent, replay->snapshot);
	cut_check_settled(replay->cuts);
	foreach_ptr(Cut, cut, replay->cuts)
	{
		if (cut_is_still_inline(cut->shard) && cut->shard->lane->problem == NULL)
			cut->upto = Max(cut->upto, scan_last_event(cut->shard->lane, PG_INT64_MAX, NULL));
		verification->findings.unapplied +=
			list_length(cut->letters) + list_length(cut->parked) -
			list_length(dead_letters_in_ranges(cut->letters, cut->parked));
	}
	(void) cut_align(replay->cuts, whole);
	if (extent->stream != NULL)
		keep_to_stream(extent, linitial(replay->cuts), linitial(whole->places));

	verify_slice(verification);
	while (verification->waiting != NIL)
	{
		take_up(verification);
		verify_slice(verification);
	}
	UnregisterSnapshot(replay->snapshot);
	scratch_close(scratch);
}

/* The rows are read, and the rules run, as the projection's owner. */
static void
check_rights(const Projection *projection, bool has_rules)
{
	Oid relid;

	if (has_privs_of_role(GetUserId(), projection->owner) || !projection_is_fold(projection))
		return;
	relid = target_find(linitial(projection->tables));
	if (has_rules || check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of projection \"%s\" to verify it", projection->name),
				has_rules ? errdetail("The rules would run with its owner's rights.")
						  : errdetail("Its table has row-level security."));
	relations_check_rights(relid, GetUserId(), ACL_SELECT);
}

/* The definition as it would be after a replace with these rules. */
static Projection *
with_rules(const Projection *projection, const char *rules)
{
	Projection *changed = memcpy(palloc(sizeof(Projection)), projection, sizeof(Projection));

	if (projection_is_fold(projection) && projection->rules == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("projection \"%s\" has a function, not rules", projection->name),
				errhint("Replace the function in a transaction, call verify(), and roll back."));
	changed->rules = rules_normalize(rules);
	changed->settings = role_keep_settings(projection->settings, role_capture_settings(),
										   psprintf("projection \"%s\"", projection->name));
	return changed;
}

/* Returns Differences, and changes nothing.  The stream and the rules may be NULL. */
List *
verify_rows(Choice *choice, const char *stream, const char *rules, int64 max_rows)
{
	Verification verification = {
		.findings = {.max_rows = max_rows, .context = CurrentMemoryContext},
		.reported_at = GetCurrentTimestamp()};
	MemoryContext work;
	ErrorData *error;

	check_rights(choice->projection, rules != NULL);
	verification.extent = in_place_extent(choice, stream);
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
