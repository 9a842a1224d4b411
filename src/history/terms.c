/*
 * terms.c
 *		What a projection needs of the rows that it has read.
 *
 * This is all that the guard knows of the kinds of projection.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "base/attempt.h"
#include "base/changes.h"
#include "base/memo.h"
#include "history/terms.h"
#include "pass/user_code.h"

/* A statement on the events does not wait for a migration of a projection's table. */
#define TARGET_LOCK_TIMEOUT "10ms"

typedef struct Reads
{
	const Projection *projection;
	uint32 fields;
	uint64 changes; /* they hold while changes_count() is this */
} Reads;

/* A subscription has no rows that a rebuild could mend, or spoil. */
Terms
terms_of(const Projection *projection)
{
	if (projection->kind == KIND_QUERY)
		return (Terms){
			.keeps_state = true,
			.takes_all_rows = true,
			.columns = projection->read_columns,
			.refusal =
				"Call pause(), make the change, and call rebuild() and resume(), with force => true after a DELETE. To keep the totals, use trim_store() instead."};
	return (Terms){.keeps_state = projection->tables != NIL};
}

/* Runs in a subtransaction that is rolled back. */
static void
ask_applier(void *arg)
{
	Reads *reads = arg;
	Applier *applier;
	const Selection *selection;

	(void) set_config_option("lock_timeout", TARGET_LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
	applier = user_code_open(reads->projection, NULL);
	selection = &applier->selection;

	reads->fields =
		selection->fields | selection->optional_fields | selection_tested_fields(selection);
	user_code_close(applier);
}

/* The fields of an event that it reads.  If it cannot be opened, those that it last did, or else all.  This compiles it, so ask late. */
uint32
terms_find_fields(const Projection *projection)
{
	static Memo memo;
	Reads reads = *(Reads *) memo_get(&memo, projection->generation, projection->id, sizeof(Reads));
	uint32 former;

	if (reads.changes == changes_count())
		return reads.fields;
	former = reads.changes != 0 ? reads.fields : PG_UINT32_MAX;
	reads = (Reads){.projection = projection, .changes = changes_count()};
	if (attempt_and_roll_back(ask_applier, &reads) != NULL)
		return former;
	if (reads.fields & FIELD(EVENT_STREAM_KEY))
		reads.fields |= FIELD(EVENT_STREAM_ID);
	*(Reads *) memo_get(&memo, projection->generation, projection->id, sizeof(Reads)) = reads;
	return reads.fields;
}
