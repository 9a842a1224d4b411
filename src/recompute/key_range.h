/*
 * key_range.h
 *		Which rows of a fold the events between two times can have fed.
 */
#ifndef PD_KEY_RANGE_H
#define PD_KEY_RANGE_H

#include "recompute/scratch.h"

typedef struct KeyRange KeyRange;

extern KeyRange *key_range_make(const Scratch *scratch, TimestampTz first, TimestampTz last);
extern bool key_range_contains(const KeyRange *range, const Datum *row);

#endif
