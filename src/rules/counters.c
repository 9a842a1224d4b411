/*
 * counters.c
 *		Refuses a sum that would start from NULL, and so stay NULL.
 *
 * A counter is a column that a rule computes from itself in such a way that NULL
 * gives NULL, as in "n = n + 1" or "log = log || e.type".
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "rules/counters.h"

/* The literal from which a counter of this type would usually start, or NULL, as for a date. */
static const char *
suggest_start(Oid type)
{
	type = getBaseType(type);
	if (type == JSONBOID)
		return "'[]'";
	if (type == TSVECTOROID || type == BYTEAOID)
		return "''";
	switch (TypeCategory(type))
	{
		case TYPCATEGORY_NUMERIC:
			return "0";
		case TYPCATEGORY_TIMESPAN:
			return "'0'";
		case TYPCATEGORY_STRING:
			return "''";
		case TYPCATEGORY_BOOLEAN:
			return "false";
		case TYPCATEGORY_ARRAY:
			return "'{}'";
		default:
			return NULL;
	}
}

/* Raises the error for a rule whose counter has no default, with the change that mends it. */
COMPAT_NORETURN static void
refuse(const Program *program, const Rule *rule, int index)
{
	const Column *column = &program->environment.columns[index];
	const char *start = suggest_start(column->type) != NULL ? suggest_start(column->type) : "...";
	char *remedy;

	if (!column->is_member)
		remedy = psprintf("ALTER TABLE %s ALTER %s SET DEFAULT %s;", program->target.name,
						  quote_identifier(column->name), start);
	else if (program->projection->shape == NULL)
		remedy = psprintf("Declare it in members as %s %s DEFAULT %s.",
						  quote_identifier(column->name), format_type_be(column->type), start);
	else
		remedy = psprintf("Give it a domain with DEFAULT %s in type %s, or write coalesce(%s, %s).",
						  start, program->projection->shape, quote_identifier(column->name), start);
	if (getBaseType(column->type) == JSONBOID)
		remedy = psprintf(column->is_member ? "%s For an object, write '{}'."
											: "%s -- or '{}' for an object",
						  remedy);
	ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			errmsg(column->is_member ? "member \"%s\" is computed from itself, but has no default"
									 : "column \"%s\" is computed from itself, but has no default",
				   column->name),
			errdetail("It would start as NULL, and stay NULL."), errhint("%s", remedy),
			errcontext("%s", rule->label));
}

/* Does a new row have a value in this column? */
static bool
has_default(const Column *column)
{
	const Expr *initial = column->initial != NULL ? column->initial->expr : NULL;

	return column->initial != NULL &&
		   !(initial != NULL && IsA(initial, Const) && ((const Const *) initial)->constisnull);
}

/* Would the rule add to a NULL in a row that it makes, with nothing to stop it? */
static bool
adds_to_new_row(const Rule *rule, const Assignment *assignment, const Column *column)
{
	return rule->inserts && assignment->own_use == OWN_ADDED_TO && !column->required &&
		   suggest_start(column->type) != NULL &&
		   !(rule->where != NULL && bms_is_member(assignment->column, rule->where->columns));
}

/*
 * Raises an error if one of the Rules, which are all that assign their columns, would
 * count from NULL.  It also marks the counters in which a NULL can only be a leftover.
 */
void
counters_check(const Program *program, List *rules)
{
	Bitmapset *set_afresh = NULL;
	Bitmapset *cleared = NULL;
	bool inserts = false;

	foreach_ptr(Rule, rule, rules)
	{
		CHECK_FOR_INTERRUPTS();
		inserts |= rule->inserts;
		foreach_ptr(Assignment, assignment, rule->set)
		{
			if (assignment->own_use == OWN_NOT_NEEDED)
				set_afresh = bms_add_member(set_afresh, assignment->column);
			if (assignment->may_clear)
				cleared = bms_add_member(cleared, assignment->column);
		}
	}

	foreach_ptr(Rule, rule, rules)
	{
		CHECK_FOR_INTERRUPTS();
		foreach_ptr(Assignment, assignment, rule->set)
		{
			int index = assignment->column;
			const Column *column = &program->environment.columns[index];
			bool only_counts = !bms_is_member(index, set_afresh);

			if (assignment->own_use < OWN_CHANGED)
				continue;
			if (has_default(column))
				assignment->needs_value = assignment->own_use == OWN_ADDED_TO && only_counts &&
										  !bms_is_member(index, cleared) && !column->required;
			else if ((only_counts && inserts) || adds_to_new_row(rule, assignment, column))
				refuse(program, rule, index);
		}
	}
}
