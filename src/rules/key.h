/*
 * key.h
 *		How an event finds its rows.
 */
#ifndef PD_KEY_H
#define PD_KEY_H

#include "rules/program.h"

extern const Key *key_compile(Program *program, const char *text, const char *label);
extern bool key_is_one_value(const Projection *projection);
extern Oid key_document_type(const Projection *projection);

#endif
