/*
 * hot_cold.h
 *		Recognizing Marten's own daemon by its advisory lock.
 */
#ifndef PD_HOT_COLD_H
#define PD_HOT_COLD_H

#include "store/store.h"

extern bool hot_cold_is_locked(const Store *store, const char *identity);

#endif
