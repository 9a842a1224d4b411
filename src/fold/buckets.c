/*
 * buckets.c
 *		A fold's keys, split by their hashes so that several processes can each compute some rows.
 *
 * Only one process can write in a transaction.  The others hand it their rows as
 * they would have written them, and it passes those on to its own storage.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "catalog/upcaster_table.h"
#include "fold/buckets.h"
#include "fold/row_order.h"
#include "fold/storage.h"
#include "rules/upcast.h"

/* The sections of a file of rows. */
#define SECTION_ROWS 0
#define SECTION_ARCHIVED 1

/* Precedes the tuple of an exported row. */
typedef struct RowHeader
{
	Row row; /* without its pointers */
	uint32 length;
} RowHeader;

/* Stands in for a fold's rows, and notes the buckets of the keys that it is asked for. */
typedef struct BucketNotes
{
	RowSet set;
	uint32 buckets;
} BucketNotes;

/* Is this a fold whose every row follows from that row's own events, with no other effect? */
bool
buckets_are_possible(const Applier *applier)
{
	const Fold *fold = (const Fold *) applier;

	if (applier->projection == NULL || !projection_is_fold(applier->projection))
		return false;
	return applier->buffers && !applier->shared_keys && !applier->retrying &&
		   fold->program->independent && expression_is_portable(&fold->program->environment) &&
		   fold->filter == NULL && fold->on_change == NULL &&
		   (fold->storage == NULL ||
			(fold->storage->check == NULL && (fold->storage->is_empty || fold->storage->id != 0)));
}

/* Differs between two processes' folds if either was opened after its definition had changed. */
uint64
buckets_fingerprint(const Fold *fold)
{
	const Projection *projection = fold->program->projection;
	const char *texts[] = {projection->handler,
						   projection->rules,
						   projection->key,
						   projection->shape,
						   projection->columns,
						   projection->dotnet_type,
						   projection->tenant_key,
						   projection->members_text,
						   projection->id_member,
						   projection->version_member,
						   projection->stream_type,
						   names_join(projection->delete_on),
						   names_join(projection->event_types),
						   names_join(projection->settings)};
	uint64 hash = hash_combine64(fold->program->target.relid, projection->owner);

	for (size_t i = 0; i < lengthof(texts); i++)
		hash = names_hash(texts[i] != NULL ? texts[i] : "", hash);
	foreach_ptr(Upcaster, upcaster, projection->store->upcasters)
		hash = names_hash(psprintf("%s %s %s", upcaster->event_type, upcaster->to_type,
								   upcaster->data != NULL ? upcaster->data : ""),
						  hash);
	return hash_combine64(hash, fold->program->environment.fields);
}

static Row *
note_bucket(RowSet *set, const Datum *key)
{
	((BucketNotes *) set)->buckets |= 1U << rows_bucket(rows_hash(set, key));
	return NULL;
}

/* Within an attempt of the fold: gives each event a bit for each bucket in which it could change a row. */
void
buckets_of_events(Fold *fold, Event *events, int count)
{
	BucketNotes notes = {.set.program = fold->program};
	uint32 *buckets = palloc(count * sizeof(uint32));
	RowSet *rows = fold->rows;
	Upcast *upcast = upcast_begin(&fold->base, events, count);
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);

	fold->rows = &notes.set;
	for (int i = 0; i < count; i++)
	{
		notes.buckets = 0;
		step_list_candidates(fold, &events[i], note_bucket);
		buckets[i] = notes.buckets;
	}
	fold->rows = rows;
	MemoryContextSwitchTo(caller);
	upcast_end(upcast);
	for (int i = 0; i < count; i++)
		events[i].buckets = buckets[i];
	applier_set_current(&fold->base, NULL, 0);
}

/* Puts the rows that the fold is about to write into a spool, with the streams that it would archive. */
void
buckets_export_rows(const Fold *fold, Spool *spool)
{
	/* That leaves less for the one process that can write. */
	row_order_sort(fold->program, fold->rows->rows);
	foreach_ptr(Row, row, fold->rows->rows)
	{
		HeapTuple tuple = heap_form_tuple(fold->program->target.desc, row->values, row->nulls);
		char *space = spool_reserve(spool, SECTION_ROWS,
									MAXALIGN(sizeof(RowHeader)) + MAXALIGN(tuple->t_len));

		CHECK_FOR_INTERRUPTS();
		*(RowHeader *) space = (RowHeader){*row, tuple->t_len};
		memcpy(space + MAXALIGN(sizeof(RowHeader)), tuple->t_data, tuple->t_len);
		heap_freetuple(tuple);
	}
	foreach_ptr(SeqRange, number, fold->archived)
		*(SeqRange *) spool_reserve(spool, SECTION_ARCHIVED, sizeof(SeqRange)) = *number;
}

/*
 * Writes the rows that another process has exported, using the current memory context.
 * That process could not lock what it read, so this fails if a stored row has changed since.
 */
void
buckets_import_rows(Fold *fold, const SpoolFile *file, SharedFileSet *files)
{
	const Program *program = fold->program;
	int ncolumns = program->environment.ncolumns;
	RowSet *set = rows_create(program, fold->storage, true);
	char *rows = spool_read(file, files, SECTION_ROWS);
	SeqRange *numbers = (SeqRange *) spool_read(file, files, SECTION_ARCHIVED);
	List *archived = NIL;

	for (Size at = 0; at < spool_section_size(file, SECTION_ROWS);)
	{
		RowHeader *header = (RowHeader *) (rows + at);
		HeapTupleData tuple = {.t_len = header->length,
							   .t_data =
								   (HeapTupleHeader) (rows + at + MAXALIGN(sizeof(RowHeader)))};
		Row *row = &header->row;

		CHECK_FOR_INTERRUPTS();
		row->values = palloc0(ncolumns * (sizeof(Datum) + sizeof(bool)));
		row->nulls = memset(row->values + ncolumns, true, ncolumns * sizeof(bool));
		heap_deform_tuple(&tuple, program->target.desc, row->values, row->nulls);
		set->rows = lappend(set->rows, row);
		at += MAXALIGN(sizeof(RowHeader)) + MAXALIGN(header->length);
	}
	for (Size i = 0; i < spool_section_size(file, SECTION_ARCHIVED) / sizeof(SeqRange); i++)
		archived = lappend(archived, &numbers[i]);
	if (archived != NIL && fold->storage == NULL)
		program->format->archive(program, fold->base.lane, archived);
	set->is_unlocked = true;
	storage_write(set);
}
