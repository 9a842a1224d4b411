/*
 * letters.c
 *		Dead letters, in Marten's table and format.
 *
 * Ours have one key more, ProjectionVersion.  The SQLSTATE stands in
 * ExceptionType, and the error's context follows its text in ExceptionMessage.
 *
 * Only the columns id and data are sure to exist: DisableInformationalFields()
 * removes the others.
 */
#include "postgres.h"

#include <math.h>

#include "utils/array.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "marten/conventions.h"
#include "marten/letters.h"
#include "marten/marten.h"

#define WHOLE_PROJECTION "All"
#define SQLSTATE_PREFIX "SQLSTATE "
#define CONTEXT_PREFIX "\nCONTEXT: "

static void
append_key(StringInfo json, const Store *store, const char *key)
{
	appendStringInfo(json, "%c\"%s\":", json->len == 0 ? '{' : ',',
					 conventions_json_key(store->casing, key));
}

static void
append_string(StringInfo json, const Store *store, const char *key, const char *value)
{
	append_key(json, store, key);
	if (value != NULL)
		escape_json(json, value);
	else
		appendStringInfoString(json, "null");
}

Value
letters_to_json(const Store *store, const Letter *letter)
{
	int utc = 0;
	StringInfoData json;

	initStringInfo(&json);
	append_string(&json, store, "Id",
				  DatumGetCString(DirectFunctionCall1(uuid_out, PointerGetDatum(&letter->id))));
	append_string(&json, store, "ProjectionName", letter->projection);
	append_string(&json, store, "ShardName", WHOLE_PROJECTION);
	append_string(&json, store, "TenantId", letter->tenant);
	append_string(
		&json, store, "Timestamp",
		JsonEncodeDateTime(NULL, TimestampTzGetDatum(letter->failed_at), TIMESTAMPTZOID, &utc));
	append_string(&json, store, "ExceptionType", psprintf(SQLSTATE_PREFIX "%s", letter->sqlstate));
	append_string(&json, store, "ExceptionMessage",
				  letter->context != NULL
					  ? psprintf("%s" CONTEXT_PREFIX "%s", letter->message, letter->context)
					  : letter->message);
	append_string(&json, store, "Stream", letter->stream);
	append_key(&json, store, "EventSequence");
	appendStringInfo(&json, INT64_FORMAT, letter->seq_id);
	append_key(&json, store, "ProjectionVersion");
	appendStringInfo(&json, "%d}", letter->version);
	return value_jsonb(json.data);
}

static bool
has_column(const StoreTable *table, const char *name)
{
	return get_attnum(table->relid, name) != InvalidAttrNumber;
}

/* Inserts a letter.  If one has this id already, "replace" says whether it is overwritten. */
void
letters_write(const Store *store, const pg_uuid_t *id, Value json, bool replace)
{
	StoreTable table = store_find_table(store, LETTERS_TABLE);
	const char *action = "NOTHING";
	bool typed;

	if (!OidIsValid(table.relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("store \"%s\" has no table " LETTERS_TABLE, store->name),
				errhint("Call attach_store() again, which creates it."));
	if (replace)
		action = has_column(&table, "mt_last_modified")
					 ? "UPDATE SET data = $2, mt_last_modified = now()"
					 : "UPDATE SET data = $2";
	typed = has_column(&table, "mt_dotnet_type");
	sql_run(table.owner,
			psprintf("INSERT INTO %s (id, data%s) VALUES ($1, $2%s) ON CONFLICT (id) DO %s",
					 table.name, typed ? ", mt_dotnet_type" : "",
					 typed ? ", 'JasperFx.Events.Daemon.DeadLetterEvent'" : "", action),
			VALUES(value_uuid(id), json));
}

/*
 * SQL for a member of a letter as text.  It tries every casing, since letters may predate
 * a change of the store's.
 */
static char *
member(const char *key)
{
	return psprintf("coalesce(data->>'%s', data->>'%s', data->>'%s')", key,
					conventions_json_key(CASING_CAMEL, key),
					conventions_json_key(CASING_SNAKE, key));
}

/* SQL for a member as a number of at most so many digits, which gives NULL for anything else. */
static char *
number_member(const char *key, int digits)
{
	return psprintf("CASE WHEN length(%1$s) BETWEEN 1 AND %2$d AND ltrim(%1$s, '0123456789') = ''"
					" THEN %1$s::bigint END",
					member(key), digits);
}

/*
 * The time in a letter's Timestamp member, or zero.  A cast would let one bad
 * letter hide all the others.  Marten leaves the year 1 where it knows no time.
 */
static TimestampTz
parse_timestamp(const char *text)
{
	struct pg_tm tm = {0};
	double seconds;
	char sign = '+';
	int hours = 0;
	int minutes = 0;
	int zone;
	TimestampTz time;

	/* NOLINTNEXTLINE(cert-err34-c): the widths rule out an overflow */
	if (text == NULL ||
		sscanf(text, "%4d-%2d-%2dT%2d:%2d:%12lf%c%2d:%2d", &tm.tm_year, &tm.tm_mon, &tm.tm_mday,
			   &tm.tm_hour, &tm.tm_min, &seconds, &sign, &hours, &minutes) < 6 ||
		tm.tm_year <= 1 || !(seconds >= 0 && seconds < SECS_PER_MINUTE))
		return 0;
	zone = (sign == '-' ? 1 : -1) * (hours * SECS_PER_HOUR + minutes * SECS_PER_MINUTE);
	return tm2timestamp(&tm, (fsec_t) rint(seconds * USECS_PER_SEC), &zone, &time) == 0 ? time : 0;
}

/* Makes a Letter of a row that letters_visit() has selected. */
static Letter *
read_letter(SqlResult *rows)
{
	Letter *letter = palloc0(sizeof(Letter));
	char *type;
	char *message;
	char *context;

	letter->projection = sql_text(rows);
	letter->version = (int) sql_int8(rows);
	letter->of_part = strcmp(sql_text(rows), WHOLE_PROJECTION) != 0;
	letter->tenant = sql_text(rows);
	letter->id = *DatumGetUUIDP(sql_value(rows).datum);
	letter->seq_id = sql_int8(rows);
	letter->stream = sql_text(rows);
	type = sql_text(rows);
	letter->message = message = sql_text(rows);
	letter->failed_at = sql_time(rows);
	if (letter->failed_at == 0)
		letter->failed_at = parse_timestamp(sql_text(rows));

	if (type == NULL || strncmp(type, SQLSTATE_PREFIX, strlen(SQLSTATE_PREFIX)) != 0)
	{
		letter->context = type;
		return letter;
	}
	letter->sqlstate = type + strlen(SQLSTATE_PREFIX);
	context = message != NULL ? strstr(message, CONTEXT_PREFIX) : NULL;
	if (context != NULL)
	{
		*context = '\0';
		letter->context = context + strlen(CONTEXT_PREFIX);
	}
	return letter;
}

typedef struct Visit
{
	LetterVisitor visit;
	void *arg;
} Visit;

static void
visit_row(SqlResult *row, void *arg)
{
	((Visit *) arg)->visit(read_letter(row), ((Visit *) arg)->arg);
}

/* Goes over the letters under a projection's name, or over all, by seq_id. */
void
letters_visit(const Store *store, const char *projection, LetterVisitor visit, void *arg)
{
	StoreTable table = store_find_table(store, LETTERS_TABLE);

	if (!OidIsValid(table.relid))
		return;
	sql_visit(
		table.owner,
		psprintf(
			"SELECT coalesce(%1$s, ''), %2$s, coalesce(%3$s, ''), %4$s, id::uuid, %5$s AS seq_id,"
			" %6$s, %7$s, %8$s, %9$s::timestamptz, %10$s FROM %11$s"
			" WHERE id IS NOT NULL AND ($1 IS NULL OR lower(%1$s) = lower($1)) ORDER BY seq_id, id",
			member("ProjectionName"), number_member("ProjectionVersion", 9), member("ShardName"),
			member("TenantId"), number_member("EventSequence", 18), member("Stream"),
			member("ExceptionType"), member("ExceptionMessage"),
			has_column(&table, "mt_last_modified") ? "mt_last_modified" : "NULL",
			member("Timestamp"), table.name),
		VALUES(value_text(projection)), InvalidSnapshot, visit_row, &(Visit){visit, arg});
}

/* Deletes letters, and returns how many of them were still there. */
int64
letters_delete(const Store *store, const LetterRef *letters, int count)
{
	StoreTable table = store_find_table(store, LETTERS_TABLE);
	Datum *ids = palloc(count * sizeof(Datum));
	ArrayType *array;

	if (!OidIsValid(table.relid))
		return 0;
	for (int i = 0; i < count; i++)
		ids[i] = PointerGetDatum(&letters[i].id);
	array = construct_array(ids, count, UUIDOID, UUID_LEN, false, TYPALIGN_CHAR);
	return (int64) sql_run(table.owner, psprintf("DELETE FROM %s WHERE id = ANY ($1)", table.name),
						   VALUES(value_of(UUIDARRAYOID, PointerGetDatum(array))))
		.count;
}
