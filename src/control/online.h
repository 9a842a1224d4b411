/*
 * online.h
 *		Starting and cancelling an online rebuild, and waiting for a rebuild of either kind.
 */
#ifndef PD_ONLINE_H
#define PD_ONLINE_H

#include "catalog/choice.h"

extern void online_start(Choice *choice, bool force);
extern void online_check_none(const Projection *projection);
extern bool online_cancel(const Choice *choice);
extern bool online_wait(const Choice *choice, int64 timeout);

#endif
