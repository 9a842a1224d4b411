/*
 * retry.h
 *		Applying dead letters after all, or giving them up.
 */
#ifndef PD_RETRY_H
#define PD_RETRY_H

#include "catalog/choice.h"
#include "control/order.h"

extern List *retry_letters(const Choice *choice, const pg_uuid_t *id, bool out_of_order);
extern List *retry_release(const Choice *choice);

#endif
