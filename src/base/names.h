/*
 * names.h
 *		Shard identities, option words and the names of database objects.
 */
#ifndef PD_NAMES_H
#define PD_NAMES_H

#include "nodes/pg_list.h"

#define MAX_PROJECTION_NAME_BYTES 200
#define MAX_TENANT_BYTES 500

#define DEFAULT_TENANT "*DEFAULT*"

extern char *names_identity(const char *projection, int version);
extern char *names_with_tenant(const char *name, const char *tenant);
extern uint64 names_hash(const char *name, uint64 seed);
extern char *names_fold(const char *name);
extern bool names_match(const char *left, const char *right);
extern int names_compare(const char *left, const char *right);
extern bool names_contain(List *names, const char *name);
extern List *names_as_set(List *names);
extern char *names_trim(const char *text);
extern char *names_join(List *names);
extern int names_parse_word(const char *option, const char *word, const char *const *words);
extern char *names_of_relation(Oid relid);
extern Oid names_find_relation(const char *name, bool missing_ok);

#endif
