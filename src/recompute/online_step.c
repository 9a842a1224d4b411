/*
 * online_step.c
 *		One transaction's work on an online rebuild, but for the merge.
 *
 * An online rebuild is a rebuild in place whose rows, dead letters and parked events go to
 * scratch tables.  Each step takes the events through a pass, up to the positions that the
 * live shards have under its snapshot.  Once it has got there, it compares the scratch rows
 * with the live ones under that same snapshot.  A row that is equal stays so until an event
 * comes to it, so the merge has to look only at those that differed, and at those.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "base/clock.h"
#include "base/locks.h"
#include "base/relations.h"
#include "failures/parking.h"
#include "marten/row_security.h"
#include "pass/parallel.h"
#include "recompute/compare.h"
#include "recompute/online_step.h"

/* A step's snapshot holds back vacuum, and a restart loses its work. */
#define STEP_DURATION SECS(5)

/* A step ends only once it has worked this many times as long as it took to set up. */
#define WORK_PER_SETUP 4

#define ROWS_PER_LOCK_CHECK 1024

#define FAILURE_KEY(step)                                                                          \
	value_int8((step)->rebuild->id), value_text(lane_key((step)->baseline->shard->lane))

/* Raises an error unless the rebuild can give the rows and letters of a plain one, and merge them. */
static void
check_possible(const OnlineStep *step)
{
	const Scratch *scratch = step->scratch;
	const Program *program = scratch->program;

	scratch_check_recomputable(scratch);
	if (!program->independent)
		scratch_refuse(
			program->projection,
			"A rule's condition on one row of its own table decides whether an event goes to a row under another key.");
	if (check_enable_rls(program->target.relid, InvalidOid, true) == RLS_ENABLED &&
		!row_security_is_by_tenant_only(scratch->fold->table))
		scratch_refuse(program->projection,
					   psprintf("Row-level security may hide rows of table %s from role \"%s\".",
								program->target.name, GetUserNameFromId(GetUserId(), false)));
	relations_check_rights(program->target.relid, GetUserId(), ACL_DELETE);
	baseline_check_mergeable(step->baselines);

	foreach_ptr(Baseline, baseline, step->baselines)
	{
		Letters letters = dead_letters_filter(
			baseline->letters, ranges_subtract(ranges_above(baseline->floor), baseline->left_out),
			step->extent.tenant);

		for (int i = 0; i < letters.count; i++)
			constraints_check_letter(step->rows.constraints, &letters.items[i]);
		pfree(letters.items);
	}
}

/* Opens the scratch rows, reads the baselines under a new snapshot, and checks both. */
static void
prepare(OnlineStep *step)
{
	step->scratch = saved_rows_open(&step->rows, &step->extent, &step->progress);
	step->snapshot = RegisterSnapshot(GetLatestSnapshot());
	step->baselines = baseline_read(&step->extent, step->snapshot, true);
	check_possible(step);
}

/* Raises the error now that the first step of a rebuild would. */
void
online_step_check_possible(const Extent *extent)
{
	OnlineStep step = {.extent = *extent};

	prepare(&step);
	online_step_close(&step);
}

/*
 * Compares what the scratch rows rest on, besides the events and the definitions, with what
 * it was when the rebuild began.  That is the table with its columns, defaults, constraints
 * and files, and every function that there was then, since any can be called by another.
 */
static bool
has_same_fingerprint(OnlineStep *step)
{
	const Program *program = step->scratch->program;
	List *relids = lappend_oid(list_copy(program->target.relids), program->shape_relid);
	RebuildProgress *progress = &step->progress;
	int64 before = progress->fingerprint;
	SqlResult row;

	row = sql_run_once(
		GetUserId(),
		"WITH functions AS (SELECT p.* FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
		"  WHERE p.oid >= $2::oid AND p.oid::bigint <= coalesce($3, p.oid::bigint) AND nspname !~ '^pg_temp_'),"
		" facts (fact) AS (SELECT (oid, prosrc, prosqlbody, proconfig, proisstrict, prosecdef)::text FROM functions"
		"  UNION ALL SELECT (oid, relfilenode)::text FROM pg_class WHERE oid = ANY ($1::oid[])"
		"  UNION ALL SELECT (attrelid, attnum, attname, atttypid, atttypmod, attcollation, attnotnull)::text"
		"   FROM pg_attribute WHERE attrelid = ANY ($1::oid[])"
		"  UNION ALL SELECT (adrelid, adnum, adbin)::text FROM pg_attrdef WHERE adrelid = ANY ($1::oid[])"
		"  UNION ALL SELECT oid::text FROM pg_constraint WHERE conrelid = ANY ($1::oid[]) OR contypid <> 0"
		"  UNION ALL SELECT (indexrelid, indisready)::text FROM pg_index WHERE indrelid = ANY ($1::oid[])"
		"   AND (indisunique OR indexprs IS NOT NULL OR indpred IS NOT NULL))"
		" SELECT bit_xor(hashtextextended(fact COLLATE \"C\", 0)) | 1, (SELECT max(oid)::bigint FROM functions) FROM facts",
		VALUES(value_oid_list(relids), value_int8(FirstNormalObjectId),
			   value_if(before != 0, value_int8(progress->newest_function))));
	(void) sql_next(&row);
	progress->fingerprint = sql_int8(&row);
	progress->newest_function = sql_int8(&row);
	return before == 0 || before == progress->fingerprint;
}

/* Gives the progress a place for each lane, by tenant.  False if it has had events that no shard has. */
static bool
align_places(OnlineStep *step)
{
	List *former = step->progress.places;
	int next = 0;

	step->progress.places = NIL;
	foreach_ptr(Baseline, baseline, step->baselines)
	{
		const char *tenant = lane_key(baseline->shard->lane);
		Place *place = next < list_length(former) ? list_nth(former, next) : NULL;

		if (place != NULL && strcmp(place->tenant, tenant) == 0)
			next++;
		else
		{
			place = palloc(sizeof(Place));
			*place = (Place){tenant, baseline->floor, NIL};
		}
		if (place->position > baseline->upto)
			return false;
		step->progress.places = lappend(step->progress.places, place);
	}
	return next == list_length(former);
}

/*
 * Completes a step that has its rebuild and extent.  The caller holds the rebuild's lock and the
 * projection's.  False if what has been computed is void; the step has to be closed all the same.
 */
bool
online_step_open(OnlineStep *step)
{
	Selection *selection;
	bool valid;

	step->opened = GetCurrentTimestamp();
	step->progress = rebuilds_read_progress(step->rebuild->id);
	prepare(step);

	/* A stream can be archived between two steps, and its row must not stay half done. */
	selection = &step->scratch->fold->base.selection;
	if (step->progress.fingerprint != 0 && step->scratch->program->stream_keyed &&
		!selection->include_archived)
		selection->include_archived = selection->tells_archived =
			step->scratch->fold->skips_archived = true;
	valid = has_same_fingerprint(step) && align_places(step);
	step->setup_time = GetCurrentTimestamp() - step->opened;
	return valid;
}

void
online_step_close(OnlineStep *step)
{
	UnregisterSnapshot(step->snapshot);
	saved_rows_close(&step->rows);
}

/* Records an event that has failed, with its letter, or one that waits, without. */
static void
save_failure(OnlineStep *step, const Parked *parked, const Letter *letter)
{
	const Store *store = step->extent.projection->store;

	tables_insert(TABLE_SCRATCH_FAILURE,
				  VALUES(FAILURE_KEY(step), value_int8(parked->seq_id), value_int8(parked->behind),
						 value_text(parked->tenant), value_int4(parked->new_keys),
						 value_uuid(letter != NULL ? &letter->id : NULL),
						 letter != NULL ? store->ledger->encode_letter(store, letter)
										: value_null(JSONBOID)));
}

static void
save_parked(Pass *pass, List *parked)
{
	foreach_ptr(Parked, event, parked)
		save_failure(pass->arg, event, NULL);
}

/*
 * For the pass: records the letter of an event that has failed.  Where a rebuild in place
 * would pause, it raises the error, which ends this one.
 */
static bool
settle_fault(Pass *pass, const Fault *fault)
{
	OnlineStep *step = pass->arg;
	const Shard *shard = step->baseline->shard;
	Letters live = dead_letters_at(step->baseline->letters, fault->seq_id);
	Letter *letter;

	if (!pass_may_go_past(pass, fault, true))
	{
		fault->error->message = psprintf("event " INT64_FORMAT " of shard \"%s\" fails: %s",
										 fault->seq_id, shard->identity, fault->error->message);
		ReThrowError(fault->error);
	}
	letter = dead_letters_make(shard->lane, fault->projection, fault->seq_id, fault->error);
	if (live.count > 0)
		letter->id = live.items[0].id;
	save_failure(step,
				 fault->parked != NULL
					 ? fault->parked
					 : &(Parked){.seq_id = fault->seq_id, .behind = fault->seq_id},
				 letter);
	return true;
}

/* For the pass: has the step had its share of time, or does someone wait for its locks? */
static bool
should_stop(Pass *pass, int64 attempt_time)
{
	OnlineStep *step = pass->arg;
	int64 elapsed = GetCurrentTimestamp() - step->opened - step->setup_time;

	return locks_are_wanted(true) || (elapsed >= WORK_PER_SETUP * step->setup_time &&
									  (elapsed >= STEP_DURATION || (step->should_yield != NULL &&
																	step->should_yield(elapsed))));
}

static bool
is_in_the_way(Pass *pass)
{
	const OnlineStep *step = pass->arg;

	return locks_are_wanted(true) ||
		   (step->should_yield != NULL && step->should_yield(PARALLEL_AGE));
}

/* Calls a function for each portion of the lane's failures among these numbers, with a list of Parked events. */
static void
for_each_failure(OnlineStep *step, List *numbers, void (*use)(Pass *pass, List *parked), Pass *pass)
{
	TableScan *scan = tables_scan(TABLE_SCRATCH_FAILURE, VALUES(FAILURE_KEY(step)),
								  ((SeqRange *) linitial(numbers))->first - 1);
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon failures", ALLOCSET_DEFAULT_SIZES);
	List *portion = NIL;

	for (bool more = true; more;)
	{
		MemoryContext caller;
		Parked event = {0};

		more = tables_next(scan);
		caller = MemoryContextSwitchTo(context);
		if (more && ranges_contain(numbers, event.seq_id = sql_int8(&scan->row)))
		{
			event.behind = sql_int8(&scan->row);
			portion = lappend(portion, memcpy(palloc(sizeof(Parked)), &event, sizeof(Parked)));
		}
		if (portion != NIL && (!more || list_length(portion) == PARKED_PORTION))
		{
			use(pass, portion);
			portion = NIL;
			MemoryContextReset(context);
		}
		MemoryContextSwitchTo(caller);
	}
	tables_end(scan);
	MemoryContextDelete(context);
}

static void
restore_holds(Pass *pass, List *parked)
{
	pass_restore_holds(pass->applier, pass->holds, parked);
}

/*
 * Notes the rows of events that have failed or wait here as changed, since the live shard may
 * have applied those events.
 */
static void
note_changes(Pass *pass, List *parked)
{
	OnlineStep *step = pass->arg;
	RowSet *rows = rows_create(step->scratch->program, NULL, true);

	scratch_list_rows(step->scratch, parking_list_numbers(parked), rows);
	foreach_ptr(Row, row, rows->rows)
		saved_rows_note_change(&step->rows, row->values);
	saved_rows_write_changes(&step->rows);
}

/* A pass over the lane in hand, with the holds of the earlier steps. */
static Pass
make_pass(OnlineStep *step)
{
	const Baseline *baseline = step->baseline;
	Pass pass = scratch_make_pass(step->scratch, baseline->shard->lane);
	TimestampTz started = GetCurrentTimestamp();

	pass.applier->unseen = baseline->unapplied;
	pass.snapshot = step->snapshot;
	pass.excluded = baseline->left_out;
	pass.limits_keys = true;
	pass.on_fault = settle_fault;
	pass.on_parked = save_parked;
	pass.arg = step;
	if (step->extent.projection->on_error == ON_ERROR_PARK)
	{
		pass.holds = holds_create(NULL);
		for_each_failure(step, ranges_above(0), restore_holds, &pass);
	}
	step->setup_time += GetCurrentTimestamp() - started;
	return pass;
}

/*
 * Takes the lane in hand from its place towards the live position.  It takes the events in the live
 * shard's order: one that has landed in a hole comes before those that the place has yet to pass.
 */
static void
fold_lane(OnlineStep *step, Place *place, bool may_stop)
{
	const Baseline *baseline = step->baseline;
	List *late = ranges_subtract(place->holes, baseline->left_out);
	List *numbers = ranges_append(ranges_union(late, NIL), place->position + 1, baseline->upto);
	Pass pass;

	if (numbers == NIL)
		return;
	pass = make_pass(step);
	if (late != NIL)
	{
		pass.only = late;
		pass.upto = place->position;
		scratch_run(step->scratch, &pass);
	}
	pass.only = NIL;
	pass.position = place->position;
	pass.upto = baseline->upto;
	pass.should_stop = may_stop ? should_stop : NULL;
	pass.is_in_the_way = may_stop ? is_in_the_way : NULL;
	pass.parallel_duration = STEP_DURATION;
	scratch_run(step->scratch, &pass);

	place->position = pass.position;
	place->holes = ranges_subtract(baseline->holes, ranges_above(place->position));
	if (step->progress.phase > PHASE_COMPARING)
		for_each_failure(step, numbers, note_changes, &pass);
}

/* Takes the scratch rows towards the live positions.  Returns whether they have got there. */
bool
online_step_fold(OnlineStep *step, bool may_stop)
{
	double passed = 0;
	double total = 0;
	bool reached = true;

	foreach_ptr(Baseline, baseline, step->baselines)
	{
		Place *place = list_nth(step->progress.places, foreach_current_index(baseline));

		CHECK_FOR_INTERRUPTS();
		step->baseline = baseline;

		/* With many lanes, a pass can be over before it has asked. */
		if (reached && may_stop && place->position < baseline->upto && passed > 0)
			reached = !should_stop(&(Pass){.arg = step}, 0);
		if (reached)
			fold_lane(step, place, may_stop);
		reached &= place->position == baseline->upto;
		passed += (double) (place->position - baseline->floor);
		total += (double) (baseline->upto - baseline->floor);
	}
	step->progress.done = total > 0 ? passed / total : 1;
	return reached;
}

typedef struct Comparison
{
	OnlineStep *step;
	uint8 *matched; /* a bit for each scratch row, by its number */
	int64 rows;
} Comparison;

/*
 * Counts a compared row, and now and then gives way to whoever waits for a lock.  A comparison
 * cannot be continued, so that cancels the step.
 */
static void
count_row(Comparison *comparison)
{
	if (++comparison->rows % ROWS_PER_LOCK_CHECK == 0 && locks_are_wanted(true))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("canceling a step of a rebuild, whose locks are wanted"));
}

static void
compare_live_row(Scratch *scratch, Datum *values, bool *nulls, void *arg)
{
	Comparison *comparison = arg;
	Row live = {.values = values, .nulls = nulls, .present = true};
	Row computed;
	int64 number = saved_rows_find(&comparison->step->rows, values, &computed);

	count_row(comparison);
	if (number >= 0)
		comparison->matched[number / BITS_PER_BYTE] |= 1 << number % BITS_PER_BYTE;
	if (number < 0 || compare_differs(scratch, &live, &computed))
		saved_rows_note_change(&comparison->step->rows, values);
}

static void
note_if_missing(const Row *row, int64 number, void *arg)
{
	Comparison *comparison = arg;

	count_row(comparison);
	if (!(comparison->matched[number / BITS_PER_BYTE] & 1 << number % BITS_PER_BYTE))
		saved_rows_note_change(&comparison->step->rows, row->values);
}

/* Notes the keys of all rows that differ from the live ones.  The fold has just got to the live positions. */
void
online_step_compare(OnlineStep *step)
{
	Comparison comparison = {.step = step,
							 .matched = palloc0(step->progress.next_number / BITS_PER_BYTE + 1)};

	Assert(step->progress.phase == PHASE_COMPARING);
	scratch_visit_stored(step->scratch, step->snapshot, compare_live_row, &comparison);
	saved_rows_visit(&step->rows, note_if_missing, &comparison);
	saved_rows_write_changes(&step->rows);
}
