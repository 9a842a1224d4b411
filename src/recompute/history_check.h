/*
 * history_check.h
 *		Keeps a rebuild from replacing rows whose events are gone.
 */
#ifndef PD_HISTORY_CHECK_H
#define PD_HISTORY_CHECK_H

#include "recompute/scratch.h"

#define HISTORY_REFUSE 0x01	 /* to replace rows whose events are gone */
#define HISTORY_WARN 0x02	 /* of archived streams */
#define HISTORY_REPLACE 0x04 /* the call is a replace, which cannot be forced */

extern void history_check(const Extent *extent, int flags);
extern void history_note_start(Projection *projection);

#endif
