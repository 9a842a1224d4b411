/*
 * terms.h
 *		What a projection needs of the rows that it has read.
 */
#ifndef PD_TERMS_H
#define PD_TERMS_H

#include "catalog/projection.h"

/* Whatever its terms, a projection with shards keeps the events that it has yet to read. */
typedef struct Terms
{
	bool keeps_state;	 /* otherwise it does not care what becomes of the rows that it has read */
	bool takes_all_rows; /* also those that are no events, and whatever their type */
	List *columns; /* the names of the table's columns that it reads, besides fields of the event */

	/*
	 * If set, an UPDATE or DELETE of rows that it has read is refused with this hint, unless its
	 * shard is stopped.  Dropped partitions, trim_store() and erase_stream() are never refused so.
	 */
	const char *refusal;
} Terms;

/* These take no composite, but each of its members. */
extern Terms terms_of(const Projection *projection);
extern uint32 terms_find_fields(const Projection *projection);
extern bool terms_is_concerned(const Projection *projection, uint32 fields);

#endif
