/*
 * own_ledger.h
 *		Positions and dead letters in the extension's own tables.
 */
#ifndef PD_OWN_LEDGER_H
#define PD_OWN_LEDGER_H

#include "store/ledger.h"

extern const LedgerRoutine own_ledger;

extern void own_ledger_forget(const Store *store);

#endif
