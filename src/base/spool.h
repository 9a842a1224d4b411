/*
 * spool.h
 *		Temporary files that one process writes in sections, and others read by the section.
 */
#ifndef PD_SPOOL_H
#define PD_SPOOL_H

#include "lib/stringinfo.h"
#include "storage/sharedfileset.h"

#define SPOOL_SECTIONS 34

/* A file that is being put together in memory. */
typedef struct Spool
{
	StringInfoData sections[SPOOL_SECTIONS];
	Size bytes;
} Spool;

/* What it takes to read a file. */
typedef struct SpoolFile
{
	uint32 number;
	uint32 offsets[SPOOL_SECTIONS + 1];
} SpoolFile;

extern Spool *spool_create(void);
extern void spool_clear(Spool *spool);
extern SpoolFile spool_write(const Spool *spool, SharedFileSet *files, uint32 number);
extern char *spool_read(const SpoolFile *file, SharedFileSet *files, int section);

/* Adds so many bytes to a section, for the caller to fill. */
static inline char *
spool_reserve(Spool *spool, int section, Size size)
{
	StringInfo buffer = &spool->sections[section];

	if (unlikely(size >= (Size) (buffer->maxlen - buffer->len)))
		enlargeStringInfo(buffer, (int) Min(size, (Size) PG_INT32_MAX));
	buffer->len += (int) size;
	spool->bytes += size;
	return buffer->data + buffer->len - size;
}

static inline Size
spool_section_size(const SpoolFile *file, int section)
{
	return file->offsets[section + 1] - file->offsets[section];
}

#endif
