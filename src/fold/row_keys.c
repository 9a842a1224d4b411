/*
 * row_keys.c
 *		The rows that events concern, as hashes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "fold/row_keys.h"
#include "fold/step.h"
#include "rules/upcast.h"

/* Stands in for a fold's rows, and has none. */
typedef struct KeyNotes
{
	RowSet set;
	TypeCacheEntry *types[INDEX_MAX_KEYS];
	KeyList *list;
} KeyNotes;

static uint64
hash_part(KeyNotes *notes, int index, const Datum *key)
{
	const Program *program = notes->set.program;
	KeyColumn *part = unconstify(KeyColumn *, &program->target.keys[index]);
	TypeCacheEntry *type = notes->types[index];
	Oid collation = program->environment.columns[part->column].collation;
	Datum value = key[part->column];

	if (!OidIsValid(type->hash_extended_proc))
		return DatumGetUInt32(FunctionCall1Coll(&part->hash, collation, value));
	return DatumGetUInt64(
		FunctionCall2Coll(&type->hash_extended_proc_finfo, collation, value, UInt64GetDatum(0)));
}

static Row *
note_key(RowSet *set, const Datum *key)
{
	KeyNotes *notes = (KeyNotes *) set;
	uint64 hash = set->program->projection->id;

	for (int i = 0; i < set->program->target.nkeys; i++)
		hash = hash_combine64(hash, hash_part(notes, i, key));
	keys_add(notes->list, hash);
	return NULL;
}

/*
 * An Applier's list_keys.  It works on copies of the fold and of each event, so
 * that an error leaves a running attempt as it was.
 */
void
row_keys_list(Applier *applier, const Event *events, int count, const KeyVisitor *visitor)
{
	Fold fold = *(Fold *) applier;
	const Program *program = fold.program;
	KeyNotes notes = {.set.program = program, .list = visitor->list};
	MemoryContext caller = CurrentMemoryContext;

	for (int i = 0; i < program->target.nkeys; i++)
		notes.types[i] = lookup_type_cache(
			getBaseType(program->environment.columns[program->target.keys[i].column].type),
			TYPECACHE_HASH_EXTENDED_PROC_FINFO);
	fold.rows = &notes.set;
	fold.evaluator = expression_begin(&program->environment);
	fold.match_context =
		AllocSetContextCreate(caller, "projection_daemon matches", ALLOCSET_DEFAULT_SIZES);

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	for (int i = 0; i < count; i++)
	{
		Event event = events[i];
		Upcast *upcast = upcast_begin(&fold.base, &event, 1);

		MemoryContextSwitchTo(fold.evaluator->context->ecxt_per_tuple_memory);
		step_list_candidates(&fold, &event, note_key);
		MemoryContextSwitchTo(caller);
		upcast_end(upcast);
		if (visitor->event_done != NULL)
			visitor->event_done(visitor->arg);
	}
	PopActiveSnapshot();
	expression_end(fold.evaluator);
	MemoryContextDelete(fold.match_context);
}

/* Can the rows that an event concerns depend on what a table holds? */
bool
row_keys_look_up(const Program *program)
{
	bool looks_up = false;

	if (program->row_is_stream)
		return false;
	foreach_ptr(RuleList, list, program_all_lists(program))
	{
		foreach_ptr(Rule, rule, list->rules)
		{
			looks_up |=
				rule->where != NULL && rule->where->columns == NULL && rule->where->looks_up;
			for (int i = 0; i < program->target.nkeys; i++)
				looks_up |= rule->key->parts[i]->looks_up;
		}
	}
	return looks_up;
}
