/*
 * conventions.h
 *		Marten's conventions for documents: their tables, columns, keys, snapshots and archiving.
 */
#ifndef PD_CONVENTIONS_H
#define PD_CONVENTIONS_H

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
extern const DocumentColumn conventions_session_columns[];

extern char *conventions_json_key(JsonCasing casing, const char *pascal);
extern char *conventions_table_name(const char *projection, int version);
extern List *conventions_list_tables(const char *first);
extern List *conventions_class_names(const char *projection, const char *table,
									 const char *dotnet_type);
extern bool conventions_is_own_event(const char *type, size_t length);
extern bool conventions_is_snapshot(const char *type, size_t length, List *class_names);
extern bool conventions_is_own_column(const char *name);

extern bool conventions_is_archived(const char *type, size_t length);
extern bool conventions_is_archived_class(const char *dotnet_type);
extern bool conventions_lock_stream(const Store *store, Value stream, const char *tenant);
extern void conventions_archive_stream(const Store *store, Value stream, const char *tenant);

#endif
