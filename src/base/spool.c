/*
 * spool.c
 *		Temporary files that one process writes in sections, and others read by the section.
 *
 * A section is read and written with one call, where a BufFile would take one for
 * each page.  The files go with their set.
 */
#include "postgres.h"

#include <fcntl.h>

#include "utils/wait_event.h"

#include "base/spool.h"

/* It lives in the current memory context. */
Spool *
spool_create(void)
{
	Spool *spool = palloc0(sizeof(Spool));

	for (int i = 0; i < SPOOL_SECTIONS; i++)
		initStringInfo(&spool->sections[i]);
	return spool;
}

/* Empties it for the next file, which may well need as much memory. */
void
spool_clear(Spool *spool)
{
	for (int i = 0; i < SPOOL_SECTIONS; i++)
		resetStringInfo(&spool->sections[i]);
	spool->bytes = 0;
}

/* Writes a file under a number that no other in the set has. */
SpoolFile
spool_write(const Spool *spool, SharedFileSet *files, uint32 number)
{
	File file = FileSetCreate(&files->fs, psprintf("%u", number));
	SpoolFile written = {.number = number};

	if (spool->bytes > PG_UINT32_MAX)
		elog(ERROR, "spool of %zu bytes is too large", spool->bytes);
	for (int i = 0; i < SPOOL_SECTIONS; i++)
	{
		const StringInfoData *section = &spool->sections[i];

		if (section->len > 0 && FileWrite(file, section->data, section->len, written.offsets[i],
										  WAIT_EVENT_BUFFILE_WRITE) != section->len)
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not write to file \"%s\": %m", FilePathName(file)));
		written.offsets[i + 1] = written.offsets[i] + section->len;
	}
	FileClose(file);
	return written;
}

/* Reads a section into the current memory context.  NULL if it is empty. */
char *
spool_read(const SpoolFile *file, SharedFileSet *files, int section)
{
	int size = (int) spool_section_size(file, section);
	char *contents;
	File opened;

	if (size == 0)
		return NULL;
	contents = palloc(size);
	opened = FileSetOpen(&files->fs, psprintf("%u", file->number), O_RDONLY);
	if (opened <= 0 ||
		FileRead(opened, contents, size, file->offsets[section], WAIT_EVENT_BUFFILE_READ) != size)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read temporary file %u: %m", file->number));
	FileClose(opened);
	return contents;
}
