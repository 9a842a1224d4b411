/*
 * routines.h
 *		The callbacks through which the rest of the extension reaches a Marten store.
 */
#ifndef PD_ROUTINES_H
#define PD_ROUTINES_H

#include "store/ledger.h"
#include "store/source.h"

extern const SourceRoutine marten_source;
extern const LedgerRoutine marten_ledger;

#endif
