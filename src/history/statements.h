/*
 * statements.h
 *		Guards the events against INSERT, UPDATE, DELETE and MERGE.
 */
#ifndef PD_STATEMENTS_H
#define PD_STATEMENTS_H

#include "base/attempt.h"

/* Why the extension itself removes events. */
typedef enum Removal
{
	REMOVAL_BY_USER,
	REMOVAL_TO_TRIM,
	REMOVAL_TO_ERASE /* neither refused nor recorded */
} Removal;

extern void statements_install_hooks(void);
extern void statements_remove(Removal why, Oid events, AttemptFunction function, void *arg);

#endif
