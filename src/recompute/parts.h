/*
 * parts.h
 *		Scratch rows as values that can be stored, many to each.
 */
#ifndef PD_PARTS_H
#define PD_PARTS_H

#include "lib/stringinfo.h"

#include "catalog/slices.h"
#include "recompute/scratch.h"

typedef void (*PartSink)(Datum part, void *arg);

typedef struct PartWriter
{
	const Program *program;
	PartSink sink;
	void *arg;
	StringInfoData buffer;
} PartWriter;

extern PartWriter *parts_begin(const Scratch *scratch, PartSink sink, void *arg);
extern void parts_add(PartWriter *writer, const Row *row);
extern void parts_end(PartWriter *writer);

extern void parts_save(Scratch *scratch, const Slice *slice, PartSink sink, void *arg);
extern void parts_load(Scratch *scratch, bytea *part);

#endif
