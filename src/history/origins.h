/*
 * origins.h
 *		Keeps a fold's target from becoming a store.
 */
#ifndef PD_ORIGINS_H
#define PD_ORIGINS_H

#include "catalog/projection.h"

extern void origins_check_store(const Store *store);

#endif
