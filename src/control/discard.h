/*
 * discard.h
 *		Giving up dead letters.
 */
#ifndef PD_DISCARD_H
#define PD_DISCARD_H

#include "utils/uuid.h"

#include "catalog/choice.h"

extern int64 discard_letters(Choice *choice, const pg_uuid_t *id, const char *stream);

#endif
