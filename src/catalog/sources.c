/*
 * sources.c
 *		The table that says which stores are mapped tables or replicas.
 *
 * A Marten store that is written on this server has no row there.
 */
#include "postgres.h"

#include "catalog/own_ledger.h"
#include "catalog/sources.h"
#include "catalog/tables.h"
#include "mapped/table.h"
#include "marten/routines.h"
#include "replica/arrival.h"

/* Reads whether a store is a replica, and its map if it has one.  Only its name need be set. */
void
sources_read(Store *store)
{
	SqlResult row = tables_select(TABLE_STORE_SOURCE, VALUES(value_text(store->name)));
	TableMap map;

	if (!sql_next(&row))
		return;
	store->replica = sql_bool(&row);
	map.kind = sql_text(&row);
	map.events = sql_text(&row);
	map.columns = sql_text(&row);
	map.filter = sql_text(&row);
	map.sequence = sql_text(&row);
	map.owner = sql_int4(&row);
	map.settings = sql_text_list(&row);
	map.number_column = sql_text(&row);
	map.fields = sql_text_list(&row);
	map.uuid_streams = sql_bool(&row);
	map.type_may_fail = sql_bool(&row);
	map.id_seed = *DatumGetUUIDP(sql_value(&row).datum);
	if (map.kind != NULL)
		store->map = memcpy(palloc(sizeof(TableMap)), &map, sizeof(TableMap));
}

/* Gives a store its source and its ledger, and lets the source describe it. */
void
sources_describe(Store *store)
{
	store->source = store->map != NULL ? &table_source : &marten_source;
	store->ledger = store_has_own_ledger(store) ? &own_ledger : &marten_ledger;
	store->arrival_state = store->replica ? arrival_state : NULL;
	store->problem = NULL;
	store->source->describe(store);
	if (store->replica && store->problem == NULL)
		arrival_describe(store);
}

void
sources_save(const Store *store)
{
	const TableMap *map = store->map != NULL ? store->map : &(TableMap){0};

	(void) tables_delete(TABLE_STORE_SOURCE, VALUES(value_text(store->name)));
	if (store_has_own_ledger(store))
		tables_insert(TABLE_STORE_SOURCE,
					  VALUES(value_text(store->name), value_bool(store->replica),
							 value_text(map->kind), value_text(map->events),
							 value_text(map->columns), value_text(map->filter),
							 value_text(map->sequence),
							 value_if(OidIsValid(map->owner), value_role(map->owner)),
							 value_text_list(map->settings), value_text(map->number_column),
							 value_text_list(map->fields), value_bool(map->uuid_streams),
							 value_bool(map->type_may_fail), value_uuid(&map->id_seed)));
}

void
sources_delete(const Store *store)
{
	sources_save(&(Store){.name = store->name});
	own_ledger_forget(store);
}
