/*
 * row_keys.h
 *		The rows that events concern, as hashes.
 */
#ifndef PD_ROW_KEYS_H
#define PD_ROW_KEYS_H

#include "applier/applier.h"

extern void row_keys_list(Applier *applier, const Event *events, int count,
						  const KeyVisitor *visitor);

#endif
