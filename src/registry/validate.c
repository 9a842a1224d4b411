/*
 * validate.c
 *		Checks a definition against the database and the other projections.
 */
#include "postgres.h"

#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "base/attempt.h"
#include "base/names.h"
#include "base/relations.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "consumer/partitions.h"
#include "failures/parking.h"
#include "fold/fold.h"
#include "health/lint.h"
#include "marten/conventions.h"
#include "pass/user_code.h"
#include "registry/validate.h"

/*
 * Is the table part of a store, the extension or the system catalogs?  No projection may
 * own such a table, since a rebuild would empty it.
 */
static bool
is_infrastructure(Oid relid)
{
	foreach_ptr(Store, store, cache_get()->stores)
		if (relations_is_within(relid, store->events.relid) ||
			relations_is_within(relid, store->streams.relid) ||
			list_member_oid(store->relids, relid))
			return true;
	return IsCatalogRelationOid(relid) ||
		   get_rel_namespace(relid) == get_namespace_oid(EXTENSION_NAME, false);
}

/*
 * Raises an error unless a projection of this owner can own the table, and warns if it is
 * unlogged.
 */
static void
check_table(const char *name, Oid owner)
{
	Oid relid = target_find(name);

	if (get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table \"%s\" is temporary", get_rel_name(relid)),
				errdetail("A worker cannot reach a table of this session."));
	if (is_infrastructure(relid))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a projection cannot own table %s", name),
				errdetail("It belongs to an event store or to the system."));
	if (pg_class_aclcheck(relid, owner, ACL_INSERT | ACL_UPDATE | ACL_DELETE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", name),
				errhint("A projection's owner must be able to write its tables."));
	if (get_rel_persistence(relid) == RELPERSISTENCE_UNLOGGED)
		ereport(WARNING, errcode(ERRCODE_WARNING), errmsg("table %s is unlogged", name),
				errdetail("A crash empties it, and leaves the projection's position."),
				errhint("Call rebuild() after each crash or failover."));
}

/* Raises an error if the other projection owns the table, or a parent or partition of it. */
static void
check_sole_owner(const char *name, const Projection *other)
{
	Oid relid = names_find_relation(name, false);
	ListCell *cell;

	foreach(cell, other->tables)
	{
		Oid owned = names_find_relation(lfirst(cell), true);

		if (relations_is_within(relid, owned) || relations_is_within(owned, relid))
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("table %s already belongs to projection \"%s\"", name,
						   other->version > 1 ? other->identity : other->name),
					errdetail("A rebuild of either would clear the other's rows."),
					errhint("Give each projection, and each version, tables of its own."));
	}
}

/*
 * Would the name of one of the shorter identity's tenant shards collide with the longer
 * identity's shard names?
 */
static bool
meets_tenant_row(const Projection *shorter, const Projection *longer)
{
	size_t length = strlen(shorter->identity);

	if (!store_is_partitioned(shorter->store) ||
		strncmp(longer->identity, shorter->identity, length) != 0 ||
		longer->identity[length] != ':')
		return false;
	foreach_ptr(Lane, lane, lane_list(shorter->store))
	{
		char *row = names_with_tenant(shorter->identity, lane->tenant);

		if (strncmp(row, psprintf("%s:", longer->identity), strlen(longer->identity) + 1) == 0)
			return true;
	}
	return false;
}

/* Raises an error if the two would share a position or a table. */
static void
check_against(const Projection *projection, const Projection *other)
{
	bool same_store = strcmp(projection->store->name, other->store->name) == 0;
	ListCell *cell;

	if (same_store && other->version == projection->version &&
		strcmp(other->name, projection->name) == 0)
		return;
	if (same_store && (names_match(other->identity, projection->identity) ||
					   meets_tenant_row(other, projection) || meets_tenant_row(projection, other)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("projection \"%s\" would share a progression row with projection \"%s\"",
					   projection->name, other->name),
				errhint("Choose a name without a colon."));
	if (projection->kind == KIND_COMPOSITE || other->kind == KIND_COMPOSITE)
		return;
	foreach(cell, projection->tables)
		check_sole_owner(lfirst(cell), other);
}

/*
 * Raises an error if the option "after" forms a cycle.  It goes breadth first over
 * everything that the projection, or the composite that it is in, runs after.
 */
static void
check_no_cycle(const Projection *projection)
{
	Projection *stored = cache_find_identity(cache_get(), projection->store, projection->identity);
	const Projection *whole =
		stored != NULL && stored->kind == KIND_COMPOSITE ? stored : projection;
	List *earlier_stages = NIL;
	List *reached = NIL;

	foreach_ptr(char, identity, whole->stages)
	{
		if (whole == projection || strcmp(identity, projection->identity) == 0)
			break;
		earlier_stages = lappend(earlier_stages, identity);
	}

	foreach_ptr(char, identity, projection->after)
	{
		if (!names_contain(earlier_stages, identity))
			reached = lappend(reached, identity);
	}
	for (int i = 0; i < list_length(reached); i++)
	{
		Projection *earlier =
			cache_find_identity(cache_get(), projection->store, list_nth(reached, i));

		CHECK_FOR_INTERRUPTS();
		if (strcmp(list_nth(reached, i), whole->identity) == 0 ||
			names_contain(whole->stages, list_nth(reached, i)))
			ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					errmsg("projection \"%s\" would run after itself", projection->name),
					errdetail("The option \"after\" must not form a cycle."));
		if (earlier == NULL)
			continue;
		foreach_ptr(char, identity, earlier->after)
		{
			if (!names_contain(reached, identity))
				reached = lappend(reached, identity);
		}
	}
}

/*
 * Gives a notice for each table of another projection that the rules read, since what they
 * find there depends on how far that one has got.
 */
static void
report_look_ups(const Program *program)
{
	const Projection *projection = program->projection;
	Projection *runner = cache_find_identity(cache_get(), projection->store, projection->identity);

	foreach_ptr(Projection, other, cache_get()->definitions)
	{
		if (other->id == projection->id || other->kind == KIND_COMPOSITE ||
			(other->composite != NULL && other->composite == runner))
			continue;
		foreach_ptr(char, table, other->tables)
		{
			if (list_member_oid(program->environment.relations, names_find_relation(table, true)))
				ereport(
					NOTICE,
					errmsg("a rule of \"%s\" reads table %s, which belongs to projection \"%s\"",
						   projection->name, table, other->name),
					errdetail(
						"What it finds there depends on timing, and a rebuild may give another result."),
					errhint("Join the two with create_composite()."));
		}
	}
}

/* Raises an error if the option tenant_key would have no effect. */
static void
check_tenancy(const Program *program)
{
	if (program->projection->tenant_key != NULL && !program->uses_tenant_key)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("table %s has no key column tenant_id for tenant_key to fill",
					   program->target.name));
}

/* Checks a projection that has compiled, and tells the user what looks slow or mistaken. */
static void
report_advice(const Applier *applier)
{
	const Projection *projection = applier->projection;
	const Program *program = projection_is_fold(projection) ? fold_program(applier) : NULL;

	if (program != NULL)
	{
		check_tenancy(program);
		report_look_ups(program);
	}
	if (program != NULL && program->per_event != NULL)
		ereport(NOTICE,
				errmsg("projection \"%s\" writes its rows after each event, which is slower",
					   projection->name),
				errdetail("%s", program->per_event));

	if (!lint_applies(projection))
		return;
	foreach_ptr(LintFinding, finding, lint_check(applier, lint_sample(projection->store), true))
		if (finding->level != 0)
			ereport(finding->level, errmsg("%s", finding->detail), errhint("%s", finding->remedy));
}

/* Adds the columns that a table projection's rules set to those that it remembers. */
static void
remember_columns(Projection *projection, const Applier *applier)
{
	const Environment *environment;

	if (projection->kind != KIND_TABLE)
		return;
	environment = &fold_program(applier)->environment;
	for (int i = 0; i < environment->ncolumns; i++)
	{
		const Column *column = &environment->columns[i];

		if (column->assigned && !names_contain(projection->former_columns, column->name))
			projection->former_columns = lappend(projection->former_columns, pstrdup(column->name));
	}
}

static void
open_and_remember(void *projection)
{
	Applier *applier = user_code_open(projection, NULL);

	remember_columns(projection, applier);
	user_code_close(applier);
}

/* The columns that a projection's rules set or have set.  If it has not stored them, they come from its rules, provided that those still compile. */
List *
validate_list_set_columns(const Projection *projection)
{
	Projection copy = *projection;

	copy.generation = 0;
	if (copy.former_columns == NIL && copy.kind == KIND_TABLE)
		(void) attempt_run(open_and_remember, &copy);
	return list_copy(copy.former_columns);
}

/*
 * Checks a definition, raising an error or giving advice, and adds the columns that its
 * rules set to former_columns.  It compiles the rules as the projection's owner.
 */
void
validate_definition(Projection *projection)
{
	Applier *applier;
	ListCell *cell;

	foreach(cell, projection->tables)
		check_table(lfirst(cell), projection->owner);
	foreach(cell, cache_get()->definitions)
		check_against(projection, lfirst(cell));
	check_no_cycle(projection);
	applier = user_code_open(projection, NULL);
	report_advice(applier);
	remember_columns(projection, applier);
	user_code_close(applier);
	partitions_check(projection);
}

/* Checks a composite's name and order.  Its members were checked when they were registered. */
void
validate_composite(const Projection *composite)
{
	foreach_ptr(Projection, other, cache_get()->definitions)
		check_against(composite, other);
	check_no_cycle(composite);
}

void
validate_tables_are_empty(const Projection *projection)
{
	foreach_ptr(char, name, projection->tables)
		if (relations_has_rows(relations_lock(name, AccessShareLock, NULL, NULL), NULL, NULL))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table %s is not empty", name),
					errdetail(
						"Starting from the beginning would apply every event on top of its rows."),
					errhint("Empty it, choose another start, or pass keep_rows => true."));
}

/*
 * Raises the error for a projection that is to go on from documents which .NET has kept,
 * but whose table did not exist.
 */
void
validate_report_missing_documents(const Projection *projection)
{
	const char *name = linitial(projection->tables);
	List *candidates = NIL;
	List *owned = NIL;

	foreach_ptr(Projection, other, cache_get()->projections)
		owned = list_concat(owned, other->tables);
	foreach_ptr(char, candidate,
				conventions_list_tables(get_rel_name(names_find_relation(name, false))))
	{
		if (strcmp(candidate, name) != 0 && !names_contain(owned, candidate))
			candidates = lappend(candidates, candidate);
	}
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		errmsg("\"%s\" goes on from a position, but table %s does not exist", projection->name,
			   name),
		errdetail(
			"A new table would lack the documents so far. Document tables that no projection owns: %s.",
			names_join(candidates)),
		errhint("Pass the table that Marten has filled as target, or let Marten create it."));
}

/* Raises an error if a saved projection or composite has parked events, and no longer parks. */
void
validate_parking(const Projection *runner)
{

	/* Later events would overtake those that are parked. */
	if (runner->on_error != ON_ERROR_PARK && parking_has_any(runner, NULL))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot change on_error while \"%s\" has parked events", runner->name),
			errhint("Pass on_error => 'park' again, or first retry or discard its dead letters."));
}
