/*
 * preview.h
 *		What a fold makes of one stream, starting from nothing.
 */
#ifndef PD_PREVIEW_H
#define PD_PREVIEW_H

#include "catalog/choice.h"
#include "fold/step.h"

typedef struct PreviewStep
{
	int64 seq_id;
	int64 version;
	char *type;
	FoldChange change;
	char *error;
} PreviewStep;

extern List *preview_stream(Choice *choice, const char *stream);

#endif
