/*
 * memo.h
 *		What one module remembers about the stores, lanes or projections of this process.
 */
#ifndef PD_MEMO_H
#define PD_MEMO_H

#include "utils/hsearch.h"

/* Zeroed, it is empty. */
typedef struct Memo
{
	uint64 generation;
	MemoryContext context;
	HTAB *entries;
} Memo;

extern void *memo_get(Memo *memo, uint64 generation, uint64 id, Size size);

#endif
