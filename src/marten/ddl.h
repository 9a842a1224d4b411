/*
 * ddl.h
 *		Creates tables in the shape that Marten gives them.
 */
#ifndef PD_DDL_H
#define PD_DDL_H

#include "store/store.h"

extern void ddl_create_store(const char *schema, Tenancy tenancy, bool text_streams);
extern void ddl_create_letters_table(const char *schema, Oid owner);
extern void ddl_create_document_table(const Store *store, const char *schema, const char *name,
									  Oid id_type, bool tenanted);

#endif
