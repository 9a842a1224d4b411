/*
 * fidelity.h
 *		Whether a value is the same after a trip through JSON.
 */
#ifndef PD_FIDELITY_H
#define PD_FIDELITY_H

#include "catalog/pg_attribute.h"

typedef enum Fidelity
{
	FIDELITY_EXACT,
	FIDELITY_JSONB,	 /* but for a JSON null, which comes back as NULL */
	FIDELITY_ARRAY,	 /* but for its bounds */
	FIDELITY_FLOAT4, /* but for the sign of zero */
	FIDELITY_FLOAT8,
	FIDELITY_UNKNOWN
} Fidelity;

extern Fidelity fidelity_of_attribute(Form_pg_attribute attribute);
extern bool fidelity_holds(Fidelity fidelity, Datum value);

#endif
