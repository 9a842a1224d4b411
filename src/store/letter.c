/*
 * letter.c
 *		A dead letter: an event that a shard could not apply.
 */
#include "postgres.h"

#include "datatype/timestamp.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "base/attempt.h"
#include "store/letter.h"

#define UNIX_EPOCH_MSECS ((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY * 1000)

/* A version 7 uuid, which sorts by time. */
static pg_uuid_t
new_id(TimestampTz now)
{
	uint64 msecs = now / 1000 + UNIX_EPOCH_MSECS;
	pg_uuid_t id;

	if (!pg_strong_random(&id, sizeof(id)))
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values"));
	for (int i = 0; i < 6; i++)
		id.data[i] = (unsigned char) (msecs >> (40 - 8 * i));
	id.data[6] = (id.data[6] & 0x0f) | 0x70;
	id.data[8] = (id.data[8] & 0x3f) | 0x80;
	return id;
}

/* Makes a letter with a new id, and no error yet. */
Letter *
letter_new(const char *projection, int version, const char *tenant, int64 seq_id)
{
	Letter *letter = palloc(sizeof(Letter));
	TimestampTz now = GetCurrentTimestamp();

	*letter = (Letter){.id = new_id(now),
					   .projection = projection,
					   .version = version,

					   .tenant = tenant,
					   .seq_id = seq_id,
					   .failed_at = now};
	return letter;
}

void
letter_set_error(Letter *letter, const ErrorData *error)
{
	letter->sqlstate = pstrdup(unpack_sql_state(error->sqlerrcode));
	letter->message = attempt_error_text(error);
	letter->context = attempt_error_context(error);
	letter->failed_at = GetCurrentTimestamp();
}

/* An SQLSTATE as ereport() takes it, or 0 if the text is none. */
int
letter_sqlerrcode(const char *sqlstate)
{
	if (sqlstate == NULL || strlen(sqlstate) != 5)
		return 0;
	return MAKE_SQLSTATE(sqlstate[0], sqlstate[1], sqlstate[2], sqlstate[3], sqlstate[4]);
}
