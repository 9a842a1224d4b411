/*
 * table.h
 *		Any append-only table as a source, through a map from its rows to events.
 */
#ifndef PD_TABLE_H
#define PD_TABLE_H

#include "store/source.h"

extern const SourceRoutine table_source;

#endif
