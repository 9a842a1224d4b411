/*
 * mark_row.h
 *		How far Marten's HighWaterMark row may follow a mark.
 */
#ifndef PD_MARK_ROW_H
#define PD_MARK_ROW_H

#include "store/ledger.h"

extern TimestampTz mark_row_write(const Lane *lane, const MarkNews *news,
								  const Telemetry *telemetry);

#endif
