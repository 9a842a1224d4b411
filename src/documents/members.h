/*
 * members.h
 *		The members of a document that rules work on, from "members" or "shape".
 */
#ifndef PD_MEMBERS_H
#define PD_MEMBERS_H

#include "rules/program.h"

/* Each has two bits in a hidden column; see documents/member_row.c. */
#define MEMBERS_PER_STATE 32

typedef struct MemberCheck
{
	const char *name; /* the constraint's, or its member's, or NULL */
	Expression *condition;
} MemberCheck;

typedef struct Members
{
	ColumnRange range; /* their columns, which those of the states follow */
	Oid *base_types;
	List *checks;
	bool unwraps_lists; /* a jsonb member reads Json.NET's "$values" as the list */
} Members;

extern int members_count_columns(const Projection *projection);
extern Members *members_describe(Program *program);
extern int members_find(const Program *program, const Members *members, const char *name);

#endif
