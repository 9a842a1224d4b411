/*
 * rights.h
 *		What the caller may see and do.
 */
#ifndef PD_RIGHTS_H
#define PD_RIGHTS_H

#include "catalog/projection.h"

extern bool rights_may_monitor(void);
extern bool rights_may_read(const Store *store);
extern bool rights_may_control(const Projection *projection);
extern bool rights_may_inspect(const Projection *projection);
extern bool rights_may_await(const Projection *projection);
extern void rights_check_store_owner(const Store *store);

#endif
