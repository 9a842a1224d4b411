/*
 * documents.h
 *		Marten's conventions for documents: their tables, columns, keys and snapshots.
 */
#ifndef PD_DOCUMENTS_H
#define PD_DOCUMENTS_H

#include "store/store.h"

#define DOCUMENT_VERSION_COLUMN "mt_version"
#define DOCUMENT_MODIFIED_COLUMN "mt_last_modified"
#define DOCUMENT_TYPE_COLUMN "mt_dotnet_type"

extern char *documents_json_key(JsonCasing casing, const char *pascal);
extern char *documents_table_name(const char *projection, int version);
extern List *documents_list_tables(const char *first);
extern List *documents_class_names(const char *projection, const char *table,
								   const char *dotnet_type);
extern bool documents_is_own_event(const char *type, size_t length);
extern bool documents_is_snapshot(const char *type, size_t length, List *class_names);

#endif
