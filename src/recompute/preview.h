/*
 * preview.h
 *		What a fold makes of one stream, starting from nothing.
 */
#ifndef PD_PREVIEW_H
#define PD_PREVIEW_H

#include "catalog/choice.h"

typedef struct PreviewStep
{
	int64 seq_id;
	int64 version;
	char *type;
	const char *outcome;
	Datum row; /* jsonb, or 0 if there is none */
	char *error;
} PreviewStep;

extern List *preview_stream(Choice *choice, const char *stream);

#endif
