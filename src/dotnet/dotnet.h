/*
 * dotnet.h
 *		SQL values from and to the JSON of System.Text.Json and Json.NET.
 */
#ifndef PD_DOTNET_H
#define PD_DOTNET_H

#include "base/json_build.h"

/* The JSON that a value was made from.  What is still the same keeps its spelling. */
typedef struct Origin
{
	const JsonbValue *json;	   /* NULL if there is none */
	bool stored;			   /* in the document; else only .NET's own spellings are kept */
	const NullableDatum *read; /* what dotnet_read() makes of it, if that is at hand */
} Origin;

#define NO_ORIGIN ((Origin){NULL, false, NULL})

/* dotnet_read.c */
extern JsonbContainer *dotnet_list(const JsonbValue *json);
extern NullableDatum dotnet_read(const JsonbValue *json, Oid type, int32 typmod);

/* dotnet_write.c */
extern JsonbValue dotnet_write(NullableDatum value, Oid type, int32 typmod, Origin origin);
extern bool dotnet_is_exact(Datum value, Oid base_type);
extern void dotnet_check_type(Oid type, const char *member);

#endif
