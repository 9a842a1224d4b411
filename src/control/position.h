/*
 * position.h
 *		Setting a shard's position: its start, and a rewind.
 */
#ifndef PD_POSITION_H
#define PD_POSITION_H

#include "catalog/choice.h"

typedef struct Rewind
{
	int64 floor;
	TimestampTz time; /* instead of the floor, if has_time */
	bool has_time;
	bool keep_rows;
} Rewind;

typedef struct Rewound
{
	const char *shard;
	int64 previous;
	int64 position;
	int64 letters_deleted;
} Rewound;

extern bool position_seed(Projection *projection);
extern List *position_rewind(const Choice *choice, const Rewind *rewind);

#endif
