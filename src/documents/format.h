/*
 * format.h
 *		Marten's documents as a format of a fold's rows.  Other folders know them by this alone.
 */
#ifndef PD_FORMAT_H
#define PD_FORMAT_H

#include "rules/program.h"

extern const RowFormat format_of_documents;

#endif
