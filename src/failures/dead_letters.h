/*
 * dead_letters.h
 *		Which dead letters belong to which shard.
 */
#ifndef PD_DEAD_LETTERS_H
#define PD_DEAD_LETTERS_H

#include "catalog/shard.h"

/* Some of a projection's letters, by lane and then by number. */
typedef struct Letters
{
	LetterRef *items;
	int count;
} Letters;

/* How many letters there are with one address. */
typedef struct LetterTally
{
	uint64 id;
	Letter address; /* its projection, version, of_part and tenant */
	int64 count;
} LetterTally;

extern Projection *dead_letters_owner(List *projections, const Letter *letter);
extern void dead_letters_visit(const Projection *projection, LetterVisitor visit, void *arg);
extern List *dead_letters_tally(const Store *store);
extern List *dead_letters_tallies_of(List *tallies, const Projection *projection);

extern Letters dead_letters_read(const Projection *projection);
extern Letters dead_letters_of_lane(Letters letters, const Lane *lane);
extern Letters dead_letters_at(Letters of_lane, int64 seq_id);
extern Letters dead_letters_filter(Letters letters, List *numbers, const char *tenant);
extern List *dead_letters_numbers(Letters of_lane);
extern int64 dead_letters_delete(const Store *store, Letters letters);

extern Letter *dead_letters_make(const Lane *lane, const Projection *projection, int64 seq_id,
								 const ErrorData *error);

#endif
