/*
 * shape.h
 *		Reads the shape of a Marten event store from the system catalogs.
 */
#ifndef PD_SHAPE_H
#define PD_SHAPE_H

#include "store/store.h"

extern void shape_describe(Store *store);

#endif
