/*
 * format.c
 *		Marten's documents as a format of a fold's rows.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "documents/archive.h"
#include "documents/document.h"
#include "documents/document_lint.h"
#include "documents/document_row.h"
#include "documents/format.h"
#include "marten/conventions.h"
#include "rules/key.h"

/* Marten adds a table's partitioning columns to its primary key, but finds a document by its id. */
static bool
is_keyed_by_id(const Projection *projection, Relation table)
{
	return table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE &&
		   get_attnum(RelationGetRelid(table), "id") != InvalidAttrNumber &&
		   key_is_one_value(projection);
}

/* Marten's own events, Archived and Compacted<T>, concern a document whatever its rules list. */
static const RuleList *
classify(const Program *program, const char *type, size_t length, bool listed)
{
	const Document *document = document_of(program);

	if (document->owns_stream && conventions_is_archived(type, length))
		return listed ? &document->archived : &document->unlisted_archived;
	return conventions_is_snapshot(type, length, document->class_names) ? &document->snapshot
																		: NULL;
}

const RowFormat format_of_documents = {
	.fans_out = true,
	.count_extra_columns = document_extra_columns,
	.is_keyed_by_id = is_keyed_by_id,
	.before_rules = document_describe,
	.after_rules = document_complete,
	.lint = document_lint,
	.classify = classify,
	.has_event = document_row_has_event,
	.is_older = document_row_is_older,
	.start = document_row_start,
	.read = document_row_read,
	.assign = document_row_apply,
	.mark_deleted = document_row_mark_deleted,
	.pack = document_row_pack,
	.archive = archive_streams,
};
