/*
 * letters.h
 *		Dead letters, in Marten's table and format.
 */
#ifndef PD_LETTERS_H
#define PD_LETTERS_H

#include "store/letter.h"
#include "store/store.h"

extern Value letters_to_json(const Store *store, const Letter *letter);
extern void letters_write(const Store *store, const pg_uuid_t *id, Value json, bool replace);
extern void letters_visit(const Store *store, const char *projection, LetterVisitor visit,
						  void *arg);
extern int64 letters_delete(const Store *store, const LetterRef *letters, int count);

#endif
