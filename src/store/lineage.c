/*
 * lineage.c
 *		The id of an event that a handler appends, which tells how it came about.
 *
 * Handlers can feed each other for ever, across projections, tenants and
 * restarts, and only the event goes all that way.  The events table has no
 * column to spare, so such an event gets a uuid of version 8, whose layout is
 * ours to choose: a hash of the projection, the number of appends that led to
 * it, a signature, and 78 random bits.
 */
#include "postgres.h"

#include "store/lineage.h"

#define PROJECTION_BYTES 3
#define DEPTH_BYTE 5
#define SIGNATURE_BYTE 6

static const unsigned char signature[] = {0x8d, 0x70};

/* Which of an array's events is the cause is not known, so the least deep counts. */
pg_uuid_t
lineage_new_id(uint64 projection_id, const Event *causes, int count)
{
	int depth = count > 0 ? PG_UINT8_MAX - 1 : 0;
	pg_uuid_t id;

	for (int i = 0; i < count && depth > 0; i++)
		depth = Min(depth, lineage_depth(&causes[i]));
	if (!pg_strong_random(&id, sizeof(id)))
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values"));
	for (int i = 0; i < PROJECTION_BYTES; i++)
		id.data[i] = (unsigned char) (projection_id >> (8 * i));
	id.data[DEPTH_BYTE] = (unsigned char) (depth + 1);
	memcpy(&id.data[SIGNATURE_BYTE], signature, sizeof(signature));
	id.data[8] = (id.data[8] & 0x3f) | 0x80;
	return id;
}

/* 0 for an event that no handler has appended. */
int
lineage_depth(const Event *event)
{
	const pg_uuid_t *id = event->nulls[EVENT_ID] ? NULL : DatumGetUUIDP(event->values[EVENT_ID]);

	return id != NULL && memcmp(&id->data[SIGNATURE_BYTE], signature, sizeof(signature)) == 0
			   ? id->data[DEPTH_BYTE]
			   : 0;
}

/* For an event of a depth above 0. */
bool
lineage_is_by(const Event *event, uint64 projection_id)
{
	for (int i = 0; i < PROJECTION_BYTES; i++)
	{
		if (DatumGetUUIDP(event->values[EVENT_ID])->data[i] !=
			(unsigned char) (projection_id >> (8 * i)))
			return false;
	}
	return true;
}
