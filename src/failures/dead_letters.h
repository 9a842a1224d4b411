/*
 * dead_letters.h
 *		Which dead letters belong to which shard.
 */
#ifndef PD_DEAD_LETTERS_H
#define PD_DEAD_LETTERS_H

#include "catalog/projection.h"
#include "store/letter.h"

extern Projection *dead_letters_owner(List *projections, const Letter *letter);
extern List *dead_letters_of_projection(List *all, const Projection *projection);
extern List *dead_letters_read(const Projection *projection);
extern List *dead_letters_of_tenant(List *letters, const char *tenant);
extern List *dead_letters_in_ranges(List *letters, List *ranges);
extern List *dead_letters_with_id(List *letters, const pg_uuid_t *id);
extern int64 dead_letters_delete(const Projection *projection, List *letters);
extern void dead_letters_delete_above(const Projection *projection, const char *tenant,
									  int64 floor);

#endif
