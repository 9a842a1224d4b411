/*
 * kinds.c
 *		The event stores that are recognized by their tables.
 *
 * Each is no more than the arguments that attach_table() would need for it.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/lsyscache.h"

#include "mapped/kinds.h"

#define TELLING_COLUMNS 4

typedef struct Kind
{
	const char *name;
	const char *table;
	const char *telling_columns[TELLING_COLUMNS];
	const char *columns;
	const char *filter;
} Kind;

static const Kind kinds[] = {
	{"message_db",
	 "messages",
	 {"global_position", "position", "stream_name", "time"},
	 "seq_id = global_position, id = id, stream_id = stream_name, version = position + 1,"
	 " type = type, data = data, timestamp = time AT TIME ZONE 'UTC', headers = metadata,"
	 " correlation_id = metadata->>'correlationStreamName',"
	 " causation_id = metadata->>'causationMessageStreamName',"
	 " stream_type = split_part(stream_name, '-', 1)",
	 NULL},

	/* An application may choose any text as a message's id. */
	{"emmett",
	 "emt_messages",
	 {"global_position", "stream_position", "message_kind", "partition"},
	 "seq_id = global_position, stream_id = stream_id, version = stream_position,"
	 " id = CASE WHEN translate(message_id, '123456789abcdefABCDEF', '000000000000000000000')"
	 " = '00000000-0000-0000-0000-000000000000' THEN message_id ELSE md5(message_id) END,"
	 " type = message_type, data = message_data, timestamp = created, headers = message_metadata,"
	 " tenant_id = nullif(partition, 'emt:default'), is_archived = is_archived,"
	 " stream_type = CASE WHEN strpos(stream_id, '-') > 1 THEN split_part(stream_id, '-', 1) END",
	 "message_kind = 'E'"},
};

/* The map of the first kind whose table the schema has, yet to be inspected; or NULL. */
TableMap *
kinds_recognize(const char *schema)
{
	Oid namespace = get_namespace_oid(schema, true);

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		const Kind *kind = &kinds[i];
		StoreTable table = store_describe_table(get_relname_relid(kind->table, namespace));
		bool matches = true;
		TableMap *map;

		for (int column = 0; column < TELLING_COLUMNS; column++)
			matches &= get_attnum(table.relid, kind->telling_columns[column]) != InvalidAttrNumber;
		if (!matches)
			continue;
		map = palloc(sizeof(TableMap));
		*map = (TableMap){.kind = kind->name,
						  .events = table.name,
						  .columns = kind->columns,
						  .filter = kind->filter,
						  .settings = list_make1(pstrdup("search_path=pg_catalog"))};
		return map;
	}
	return NULL;
}
