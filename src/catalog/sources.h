/*
 * sources.h
 *		The table that says which stores are mapped tables or replicas.
 */
#ifndef PD_SOURCES_H
#define PD_SOURCES_H

#include "store/store.h"

extern void sources_read(Store *store);
extern void sources_describe(Store *store);
extern void sources_save(const Store *store);
extern void sources_delete(const Store *store);

#endif
