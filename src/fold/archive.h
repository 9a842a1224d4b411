/*
 * archive.h
 *		Archives the streams whose documents have met an Archived event.
 */
#ifndef PD_ARCHIVE_H
#define PD_ARCHIVE_H

#include "fold/step.h"

extern void archive_streams(Fold *fold);

#endif
