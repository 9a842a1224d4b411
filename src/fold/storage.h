/*
 * storage.h
 *		Loads and writes a fold's rows, many to a statement.
 */
#ifndef PD_STORAGE_H
#define PD_STORAGE_H

#include "fold/rows.h"

extern void storage_load(RowSet *set);
extern void storage_load_unlocked(RowSet *set);
extern void storage_write(RowSet *set);

#endif
