/*
 * args.h
 *		An SQL function's arguments, by name, and its result rows.
 */
#ifndef PD_ARGS_H
#define PD_ARGS_H

#include "fmgr.h"

#include "base/json.h"
#include "base/sql.h"

typedef struct Args
{
	FunctionCallInfo call;
	char **names;
	Oid *types;
} Args;

extern Args args_of(FunctionCallInfo call);
extern Args args_of_command(FunctionCallInfo call);

/* An argument that the function does not have is NULL. */
extern Value args_value(const Args *args, const char *name);
extern char *args_text(const Args *args, const char *name);
extern List *args_text_list(const Args *args, const char *name);
extern Oid args_type(const Args *args, const char *name);
extern int64 args_number(const Args *args, const char *name, int64 min, int64 max, int64 if_null);

/* These refuse NULL. */
extern Datum args_required(const Args *args, const char *name);
extern char *args_required_text(const Args *args, const char *name);
extern bool args_flag(const Args *args, const char *name);
extern int args_word(const Args *args, const char *name, const char *const *words);
extern int64 args_duration(const Args *args, const char *name);

extern void args_require_read_committed(const Args *args);
extern void args_return_row(FunctionCallInfo call, const Value *values);

static inline const pg_uuid_t *
args_uuid(const Args *args, const char *name)
{
	Value value = args_value(args, name);

	return value.isnull ? NULL : DatumGetUUIDP(value.datum);
}

#endif
