/*
 * document.h
 *		What makes a fold's rows Marten documents.
 */
#ifndef PD_DOCUMENT_H
#define PD_DOCUMENT_H

#include "rules/fidelity.h"
#include "rules/program.h"

typedef struct Document
{
	/* Columns of the row; -1 where the table lacks one. */
	int id;
	int data;
	int version; /* then a hidden one instead */
	int last_modified;
	int dotnet_type;
	int id_object;

	const char *id_key;
	const char *version_key;
	Datum dotnet_type_value;
	Datum empty_object;
	Expression *make_id_object;
	List *derived; /* Assignments, from the "columns" option */

	List *class_names; /* what T may be in Compacted<T> */
	RuleList snapshot;

	/* Only with a shape. */
	TupleDesc shape;
	ColumnRange attributes;
	Expression *unpack;
	Expression *pack;
	List *kept_attributes; /* Assignments of Id and Version */
	Fidelity *fidelities;  /* of each attribute */
	bool pack_each_event;
} Document;

/* Compiling, before and after the rules. */
extern int document_extra_columns(const Projection *projection);
extern void document_describe(Program *program);
extern void document_complete(Program *program);

#endif
