/*
 * memo.c
 *		What one module remembers about the stores, lanes or projections of this process.
 *
 * The definitions are read again whenever one changes, and each copy has a
 * generation.  A memo holds for one generation, so nothing in it outlives its
 * subject, and the definitions need not know who remembers what.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/memo.h"

typedef struct MemoEntry
{
	uint64 id;
	void *value;
} MemoEntry;

/*
 * Returns the value that a memo keeps for an id, zeroed if it is new.  The caller may
 * allocate what belongs to the value in the value's memory context.
 *
 * Asking with another generation empties the memo, but old values stay valid until the
 * transaction ends.  Generation 0 is that of a definition which is not stored, and always
 * gets a new value.
 */
void *
memo_get(Memo *memo, uint64 generation, uint64 id, Size size)
{
	MemoEntry *entry;

	Assert(TopTransactionContext != NULL);
	if (generation == 0)
		return MemoryContextAllocZero(TopTransactionContext, size);
	if (memo->generation != generation)
	{
		HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(MemoEntry)};

		if (memo->context != NULL)
			MemoryContextSetParent(memo->context, TopTransactionContext);
		*memo = (Memo){0};
		memo->context = control.hcxt =
			AllocSetContextCreate(TopMemoryContext, "projection_daemon memo", ALLOCSET_SMALL_SIZES);
		memo->entries = hash_create("projection_daemon memo", 8, &control,
									HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		memo->generation = generation;
	}
	entry = hash_search(memo->entries, &id, HASH_FIND, NULL);
	if (entry == NULL)
	{
		void *value = MemoryContextAllocZero(memo->context, size);

		entry = hash_search(memo->entries, &id, HASH_ENTER, NULL);
		entry->value = value;
	}
	return entry->value;
}
