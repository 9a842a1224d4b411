/*
 * kinds.h
 *		The event stores that are recognized by their tables.
 */
#ifndef PD_KINDS_H
#define PD_KINDS_H

#include "store/store.h"

extern TableMap *kinds_recognize(const char *schema);

#endif
