/*
 * mapper.c
 *		Works out the fields of a mapped table's events, as a scan goes over its rows.
 *
 * A field is worked out only when someone asks for it, so a payload that no
 * projection takes is never parsed.  A plain column is passed on as it is.  The
 * first real expression makes us the table's owner, and we stay that until
 * mapper_rest(), since a switch for each row would cost more than reading it.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "base/names.h"
#include "dotnet/shortcuts.h"
#include "store/mapper.h"

typedef struct Evaluation
{
	MappedRow *row;
	int field;
} Evaluation;

/* Makes a mapper in the current memory context.  Functions that the map calls see the snapshot. */
Mapper *
mapper_open(const Store *store, Snapshot snapshot)
{
	Mapper *mapper = palloc0(sizeof(Mapper));
	char *name = get_rel_name(store->events.relid);

	mapper->store = store;
	mapper->snapshot = snapshot;
	mapper->context = CreateStandaloneExprContext();
	mapper->table_name = CStringGetTextDatum(name != NULL ? name : store->name);
	mapper->default_tenant = CStringGetTextDatum(DEFAULT_TENANT);
	return mapper;
}

/*
 * Makes the MappedRow for one leaf.  The slot is the one in which the scan keeps its
 * current row.
 */
MappedRow *
mapper_add_leaf(Mapper *mapper, Relation leaf, TupleTableSlot *slot)
{
	MappedRow *row = palloc0(sizeof(MappedRow));

	row->mapper = mapper;
	row->leaf = leaf;
	row->slot = slot;
	return row;
}

/* Gives the caller its own role back.  Call it before any other code runs. */
void
mapper_rest(Mapper *mapper)
{
	if (!mapper->is_owner)
		return;
	PopActiveSnapshot();
	role_leave(&mapper->scope);
	mapper->is_owner = false;
}

void
mapper_close(Mapper *mapper)
{
	FreeExprContext(mapper->context, true);
	mapper_rest(mapper);
}

static void
describe_row(void *arg)
{
	const MappedRow *row = arg;

	errcontext("making event " INT64_FORMAT " of a row of table %s", row->seq_id,
			   row->mapper->store->events.name);
}

static void
run_expression(void *arg)
{
	const Evaluation *evaluation = arg;
	MappedRow *row = evaluation->row;
	ErrorContextCallback callback = {error_context_stack, describe_row, row};

	error_context_stack = &callback;
	row->values[evaluation->field] = ExecEvalExprSwitchContext(
		row->states[evaluation->field], row->mapper->context, &row->nulls[evaluation->field]);
	error_context_stack = callback.previous;
}

/*
 * Computes one field's expression as the table's owner.  A lenient mapper turns an error
 * into NULL.
 */
static void
evaluate(MappedRow *row, int field)
{
	Mapper *mapper = row->mapper;
	Evaluation evaluation = {row, field};

	if (!mapper->is_owner)
	{
		map_enter(mapper->store, &mapper->scope);
		PushActiveSnapshot(mapper->snapshot);
		mapper->is_owner = true;
	}
	if (row->states[field] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(mapper->context->ecxt_per_query_memory);

		row->states[field] = ExecInitExpr(row->compiled->fields[field], NULL);
		shortcuts_install(row->states[field]);
		MemoryContextSwitchTo(caller);
	}

	mapper->context->ecxt_scantuple = row->slot;
	if (!mapper->lenient)
	{
		mapper->at_fault = row->seq_id;
		run_expression(&evaluation);
		mapper->at_fault = 0;
	}
	else if (attempt_run(run_expression, &evaluation) != NULL)
	{
		/* What the expression's functions kept for their next call has gone with the abort. */
		row->states[field] = NULL;

		/* A row that the filter fails on is a dead letter, so it counts as an event. */
		row->nulls[field] = field != MAP_FILTER;
		row->values[field] = BoolGetDatum(true);
	}
}

/*
 * An id for a row that has none: the store's random uuid, with the row's number
 * mixed into its end.  On a replica that is the publisher's number, which never changes.
 */
static Datum
make_id(MappedRow *row)
{
	int column = row->compiled->columns[EVENT_SEQ_ID] - 1;
	Datum value = row->slot->tts_values[column];
	int length = TupleDescAttr(row->slot->tts_tupleDescriptor, column)->attlen;
	uint64 number = length == sizeof(int64)	  ? DatumGetInt64(value)
					: length == sizeof(int32) ? DatumGetInt32(value)
											  : DatumGetInt16(value);

	row->lacks_id = true;
	row->made_id = row->mapper->store->map->id_seed;
	for (int i = UUID_LEN - 1; number != 0; i--, number >>= BITS_PER_BYTE)
		row->made_id.data[i] ^= (uint8) number;
	return UUIDPGetDatum(&row->made_id);
}

/* Fills a field that the map leaves NULL, if it is one that every event must have. */
static void
supply_default(MappedRow *row, int field)
{
	if (field == EVENT_VERSION)
		row->values[field] = Int64GetDatum(row->seq_id);
	else if (field == EVENT_ID)
		row->values[field] = make_id(row);
	else if (field == EVENT_TYPE)
		row->values[field] = row->mapper->table_name;
	else if (field == EVENT_TENANT_ID)
		row->values[field] = row->mapper->default_tenant;
	else
		return;
	row->nulls[field] = false;
}

/* Works out those of the fields that the row does not have yet.  They last until the next row. */
void
mapper_fill(MappedRow *row, uint32 fields)
{
	const CompiledMap *compiled = row->compiled;

	/* The stream id is kept in one form only, as stored. */
	if (fields & FIELD(EVENT_STREAM_KEY))
		fields = (fields & ~FIELD(EVENT_STREAM_KEY)) | FIELD(EVENT_STREAM_ID);
	for (uint32 rest = fields & ~row->filled; rest != 0; rest &= rest - 1)
	{
		int field = pg_rightmost_one_pos32(rest);
		AttrNumber column = compiled->columns[field];

		if (column != InvalidAttrNumber)
		{
			row->values[field] = row->slot->tts_values[column - 1];
			row->nulls[field] = row->slot->tts_isnull[column - 1];
		}
		else if (compiled->fields[field] != NULL)
			evaluate(row, field);
		if (row->nulls[field])
			supply_default(row, field);
	}
	row->filled |= fields;
}

/* Turns to the row that is in the leaf's slot, with all fields NULL.  False if it is no event. */
bool
mapper_begin_row(MappedRow *row, int64 seq_id)
{
	if (row->compiled == NULL)
		row->compiled = map_compile(row->mapper->store, row->leaf);
	ResetExprContext(row->mapper->context);
	slot_getallattrs(row->slot);
	memset(row->nulls, true, sizeof(row->nulls));
	row->seq_id = seq_id;
	row->lacks_id = false;
	row->filled = FIELD(EVENT_SEQ_ID);
	if (row->compiled->fields[MAP_FILTER] == NULL)
		return true;
	mapper_fill(row, FIELD(MAP_FILTER));
	return !row->nulls[MAP_FILTER] && DatumGetBool(row->values[MAP_FILTER]);
}
