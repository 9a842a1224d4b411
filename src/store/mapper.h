/*
 * mapper.h
 *		Works out the fields of a mapped table's events, as a scan goes over its rows.
 */
#ifndef PD_MAPPER_H
#define PD_MAPPER_H

#include "nodes/execnodes.h"

#include "store/map.h"

/* One for each scan. */
typedef struct Mapper
{
	bool lenient;	/* a field that cannot be worked out is NULL, instead of an error */
	int64 at_fault; /* after an error: the row whose expression raised it, or 0 */

	/* Private. */
	const Store *store;
	Snapshot snapshot;
	ExprContext *context;
	Datum table_name;
	Datum default_tenant;
	bool is_owner;
	RoleScope scope;
} Mapper;

/* The current row of one leaf. */
typedef struct MappedRow
{
	Datum values[MAP_NFIELDS];
	bool nulls[MAP_NFIELDS];
	bool lacks_id; /* the one in values is made from its number */

	/* Private. */
	Mapper *mapper;
	Relation leaf;
	TupleTableSlot *slot;
	int64 seq_id;
	uint32 filled;
	pg_uuid_t made_id;
	const CompiledMap *compiled;
	ExprState *states[MAP_NFIELDS];
} MappedRow;

extern Mapper *mapper_open(const Store *store, Snapshot snapshot);
extern MappedRow *mapper_add_leaf(Mapper *mapper, Relation leaf, TupleTableSlot *slot);
extern bool mapper_begin_row(MappedRow *row, int64 seq_id);
extern void mapper_fill(MappedRow *row, uint32 fields);
extern void mapper_rest(Mapper *mapper);
extern void mapper_close(Mapper *mapper);

#endif
