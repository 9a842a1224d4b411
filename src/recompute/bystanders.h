/*
 * bystanders.h
 *		Keeps a rebuild from changing tables that the projection does not own.
 */
#ifndef PD_BYSTANDERS_H
#define PD_BYSTANDERS_H

#include "catalog/projection.h"

extern List *bystanders_note(const Projection *projection);
extern void bystanders_check(const Projection *projection, List *bystanders);

#endif
