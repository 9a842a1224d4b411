/*
 * compaction.c
 *		Finding the streams that have lost events, by compacting or otherwise.
 *
 * A stream's version is the number of events that it has had.  Compacting turns
 * one of them into a snapshot, and deletes those before it.
 */
#include "postgres.h"

#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "marten/compaction.h"
#include "marten/streams.h"

#define IS_SNAPSHOT "(right(type, 1) = '>' AND strpos(lower(type), 'compacted<') > 0)"

#define EVENT_TOTALS                                                                               \
	"count(*) FILTER (WHERE NOT " IS_SNAPSHOT "), max(version::bigint) FILTER (WHERE " IS_SNAPSHOT \
	"),"                                                                                           \
	" max(type) FILTER (WHERE " IS_SNAPSHOT ")"

/* On $1.  The statements are planned for their values, so a NULL costs nothing. */
#define OF_TENANT "($1 IS NULL OR tenant_id = $1)"

typedef struct Visit
{
	const Store *store;
	bool count_lost;
	bool joined; /* each row has its EVENT_TOTALS */
	StreamVisitor visit;
	void *arg;
} Visit;

typedef struct Count
{
	const Store *store;
	const char *tenant;
	HistoryTotals totals;
} Count;

static const char *
archived_column(const Store *store)
{
	return get_attnum(store->streams.relid, "is_archived") > 0 ? "is_archived" : "false";
}

/* Needs one snapshot for both statements.  Each table is read as its own owner. */
static void
count_both(void *arg)
{
	Count *count = arg;
	const Store *store = count->store;
	SqlResult events =
		sql_run_once(store->events.owner,
					 psprintf("SELECT count(*), count(*) FILTER (WHERE type <> 'tombstone'"
							  " AND NOT " IS_SNAPSHOT ") FROM %s WHERE " OF_TENANT,
							  store->events.name),
					 VALUES(value_text(count->tenant)));
	SqlResult streams =
		sql_run_once(store->streams.owner,
					 psprintf("SELECT sum(version)::bigint, bool_or(%s) FROM %s WHERE " OF_TENANT,
							  archived_column(store), store->streams.name),
					 VALUES(value_text(count->tenant)));

	(void) sql_next(&events);
	(void) sql_next(&streams);
	count->totals.events = sql_int8(&events);
	count->totals.has_lost = sql_int8(&events) != sql_int8(&streams);
	count->totals.has_archived = sql_bool(&streams);
}

HistoryTotals
compaction_count_history(const Store *store, const char *tenant)
{
	Count count = {.store = store, .tenant = tenant};
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	sql_as_of(snapshot, count_both, &count);
	UnregisterSnapshot(snapshot);
	return count.totals;
}

/* From a stream's version and EVENT_TOTALS. */
static void
take_losses(StreamHistory *stream, int64 version, SqlResult *row)
{
	int64 kept = sql_int8(row);
	int64 snapshot_version = sql_int8(row);

	stream->lost = Max(version - kept, 0);
	stream->snapshot = stream->lost <= snapshot_version ? sql_text(row) : NULL;
}

static void
visit_row(SqlResult *row, void *arg)
{
	const Visit *visit = arg;
	const Store *store = visit->store;
	StreamHistory stream = {0};
	int64 version;

	stream.tenant = sql_text(row);
	stream.id = sql_text(row);
	stream.type = sql_text(row);
	stream.archived = sql_bool(row);
	version = sql_int8(row);
	if (visit->joined)
		take_losses(&stream, version, row);
	else if (visit->count_lost)
	{
		SqlResult events = streams_run_for_tenant(
			store, store->events.owner,
			psprintf("SELECT " EVENT_TOTALS " FROM %s WHERE stream_id = $1%s", store->events.name,
					 streams_tenant_condition(store)),
			VALUES(store_parse_stream(store, stream.id), value_text(stream.tenant)));

		(void) sql_next(&events);
		take_losses(&stream, version, &events);
	}
	visit->visit(&stream, visit->arg);
}

/* One statement can read both tables only if they have one owner. */
void
compaction_visit_streams(const Store *store, const char *tenant, const char *stream,
						 bool count_lost, StreamVisitor visit, void *arg)
{
	bool single = store->tenancy == TENANCY_SINGLE;
	const char *tenant_column = single ? "" : "tenant_id, ";
	bool joined = count_lost && stream == NULL && store->events.owner == store->streams.owner;
	const char *join = psprintf(" LEFT JOIN (SELECT %2$sstream_id, " EVENT_TOTALS " FROM %1$s"
								" WHERE " OF_TENANT " GROUP BY %2$sstream_id)"
								" e (%2$sid, kept, snapshot_version, snapshot) USING (%2$sid)",
								store->events.name, tenant_column);

	sql_visit(store->streams.owner,
			  psprintf("SELECT tenant_id, id, type, %s, version::bigint%s FROM %s s%s"
					   " WHERE " OF_TENANT " AND ($2 IS NULL OR id = $2)",
					   archived_column(store), joined ? ", kept, snapshot_version, snapshot" : "",
					   store->streams.name, joined ? join : ""),
			  VALUES(value_text(single ? NULL : tenant),
					 stream != NULL ? store_parse_stream(store, stream)
									: value_null(store_column_type(store, EVENT_STREAM_KEY))),
			  InvalidSnapshot, visit_row, &(Visit){store, count_lost, joined, visit, arg});
}

/* As IS_SNAPSHOT.  The type may be NULL. */
bool
compaction_is_snapshot(const char *type)
{
	return type != NULL && type[0] != '\0' && type[strlen(type) - 1] == '>' &&
		   strstr(asc_tolower(type, strlen(type)), "compacted<") != NULL;
}
