/*
 * rules.h
 *		The JSON form of a fold's rules.
 */
#ifndef PD_RULES_H
#define PD_RULES_H

#include "nodes/pg_list.h"

#define MAX_RULES 1000
#define MAX_RULES_BYTES (1024 * 1024)

#define OTHER_TYPES "*"

/* A rule as it was written. */
typedef struct RuleText
{
	const char *event_type;
	const char *label;
	const char *set; /* NULL if it deletes */
	const char *where;
	const char *key;
	bool inserts;
	bool only_inserts; /* "update": false */
} RuleText;

extern char *rules_normalize(const char *json);
extern List *rules_read(const char *json);
extern const char *rules_common_key(const char *json);

#endif
