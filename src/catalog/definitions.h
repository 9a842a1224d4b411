/*
 * definitions.h
 *		The tables of stores and projections.
 */
#ifndef PD_DEFINITIONS_H
#define PD_DEFINITIONS_H

#include "catalog/projection.h"

extern List *definitions_read_stores(uint64 generation);
extern List *definitions_read_bare_stores(void);
extern Store *definitions_find_store(List *stores, const char *name);
extern bool definitions_are_lost(void);
extern void definitions_save_store(const Store *store);
extern void definitions_release_store(const Store *store);
extern void definitions_delete_store(const Store *store);

extern List *definitions_read_projections(List *stores);
extern Value definitions_get_column(const Projection *projection, const char *column);
extern List *definitions_list_changes(const Projection *projection);
extern void definitions_save_projection(const Projection *projection);
extern void definitions_delete_projection(const Projection *projection);

#endif
