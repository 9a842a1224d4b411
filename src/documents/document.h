/*
 * document.h
 *		What makes a fold's rows Marten documents.
 */
#ifndef PD_DOCUMENT_H
#define PD_DOCUMENT_H

#include "utils/jsonb.h"

#include "documents/members.h"

typedef struct Document
{
	/* Columns of the row; -1 where the table lacks one. */
	int id;
	int id_json; /* hidden */
	int data;
	int version;	 /* then a hidden one instead */
	int version_tag; /* a version that is a uuid, as in the table of an EventProjection */
	int last_modified;
	int dotnet_type;
	int deleted;
	int deleted_at;
	List *cleared; /* those that each write sets to NULL */
	bool revives;  /* each write takes back a soft delete */

	const char *id_key;
	const char *version_key; /* NULL if the document has no revision */
	bool version_is_named;	 /* by the user, and so filled whatever it holds */
	bool skips_inline;		 /* passes over the events that its version covers */
	Datum dotnet_type_value;
	Datum empty_object;
	List *derived; /* Assignments, from the "columns" option */

	/* For Marten's own events. */
	bool owns_stream;  /* it is a single-stream aggregate, which they concern */
	List *class_names; /* what T may be in Compacted<T> */
	RuleList snapshot;
	RuleList archived;			/* if the projection's rules take that event */
	RuleList unlisted_archived; /* if they do not */

	/* Not with an evolve function. */
	Members *members;
	List *revision; /* the Assignment of that member, if it is one */
	bool pack_each_event;
} Document;

/* Compiling, before and after the rules. */
extern int document_extra_columns(const Projection *projection);
extern void document_describe(Program *program);
extern void document_complete(Program *program);

static inline Document *
document_of(const Program *program)
{
	return program->details;
}

#endif
