/*
 * needs.h
 *		Which rows of a replica its shards still need.
 */
#ifndef PD_NEEDS_H
#define PD_NEEDS_H

#include "store/lane.h"

/* The local number of a row that has none yet is 0. */
extern bool needs_row(const Lane *lane, int64 seq_id);
extern bool needs_all_from(const Lane *lane, int64 seq_id);
extern void needs_note_stream(const Lane *lane, int64 seq_id, Value stream, Value tenant);

#endif
