/*
 * validate.h
 *		Checks a definition against the database and the other projections.
 */
#ifndef PD_VALIDATE_H
#define PD_VALIDATE_H

#include "catalog/projection.h"

extern List *validate_list_set_columns(const Projection *projection);
extern void validate_definition(Projection *projection);
extern void validate_composite(const Projection *composite);
extern void validate_tables_are_empty(const Projection *projection);
extern void validate_report_missing_documents(const Projection *projection);
extern void validate_parking(const Projection *runner);

#endif
