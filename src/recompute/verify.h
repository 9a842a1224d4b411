/*
 * verify.h
 *		Compares a fold's stored rows with what its events give.
 */
#ifndef PD_VERIFY_H
#define PD_VERIFY_H

#include "catalog/choice.h"

extern List *verify_rows(Choice *choice, const char *stream, const char *rules, const char *rows,
						 int64 max_rows);

#endif
