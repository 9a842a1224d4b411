/*
 * compile.c
 *		Compiles a fold, and keeps the result until the catalogs change.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/changes.h"
#include "base/memo.h"
#include "base/names.h"
#include "rules/compile.h"
#include "rules/counters.h"
#include "rules/key.h"
#include "rules/rules.h"

static Rule *
compile_rule(Program *program, const RuleText *text)
{
	Rule *rule = palloc0(sizeof(Rule));
	Scope scope = program->scope;

	rule->label = scope.label = text->label;
	rule->deletes = text->set == NULL;
	rule->inserts = text->inserts && !rule->deletes;
	rule->only_inserts = text->only_inserts;
	program->deletes |= rule->deletes;
	if (text->set != NULL && names_trim(text->set)[0] != '\0')
		rule->set = parse_assignments(&scope, text->set);

	scope.label = psprintf("\"where\" of %s", text->label);
	if (text->where != NULL)
		rule->where = parse_condition(&scope, text->where);

	if (text->key != NULL)
		rule->key = key_compile(program, text->key, psprintf("\"key\" of %s", text->label));
	else
	{
		/* Not before it is needed: a table with a composite key has no default. */
		if (program->key == NULL)
			program->key = key_compile(program, program->projection->key, "key");
		rule->key = program->key;
	}
	return rule;
}

/* Compiles all rules, and groups them by event type. */
static void
compile_rules(Program *program)
{
	RuleList *list = NULL;
	List *all = NIL;

	foreach_ptr(RuleText, text, rules_read(program->projection->rules))
	{
		CHECK_FOR_INTERRUPTS();
		if (list == NULL || strcmp(list->type, text->event_type) != 0)
		{
			list = palloc0(sizeof(RuleList));
			list->type = text->event_type;
			list->length = strlen(list->type);
			if (strcmp(list->type, OTHER_TYPES) == 0)
				program->other_types = list;
			else
				program->rule_lists = lappend(program->rule_lists, list);
		}
		all = lappend(all, compile_rule(program, text));
		list->rules = lappend(list->rules, llast(all));
	}
	counters_check(program, all);
}

/* Can no rule's condition on one row decide whether an event goes to a row under another key? */
static bool
has_independent_rows(const Program *program)
{
	foreach_ptr(RuleList, list, program_all_lists(program))
	{
		const Key *conditional = NULL;

		foreach_ptr(Rule, rule, list->rules)
		{
			if (conditional != NULL && conditional != rule->key)
				return false;
			if (rule_depends_on_row(rule))
				conditional = rule->key;
		}
	}
	return true;
}

/* What could see the rows between two events, as a sentence; or NULL. */
static const char *
find_per_event_reason(const Program *program)
{
	const Environment *environment = &program->environment;
	ListCell *cell;

	if (program->target.per_event != NULL)
		return psprintf("Table %s %s.", program->target.name, program->target.per_event);
	foreach(cell, program->target.relids)
	{
		if (list_member_oid(environment->relations, lfirst_oid(cell)))
			return psprintf("A rule reads table %s.", program->target.name);
	}
	if (OidIsValid(environment->opaque_function))
		return psprintf("Function %s is not IMMUTABLE, so it may read table %s.",
						format_procedure(environment->opaque_function), program->target.name);
	return NULL;
}

/* Fills in a program from its projection and its table, or raises the reason why they do not fit. */
static void
compile(Program *program, Relation table)
{
	const Projection *projection = program->projection;
	const RowFormat *format = program->format;
	Environment *environment = &program->environment;
	ColumnRange columns = {0, RelationGetNumberOfAttributes(table)};

	environment->store = projection->store;
	target_describe(&program->target, environment, table,
					format->count_extra_columns != NULL ? format->count_extra_columns(projection)
														: 0,
					format->is_keyed_by_id != NULL && format->is_keyed_by_id(projection, table));
	program->json_column = program->modified_column = -1;
	program->scope = (Scope){.environment = environment,
							 .row_name = pstrdup(RelationGetRelationName(table)),
							 .readable = columns,
							 .assignable = columns};
	program->stream_keyed = program->row_is_stream = program->tenant_keyed = true;

	if (projection->key != NULL || projection->rules == NULL)
		program->key = key_compile(program, projection->key, "key");
	if (format->before_rules != NULL)
		format->before_rules(program);
	if (projection->rules != NULL)
		compile_rules(program);
	if (format->after_rules != NULL)
		format->after_rules(program);
	expression_check_fields(environment);
	if (program->json_column >= 0)
		program->row_as_json =
			expression_plan(environment, expression_column(environment, program->json_column));
	else
		program->row_as_json = expression_plan(
			environment, parse_row_as_json(environment, columns, table->rd_rel->reltype));

	program->independent = has_independent_rows(program);
	program->per_event = find_per_event_reason(program);
	if (program->per_event == NULL && program->target.has_unique)
	{
		program->per_event =
			psprintf("Table %s has a further unique index or an exclusion constraint.",
					 program->target.name);

		/* Columns that are worked out from JSON are not current between writes. */
		program->skips_writes = program->json_column < 0;
	}
}

/*
 * The caller runs as the projection's owner, and has locked the table.  The
 * result lasts until the next call for the same projection.
 */
const Program *
compile_program(const Projection *projection, const RowFormat *format, Relation table)
{
	static Memo programs;
	Program **kept = memo_get(&programs, projection->generation, projection->id, sizeof(Program *));
	Program *program = *kept;
	MemoryContext context;
	MemoryContext caller;

	Assert(GetUserId() == projection->owner && InSecurityRestrictedOperation());
	/* Its attributes must not change under the rules.  Locking it brings in any change so far. */
	if (program != NULL && OidIsValid(program->shape_relid))
		LockRelationOid(program->shape_relid, AccessShareLock);
	/* Compiling takes well under a millisecond, so any change outdates every program. */
	if (program != NULL && program->generation == changes_count() &&
		program->target.relid == RelationGetRelid(table) && !program->environment.has_subquery)
		return program;

	*kept = NULL;
	if (program != NULL)
		MemoryContextDelete(program->context);

	context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon program",
									ALLOCSET_START_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	program = palloc0(sizeof(Program));
	program->projection = projection;
	program->format = format;
	program->context = context;
	program->generation = changes_count();
	compile(program, table);
	MemoryContextSwitchTo(caller);

	MemoryContextSetParent(context, GetMemoryChunkContext(kept));
	*kept = program;
	return program;
}
