/*
 * row_keys.h
 *		The rows that events concern, as hashes.
 */
#ifndef PD_ROW_KEYS_H
#define PD_ROW_KEYS_H

#include "applier/applier.h"
#include "rules/program.h"

extern void row_keys_list(Applier *applier, const Event *events, int count,
						  const KeyVisitor *visitor);
extern bool row_keys_look_up(const Program *program);

#endif
