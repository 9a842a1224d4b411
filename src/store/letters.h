/*
 * letters.h
 *		Dead letters, in Marten's table and format.
 */
#ifndef PD_LETTERS_H
#define PD_LETTERS_H

#include "base/sql.h"
#include "store/store.h"

typedef struct Letter
{
	pg_uuid_t id;
	const char *projection;
	int version;		/* 0 in Marten's own letters */
	const char *shard;	/* "All", unless .NET has sharded the projection further */
	const char *tenant; /* NULL where Marten could not read the event */
	int64 seq_id;
	const char *sqlstate; /* NULL in Marten's own letters */
	const char *message;
	const char *context;
	TimestampTz failed_at;
	int64 count; /* only from letters_tally() */
} Letter;

extern Letter *letters_new(const char *projection, int version, const char *tenant, int64 seq_id);
extern void letters_set_error(Letter *letter, const ErrorData *error);
extern Value letters_to_json(const Store *store, const Letter *letter);
extern void letters_write(const Store *store, const pg_uuid_t *id, Value json, bool replace);
extern List *letters_read(const Store *store, const char *projection);
extern List *letters_tally(const Store *store);
extern int64 letters_delete(const Store *store, List *letters);

#endif
