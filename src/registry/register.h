/*
 * register.h
 *		Adding and replacing a projection.
 */
#ifndef PD_REGISTER_H
#define PD_REGISTER_H

#include "catalog/projection.h"

/* What a create call says besides the definition. */
typedef struct Registration
{
	bool replace;
	bool keep_rows;
	const char *target; /* of a document projection; NULL for its default */
	Oid id_type;		/* of that table, or InvalidOid */
} Registration;

/* The caller holds LOCK_DEFINITIONS. */
extern void register_projection(Projection *projection, const Registration *registration);

#endif
