/*
 * archive.h
 *		Archives the streams whose documents have met an Archived event.
 */
#ifndef PD_ARCHIVE_H
#define PD_ARCHIVE_H

#include "rules/program.h"

extern void archive_streams(const Program *program, const Lane *lane, List *events);

#endif
