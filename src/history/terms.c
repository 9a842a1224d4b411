/*
 * terms.c
 *		What a projection needs of the rows that it has read.
 *
 * This is all that the guard knows of the kinds of projection.
 */
#include "postgres.h"

#include "base/changes.h"
#include "base/memo.h"
#include "history/terms.h"
#include "pass/user_code.h"

typedef struct Reads
{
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

static void
note_fields(const Applier *applier, void *fields)
{
	const Selection *selection = &applier->selection;

	*(uint32 *) fields =
		selection->fields | selection->optional_fields | selection_tested_fields(selection);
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
	reads = (Reads){.changes = changes_count()};
	if (user_code_inspect(projection, note_fields, &reads.fields) != NULL)
		return former;
	if (reads.fields & FIELD(EVENT_STREAM_KEY))
		reads.fields |= FIELD(EVENT_STREAM_ID);
	*(Reads *) memo_get(&memo, projection->generation, projection->id, sizeof(Reads)) = reads;
	return reads.fields;
}

/* Does a change of these fields matter to it?  None stands for a change that does in any case. */
bool
terms_is_concerned(const Projection *projection, uint32 fields)
{
	return fields == 0 || (fields & terms_find_fields(projection)) != 0;
}
