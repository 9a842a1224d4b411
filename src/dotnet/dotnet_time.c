/*
 * dotnet_time.c
 *		The text of .NET's dates, times and time spans.
 *
 * .NET counts in tenths of a microsecond, from the year 1 to 9999.  Reading
 * drops the seventh digit, as Npgsql does.  A cast from text rounds it instead,
 * which takes a MaxValue just out of range, so that value is written as MaxValue.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/settings.h"
#include "dotnet/dotnet_time.h"

/* 0001-01-01 and 10000-01-01, as the server counts. */
#define FIRST_DAY (-730119)
#define END_DAY 2921940
#define FIRST_TIME (FIRST_DAY * USECS_PER_DAY)
#define END_TIME (END_DAY * USECS_PER_DAY)

#define MAX_SPAN (PG_INT64_MAX / 10)
#define LAST_TIME_OF_DAY "23:59:59.9999999"

/* Is the type our domain utc_datetime, or made from it? */
bool
dotnet_time_is_utc(Oid type, Oid base_type)
{
	Oid wanted;

	if (base_type != TIMESTAMPTZOID || type == base_type)
		return false;
	wanted = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("utc_datetime"),
							 ObjectIdGetDatum(get_namespace_oid(EXTENSION_NAME, true)));
	while (OidIsValid(type) && type != wanted)
		type = GetSysCacheOid1(TYPEOID, Anum_pg_type_typbasetype, ObjectIdGetDatum(type));
	return OidIsValid(type);
}

/* Passes over text that fits the pattern, in which a digit stands for any up to itself. */
static bool
skip(const char **text, const char *pattern)
{
	const char *c = *text;

	for (; *pattern != '\0'; pattern++, c++)
	{
		if (isdigit((unsigned char) *pattern) ? *c < '0' || *c > *pattern : *c != *pattern)
			return false;
	}
	*text = c;
	return true;
}

/* Passes over a time of day, and says where its seventh digit is or would be. */
static bool
skip_time(const char **text, const char **cut)
{
	if (!skip(text, "19:59:59") && !skip(text, "23:59:59"))
		return false;
	if (skip(text, ".9"))
	{
		for (int digits = 1; digits < 6 && skip(text, "9"); digits++)
			;
	}
	*cut = *text;
	(void) skip(text, "9");
	return true;
}

static char *
span_to_sql(const char *text)
{
	bool negative = skip(&text, "-");
	size_t digits = strspn(text, "0123456789");
	long hours = 0;
	const char *time;
	const char *cut;

	if (digits > 0 && digits <= 8 && text[digits] == '.')
	{
		hours = strtol(text, NULL, 10) * HOURS_PER_DAY;
		text += digits + 1;
	}
	time = text;
	if (!skip_time(&text, &cut) || *text != '\0' || hours > MAX_SPAN / USECS_PER_HOUR)
		return NULL;

	/* In hours, since a day of an interval may have 23 or 25 of them. */
	return psprintf("%s%ld%.*s", negative ? "-" : "", hours + strtol(time, NULL, 10),
					(int) (cut - time) - 2, time + 2);
}

/* What the type's input function takes for this text, or NULL if .NET would not write it. */
char *
dotnet_time_to_sql(const char *text, Oid type)
{
	const char *rest = text;
	const char *zone;
	const char *cut;
	bool has_zone;

	if (type == INTERVALOID)
		return span_to_sql(text);
	if (type != TIMEOID && !skip(&rest, "9999-19-39"))
		return NULL;
	if (type == DATEOID)
		return *rest == '\0' ? pstrdup(text) : NULL;
	if ((type != TIMEOID && !skip(&rest, "T")) || !skip_time(&rest, &cut))
		return NULL;

	zone = rest;
	has_zone = type != TIMEOID &&
			   (skip(&rest, "Z") ||
				((skip(&rest, "+") || skip(&rest, "-")) &&
				 (skip(&rest, "09:59") || skip(&rest, "13:59") || skip(&rest, "14:00"))));
	if (*(has_zone ? rest : zone) != '\0' || (type == TIMESTAMPTZOID && !has_zone))
		return NULL;
	return psprintf("%.*s%s", (int) (cut - text), text, zone);
}

COMPAT_NORETURN static void
report_range(const char *value, const char *dotnet_type)
{
	ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("\"%s\" is out of range for .NET's %s", value, dotnet_type));
}

/* A point in time has no trailing zeros; the other types have seven digits or none. */
static char *
write_time(int64 usecs, bool trim)
{
	int seconds = (int) (usecs / USECS_PER_SEC);
	char *text = psprintf("%02d:%02d:%02d.%06d0", seconds / SECS_PER_HOUR,
						  seconds / SECS_PER_MINUTE % MINS_PER_HOUR, seconds % SECS_PER_MINUTE,
						  (int) (usecs % USECS_PER_SEC));
	char *end = usecs % USECS_PER_SEC == 0 ? strchr(text, '.') : text + strlen(text);

	while (trim && usecs % USECS_PER_SEC != 0 && end[-1] == '0')
		end--;
	*end = '\0';
	return text;
}

static char *
write_date(DateADT date)
{
	int year;
	int month;
	int day;

	if (DATE_NOT_FINITE(date))
		date = DATE_IS_NOBEGIN(date) ? FIRST_DAY : END_DAY - 1;
	if (date < FIRST_DAY || date >= END_DAY)
		report_range(DatumGetCString(DirectFunctionCall1(date_out, DateADTGetDatum(date))),
					 "dates");
	j2date(date + POSTGRES_EPOCH_JDATE, &year, &month, &day);
	return psprintf("%04d-%02d-%02d", year, month, day);
}

static char *
write_timestamp(Timestamp time, const char *zone)
{
	if (TIMESTAMP_IS_NOEND(time) || time == END_TIME)
		return psprintf("9999-12-31T" LAST_TIME_OF_DAY "%s", zone);
	if (TIMESTAMP_IS_NOBEGIN(time))
		time = FIRST_TIME;
	if (time < FIRST_TIME || time > END_TIME)
		report_range(DatumGetCString(DirectFunctionCall1(timestamp_out, TimestampGetDatum(time))),
					 "times");
	return psprintf("%sT%s%s",
					write_date((DateADT) (FIRST_DAY + (time - FIRST_TIME) / USECS_PER_DAY)),
					write_time((time - FIRST_TIME) % USECS_PER_DAY, true), zone);
}

static char *
write_span(Interval *span)
{
	int64 usecs;
	int64 size;

	/* These are the infinities, from PostgreSQL 17. */
	if (span->month == PG_INT32_MAX && span->day == PG_INT32_MAX && span->time == PG_INT64_MAX)
		return pstrdup("10675199.02:48:05.4775807");
	if (span->month == PG_INT32_MIN && span->day == PG_INT32_MIN && span->time == PG_INT64_MIN)
		return pstrdup("-10675199.02:48:05.4775808");

	if (span->month != 0)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("a TimeSpan cannot hold months or years"),
				errhint("Give the interval in days, hours, minutes and seconds."));
	if (pg_mul_s64_overflow(span->day, USECS_PER_DAY, &usecs) ||
		pg_add_s64_overflow(usecs, span->time, &usecs) || usecs > MAX_SPAN || usecs < -MAX_SPAN)
		report_range(DatumGetCString(DirectFunctionCall1(interval_out, IntervalPGetDatum(span))),
					 "TimeSpan");
	size = usecs < 0 ? -usecs : usecs;
	return psprintf("%s%s%s", usecs < 0 ? "-" : "",
					size >= USECS_PER_DAY ? psprintf("%d.", (int) (size / USECS_PER_DAY)) : "",
					write_time(size % USECS_PER_DAY, false));
}

/* With "utc", a timestamptz is written as a DateTime of that kind, else as a DateTimeOffset. */
char *
dotnet_time_write(Datum value, Oid type, bool utc)
{
	switch (type)
	{
		case TIMESTAMPTZOID:
			return write_timestamp(DatumGetTimestampTz(value), utc ? "Z" : "+00:00");
		case TIMESTAMPOID:
			return write_timestamp(DatumGetTimestamp(value), "");
		case DATEOID:
			return write_date(DatumGetDateADT(value));
		case TIMEOID:
			return DatumGetTimeADT(value) == USECS_PER_DAY
					   ? pstrdup(LAST_TIME_OF_DAY)
					   : write_time(DatumGetTimeADT(value), false);
		default:
			return write_span(DatumGetIntervalP(value));
	}
}

/* Npgsql sends MinValue and MaxValue as infinities, both to a column and in a query on it. */
Datum
dotnet_time_as_parameter(Datum value, Oid type)
{
	if (type == TIMESTAMPTZOID || type == TIMESTAMPOID)
	{
		Timestamp time = DatumGetTimestamp(value);

		if (time == FIRST_TIME || time == END_TIME - 1 || time == END_TIME)
			return TimestampGetDatum(time == FIRST_TIME ? DT_NOBEGIN : DT_NOEND);
	}
	else if (type == DATEOID)
	{
		DateADT date = DatumGetDateADT(value);

		if (date == FIRST_DAY || date == END_DAY - 1)
			return DateADTGetDatum(date == FIRST_DAY ? DATEVAL_NOBEGIN : DATEVAL_NOEND);
	}
	return value;
}
