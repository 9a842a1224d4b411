/*
 * members.c
 *		The members of a document that rules work on, from "members" or "shape".
 *
 * Either way they become columns of the row in memory, after the table's.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "documents/members.h"
#include "dotnet/dotnet.h"
#include "rules/fragment.h"

static TupleDesc
read_shape(const Projection *projection)
{
	Oid type = DatumGetObjectId(DirectFunctionCall1(regtypein, CStringGetDatum(projection->shape)));

	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("shape %s is not a composite type", projection->shape),
				errhint("Create one with CREATE TYPE ... AS (...), or pass members instead."));

	LockRelationOid(get_typ_typrelid(type), AccessShareLock);
	return lookup_rowtype_tupdesc_copy(type, -1);
}

COMPAT_NORETURN static void
refuse(const Fragment *fragment, int location)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("members can have only a name, a type, COLLATE, DEFAULT, NOT NULL and CHECK"),
			parser_errposition(fragment->state, location));
}

/* Returns the ColumnDefs and Constraints, and leaves the fragment open. */
static List *
parse_list(Fragment *fragment, const Scope *scope, const char *text)
{
	CreateStmt *create =
		(CreateStmt *) fragment_begin(fragment, scope, "CREATE TABLE t (", text, "\n)");

	if (!IsA(create, CreateStmt) || create->inhRelations != NIL || create->partspec != NULL ||
		create->options != NIL)
		refuse(fragment, -1);
	if (list_length(create->tableElts) > MaxHeapAttributeNumber)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("members can have at most %d entries", MaxHeapAttributeNumber));
	return create->tableElts;
}

static int
count_members(const Projection *projection)
{
	Scope scope = {.label = "members"};
	Fragment fragment;
	int count = 0;

	if (projection->members_text == NULL)
		return projection->shape != NULL ? read_shape(projection)->natts : 0;
	foreach_ptr(Node, element, parse_list(&fragment, &scope, projection->members_text))
		count += IsA(element, ColumnDef);
	fragment_end(&fragment);
	return count;
}

/* The columns that the members need in memory, with those of their states. */
int
members_count_columns(const Projection *projection)
{
	int count = count_members(projection);

	return count + (count + MEMBERS_PER_STATE - 1) / MEMBERS_PER_STATE;
}

/* The column of the member with exactly this name, or -1. */
int
members_find(const Program *program, const Members *members, const char *name)
{
	for (int i = members->range.first; i < members->range.end; i++)
	{
		const char *candidate = program->environment.columns[i].name;

		if (candidate != NULL && strcmp(candidate, name) == 0)
			return i;
	}
	return -1;
}

/* Adds a member as the row's next column.  Without a default of its own, it takes its domain's. */
static void
add_member(Program *program, Members *members, Form_pg_attribute attribute, Node *initial)
{
	int column = members->range.end++;

	if (attribute->attisdropped)
		return;
	if (initial == NULL && (initial = get_typdefault(attribute->atttypid)) != NULL)
		initial = parse_coerce(initial, attribute->atttypid, attribute->atttypmod);
	dotnet_check_type(attribute->atttypid, NameStr(attribute->attname));
	target_describe_column(&program->environment, column, attribute, initial);
	program->environment.columns[column].is_member = true;
	members->base_types[column - members->range.first] = getBaseType(attribute->atttypid);
}

static Node *
analyze_default(ParseState *state, Form_pg_attribute attribute, Node *raw)
{
	Node *source = transformExpr(state, raw, EXPR_KIND_UPDATE_SOURCE);
	Node *value =
		coerce_to_target_type(state, source, exprType(source), attribute->atttypid,
							  attribute->atttypmod, COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);

	if (value == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("member \"%s\" is of type %s but its default is of type %s",
					   NameStr(attribute->attname), format_type_be(attribute->atttypid),
					   format_type_be(exprType(source))),
				parser_errposition(state, exprLocation(source)));
	assign_expr_collations(state, value);
	return value;
}

/* Adds a member as the option "members" defines it, and returns its CHECK constraints. */
static List *
define_member(Program *program, Members *members, const Fragment *fragment, ColumnDef *definition)
{
	ParseState *state = fragment->state;
	TupleDesc desc = CreateTemplateTupleDesc(1);
	Constraint *nullness = NULL;
	Node *initial = NULL;
	List *checks = NIL;
	Oid type;
	int32 typmod;

	if (definition->typeName->setof || definition->fdwoptions != NIL)
		refuse(fragment, definition->location);
	if (members_find(program, members, definition->colname) >= 0)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("member \"%s\" is listed twice", definition->colname),
				parser_errposition(state, definition->location));
	typenameTypeIdAndMod(state, definition->typeName, &type, &typmod);
	TupleDescInitEntry(desc, 1, definition->colname, type, typmod, 0);
	TupleDescInitEntryCollation(desc, 1, GetColumnDefCollation(state, definition, type));
	CheckAttributeType(definition->colname, type, TupleDescAttr(desc, 0)->attcollation, NIL, 0);

	foreach_ptr(Constraint, constraint, definition->constraints)
	{
		bool of_nullness =
			constraint->contype == CONSTR_NULL || constraint->contype == CONSTR_NOTNULL;

		if ((of_nullness && nullness != NULL && nullness->contype != constraint->contype) ||
			(constraint->contype == CONSTR_DEFAULT && initial != NULL))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("conflicting declarations for member \"%s\"", definition->colname),
					parser_errposition(state, constraint->location));
		if (of_nullness)
			nullness = constraint;
		else if (constraint->contype == CONSTR_DEFAULT)
			initial = analyze_default(state, TupleDescAttr(desc, 0), constraint->raw_expr);
		else
		{
			if (constraint->conname == NULL)
				constraint->conname = definition->colname;
			checks = lappend(checks, constraint);
		}
	}
	add_member(program, members, TupleDescAttr(desc, 0), initial);
	program->environment.columns[members->range.end - 1].required =
		nullness != NULL && nullness->contype == CONSTR_NOTNULL;
	return checks;
}

static void
define_members(Program *program, Members *members)
{
	Scope scope = {.environment = &program->environment, .label = "members", .row_name = ""};
	List *constraints = NIL;
	Fragment fragment;

	foreach_ptr(Node, element, parse_list(&fragment, &scope, program->projection->members_text))
	{
		CHECK_FOR_INTERRUPTS();
		if (IsA(element, ColumnDef))
			constraints = list_concat(
				constraints, define_member(program, members, &fragment, (ColumnDef *) element));
		else
			constraints = lappend(constraints, element);
	}

	/* A check sees the members, and a default does not. */
	scope.readable = members->range;
	foreach_ptr(Constraint, constraint, constraints)
	{
		MemberCheck *check = palloc(sizeof(MemberCheck));
		Node *condition;

		if (!IsA(constraint, Constraint) || constraint->contype != CONSTR_CHECK)
			refuse(&fragment, IsA(constraint, Constraint) ? constraint->location : -1);
		condition = transformExpr(fragment.state, constraint->raw_expr, EXPR_KIND_WHERE);
		condition = coerce_to_boolean(fragment.state, condition, "CHECK");
		assign_expr_collations(fragment.state, condition);
		*check = (MemberCheck){constraint->conname, expression_plan(scope.environment, condition)};
		members->checks = lappend(members->checks, check);
	}
	fragment_end(&fragment);
}

/* Reads the members from "members" or "shape", and makes them the columns that the rules see. */
Members *
members_describe(Program *program)
{
	const Projection *projection = program->projection;
	Members *members = palloc0(sizeof(Members));
	int first = program->target.desc->natts;

	members->range = (ColumnRange){first, first};
	members->base_types = palloc0((program->environment.ncolumns - first) * sizeof(Oid));
	members->unwraps_lists = projection->members_text != NULL;
	if (projection->members_text != NULL)
	{
		define_members(program, members);
		program->scope.row_name = projection->name;
	}
	else
	{
		TupleDesc shape = read_shape(projection);

		for (int i = 0; i < shape->natts; i++)
			add_member(program, members, TupleDescAttr(shape, i), NULL);
		program->shape_relid = get_typ_typrelid(shape->tdtypeid);
		program->scope.row_name = get_rel_name(program->shape_relid);
	}

	for (int i = 0; i * MEMBERS_PER_STATE < members->range.end - first; i++)
		program->environment.columns[members->range.end + i] = HIDDEN_INT8_COLUMN;
	program->scope.readable = program->scope.assignable = members->range;
	return members;
}
