/*
 * sequence.c
 *		Looking at a sequence without getting in anyone's way.
 *
 * pg_sequence_last_value() takes the lock that nextval() takes, and keeps it,
 * which would make us look like an append in flight to every other worker.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "catalog/pg_sequence.h"
#include "commands/sequence.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/json.h"
#include "base/names.h"
#include "store/sequence.h"

/* Under the buffer's lock alone. */
static int64
read_value(Relation sequence)
{
	Buffer buffer = ReadBuffer(sequence, 0);
	Page page = BufferGetPage(buffer);
	HeapTupleData tuple;
	Form_pg_sequence_data data;
	int64 value;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	tuple.t_data = (HeapTupleHeader) PageGetItem(page, PageGetItemId(page, FirstOffsetNumber));
	data = (Form_pg_sequence_data) GETSTRUCT(&tuple);
	value = Max(data->last_value, 0) - (data->is_called ? 0 : 1);
	UnlockReleaseBuffer(buffer);
	return Max(value, 0);
}

static void
read_options(Relation sequence, SequenceState *state)
{
	HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(RelationGetRelid(sequence)));
	Form_pg_sequence options;
	const char *fault = NULL;
	const char *cure = NULL;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for sequence %u", RelationGetRelid(sequence));
	options = (Form_pg_sequence) GETSTRUCT(tuple);
	state->increment = Max(options->seqincrement, 1);

	if (options->seqcache > 1)
	{
		fault = "has a cache above 1";
		cure = "CACHE 1";
	}
	else if (options->seqcycle)
	{
		fault = "cycles";
		cure = "NO CYCLE";
	}
	else if (options->seqincrement < 0)
	{
		fault = "counts down";
		cure = "INCREMENT 1";
	}
	else if (!RelationIsPermanent(sequence))
	{
		fault = "is unlogged";
		cure = "SET LOGGED";
	}
	ReleaseSysCache(tuple);

	if (fault != NULL)
	{
		char *name = names_of_relation(RelationGetRelid(sequence));

		state->unsafe = psprintf("sequence %s %s", name, fault);
		state->remedy = psprintf("ALTER SEQUENCE %s %s;", name, cure);
	}
}

/* False if the sequence is gone. */
bool
sequence_read(Oid relid, SequenceState *state)
{
	Relation sequence = try_relation_open(relid, AccessShareLock);
	bool found = sequence != NULL && sequence->rd_rel->relkind == RELKIND_SEQUENCE;

	*state = (SequenceState){.increment = 1};
	if (found)
	{
		read_options(sequence, state);
		state->file = sequence->rd_rel->relfilenode;

		/* A standby has no data for an unlogged sequence. */
		if (RelationIsPermanent(sequence) || !RecoveryInProgress())
			state->value = read_value(sequence);
	}
	if (sequence != NULL)
		relation_close(sequence, AccessShareLock);
	return found;
}

/* For a table of unknown writers, who may take each value for a block of numbers, as Hibernate does. */
void
sequence_require_steps_of_one(Oid relid, SequenceState *state)
{
	if (state->increment > 1 && state->unsafe == NULL)
	{
		char *name = names_of_relation(relid);

		state->unsafe = psprintf("sequence %s counts in steps of " INT64_FORMAT
								 ", as for a client that pools its numbers",
								 name, state->increment);
		state->remedy = psprintf("ALTER SEQUENCE %s INCREMENT 1; -- and turn the pool off", name);
	}
	state->increment = 1;
}

/* The sequence that belongs to a column, as that of a serial or an identity does; or none. */
Oid
sequence_owned_by(Oid relid, AttrNumber column)
{
	ListCell *cell;

	foreach(cell, getOwnedSequences(relid))
	{
		Oid table;
		int32 owner;

		if ((sequenceIsOwned(lfirst_oid(cell), DEPENDENCY_INTERNAL, &table, &owner) ||
			 sequenceIsOwned(lfirst_oid(cell), DEPENDENCY_AUTO, &table, &owner)) &&
			owner == column)
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

bool
sequence_is_identity(Oid relid, AttrNumber column)
{
	Oid table;
	int32 owner;

	return sequenceIsOwned(sequence_owned_by(relid, column), DEPENDENCY_INTERNAL, &table, &owner);
}

void
sequence_check_safe(const SequenceState *state)
{
	if (state->unsafe != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s", state->unsafe),
				errdetail("An event could appear below numbers that are already committed."),
				errhint("%s", state->remedy));
}
