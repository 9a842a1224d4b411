/*
 * documents.h
 *		Marten's conventions for documents: their tables, columns, keys, snapshots and archiving.
 */
#ifndef PD_DOCUMENTS_H
#define PD_DOCUMENTS_H

#include "base/sql.h"
#include "store/store.h"

#define DOCUMENT_VERSION_COLUMN "mt_version"
#define DOCUMENT_MODIFIED_COLUMN "mt_last_modified"
#define DOCUMENT_TYPE_COLUMN "mt_dotnet_type"
#define DOCUMENT_SUBCLASS_COLUMN "mt_doc_type"
#define DOCUMENT_DELETED_COLUMN "mt_deleted"
#define DOCUMENT_DELETED_AT_COLUMN "mt_deleted_at"

typedef struct DocumentColumn
{
	const char *name;
	Oid type;
} DocumentColumn;

/* The metadata that Marten takes from the session that writes; ended by one without a name. */
extern const DocumentColumn documents_session_columns[];

extern char *documents_json_key(JsonCasing casing, const char *pascal);
extern char *documents_table_name(const char *projection, int version);
extern List *documents_list_tables(const char *first);
extern List *documents_class_names(const char *projection, const char *table,
								   const char *dotnet_type);
extern bool documents_is_own_event(const char *type, size_t length);
extern bool documents_is_snapshot(const char *type, size_t length, List *class_names);
extern bool documents_is_own_column(const char *name);

extern bool documents_is_archived(const char *type, size_t length);
extern bool documents_is_archived_class(const char *dotnet_type);
extern bool documents_lock_stream(const Store *store, Value stream, const char *tenant);
extern void documents_archive_stream(const Store *store, Value stream, const char *tenant);

#endif
