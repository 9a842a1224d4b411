/*
 * hot_cold.c
 *		Recognizing Marten's own daemon by its advisory lock.
 *
 * In HotCold mode, the leader holds one lock for each store-wide shard.  Its
 * key is a hash of the UTF-16 units of "schema:identity", plus a constant.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/locks.h"
#include "marten/hot_cold.h"

#define HASH_SEED 352654597U
#define HASH_MULTIPLIER 1566083941U
#define DAEMON_LOCK_ID 4444U

typedef struct NameHash
{
	uint32 halves[2];
	int units;
} NameHash;

static void
add_unit(NameHash *hash, uint32 unit)
{
	uint32 *half = &hash->halves[hash->units++ % 2];

	*half = (*half * 33) ^ unit;
}

static int64
lock_key(const char *text)
{
	const unsigned char *utf8 =
		(unsigned char *) pg_server_to_any(text, (int) strlen(text), PG_UTF8);
	NameHash hash = {{HASH_SEED, HASH_SEED}, 0};
	uint32 sum;

	for (; *utf8 != '\0'; utf8 += pg_utf_mblen(utf8))
	{
		uint32 code = utf8_to_unicode(utf8);

		if (code > 0xFFFF)
			add_unit(&hash, 0xD800 + ((code - 0x10000) >> 10));
		add_unit(&hash, code > 0xFFFF ? 0xDC00 + (code & 0x3FF) : code);
	}
	sum = hash.halves[0] + hash.halves[1] * HASH_MULTIPLIER;
	return (int32) (((int32) sum < 0 ? -sum : sum) + DAEMON_LOCK_ID);
}

/* Does another session hold the lock under which Marten runs this shard? */
bool
hot_cold_is_locked(const Store *store, const char *identity)
{
	uint64 key = (uint64) lock_key(psprintf("%s:%s", store->name, identity));
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (key >> 32), (uint32) key, 1);
	return locks_list_conflicts(&tag, ShareLock) != NIL;
}
