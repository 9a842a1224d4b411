/*
 * options.h
 *		From the arguments of a create function to a definition.
 */
#ifndef PD_OPTIONS_H
#define PD_OPTIONS_H

#include "api/args.h"
#include "catalog/projection.h"

extern Projection *options_read(const Args *args, Store *store, ProjectionKind kind);
extern Projection *options_read_composite(const Args *args, Store *store);

#endif
