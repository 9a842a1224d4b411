/*
 * sql.h
 *		Running one SQL statement with parameters, and reading its rows.
 */
#ifndef PD_SQL_H
#define PD_SQL_H

#include "access/htup_details.h"
#include "access/tupdesc.h"
#include "catalog/pg_type_d.h"
#include "utils/builtins.h"
#include "utils/snapshot.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#define SQL_MAX_ARGS 48

/* A typed value that may be NULL: a parameter, or a column of a result set. */
typedef struct Value
{
	Oid type;
	Datum datum;
	bool isnull;
} Value;

/* A list of values, ended by one without a type. */
#define VALUES(...) ((const Value[]){__VA_ARGS__, {.type = InvalidOid}})
#define NO_MORE_VALUES ((Value){.type = InvalidOid})

/* Rows, in the memory context that was current when the statement ran. */
typedef struct SqlResult
{
	uint64 count; /* rows returned, or written */
	TupleDesc desc;
	HeapTuple *tuples;
	uint64 next_row;
	int first_column; /* where the getters begin in each row */
	int next_column;
} SqlResult;

/* As the role argument: no switch, and the transaction's own snapshot rules. */
#define SQL_AS_CALLER InvalidOid

extern SqlResult sql_run(Oid role, const char *sql, const Value *args);
extern SqlResult sql_run_once(Oid role, const char *sql, const Value *args);

/* Gets a result that stands on one row, in a memory context that is reset afterwards. */
typedef void (*SqlVisitor)(SqlResult *row, void *arg);

extern void sql_visit(Oid role, const char *sql, const Value *args, Snapshot snapshot,
					  SqlVisitor visit, void *arg);
extern Snapshot sql_snapshot(void);
extern bool sql_is_as_of(void);
extern void sql_as_of(Snapshot snapshot, void (*function)(void *arg), void *arg);

/* sql_next() moves to the next row; each getter takes its next column. */
extern bool sql_next(SqlResult *result);
extern SqlResult *sql_skip_to(SqlResult *result, const char *column);
extern Value sql_value(SqlResult *result);
extern char *sql_text(SqlResult *result);
extern List *sql_text_list(SqlResult *result);
extern int64 sql_int8_or(SqlResult *result, int64 if_null);

/* These give zero for NULL. */
#define sql_int8(result) sql_int8_or(result, 0)
#define sql_time(result) sql_int8_or(result, 0)
#define sql_int4(result) DatumGetInt32(sql_value(result).datum)
#define sql_bool(result) DatumGetBool(sql_value(result).datum)

extern Value value_text_list(List *strings);
extern List *value_to_text_list(Datum array);
extern Value value_int8_array(Datum *numbers, int count);
extern Value value_oid_list(List *oids);
extern Value value_jsonb(const char *json);
extern Value value_interval(int64 usecs);

static inline Value
value_of(Oid type, Datum datum)
{
	return (Value){type, datum, false};
}

static inline Value
value_null(Oid type)
{
	return (Value){type, (Datum) 0, true};
}

static inline Value
value_if(bool present, Value value)
{
	return present ? value : value_null(value.type);
}

static inline Value
value_text(const char *string)
{
	return string != NULL ? value_of(TEXTOID, CStringGetTextDatum(string)) : value_null(TEXTOID);
}

static inline Value
value_uuid(const pg_uuid_t *uuid)
{
	return (Value){UUIDOID, PointerGetDatum(uuid), uuid == NULL};
}

/* Zero stands for no time. */
static inline Value
value_time(TimestampTz time)
{
	return value_if(time != 0, value_of(TIMESTAMPTZOID, TimestampTzGetDatum(time)));
}

/* Zero stands for no number. */
static inline Value
value_nonzero(int32 number)
{
	return value_if(number != 0, value_of(INT4OID, Int32GetDatum(number)));
}

#define value_bool(x) value_of(BOOLOID, BoolGetDatum(x))
#define value_int4(x) value_of(INT4OID, Int32GetDatum(x))
#define value_int8(x) value_of(INT8OID, Int64GetDatum(x))
#define value_float8(x) value_of(FLOAT8OID, Float8GetDatum(x))
#define value_role(x) value_of(REGROLEOID, ObjectIdGetDatum(x))

#endif
