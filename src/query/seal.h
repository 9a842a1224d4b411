/*
 * seal.h
 *		Tells the aggregate states that the extension has stored from forged ones.
 */
#ifndef PD_SEAL_H
#define PD_SEAL_H

#include "query/model.h"

extern char *seal_make_secret(void);
extern void seal_set(const Model *model, Datum *values, bool *nulls);
extern void seal_check(const Model *model, Datum *values, bool *nulls);

#endif
