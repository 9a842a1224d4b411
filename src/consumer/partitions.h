/*
 * partitions.h
 *		Refusing a consumer whose events could change their partitions unnoticed.
 */
#ifndef PD_PARTITIONS_H
#define PD_PARTITIONS_H

#include "catalog/projection.h"

extern void partitions_check(const Projection *projection);
extern void partitions_check_store(const char *name);

#endif
