/*
 * matching.h
 *		Finds the elements of a changed array among those that it had before.
 */
#ifndef PD_MATCHING_H
#define PD_MATCHING_H

extern bool matching_is_same(NullableDatum a, NullableDatum b, Oid type);
extern int *matching_find(const NullableDatum *elements, int count, const NullableDatum *former,
						  int nformer, Oid type);

#endif
