/*
 * queries.h
 *		What creating and replacing a query projection take besides its definition.
 */
#ifndef PD_QUERIES_H
#define PD_QUERIES_H

#include "catalog/projection.h"

extern Store *queries_provide_store(const char *query, const char *name);
extern void queries_add(Projection *projection);
extern void queries_check_start(bool has_started, const Projection *projection);
extern void queries_replace(Projection *projection, Projection *existing);

#endif
