/*
 * dotnet_time.h
 *		The text of .NET's dates, times and time spans.
 */
#ifndef PD_DOTNET_TIME_H
#define PD_DOTNET_TIME_H

#include "catalog/pg_type_d.h"

static inline bool
dotnet_time_is_type(Oid type)
{
	return type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID || type == TIMEOID ||
		   type == INTERVALOID;
}

extern bool dotnet_time_is_utc(Oid type, Oid base_type);
extern char *dotnet_time_to_sql(const char *text, Oid type);
extern char *dotnet_time_write(Datum value, Oid type, bool utc);
extern Datum dotnet_time_as_parameter(Datum value, Oid type);

#endif
