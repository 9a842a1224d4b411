/*
 * memory_rows.h
 *		Scratch rows that are kept in memory, for verify() and preview().
 */
#ifndef PD_MEMORY_ROWS_H
#define PD_MEMORY_ROWS_H

#include "recompute/scratch.h"

typedef struct MemoryRows
{
	RowStorage base;
	RowSet *kept; /* packed, as the table would store them */
} MemoryRows;

extern Scratch *memory_rows_open(MemoryRows *rows, const Extent *extent);
extern void memory_rows_clear(MemoryRows *rows);

#endif
