/*
 * resolve.c
 *		From the names in a call to a store, a projection and its shards.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "agent/claim.h"
#include "api/resolve.h"
#include "base/names.h"
#include "catalog/definitions.h"
#include "catalog/rights.h"
#include "catalog/tables.h"
#include "daemon/wake.h"
#include "replica/arrival.h"
#include "store/source.h"

/*
 * Turns a store's name, as a user gives it, into a schema's.  It is taken literally if
 * there is such a schema.  Otherwise it is read as an identifier, as Marten does:
 * lower-cased unless quoted.
 */
char *
resolve_schema_name(const char *text)
{
	List *parts;

	if (strlen(text) < NAMEDATALEN && OidIsValid(get_namespace_oid(text, true)))
		return pstrdup(text);
	if (strlen(text) >= NAMEDATALEN + (text[0] == '"' ? 2 : 0))
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("store name \"%s\" is too long", text),
				errdetail("A schema's name has at most %d bytes.", NAMEDATALEN - 1));
	if (SplitIdentifierString(pstrdup(text), ',', &parts) && list_length(parts) == 1)
		return linitial(parts);
	return pstrdup(text);
}

/* The names of all stores, for a message. */
static char *
list_stores(const Catalog *catalog)
{
	List *names = NIL;

	foreach_ptr(Store, store, catalog->stores)
		names = lappend(names, pstrdup(store->name));
	return names_join(names);
}

static Store *
find_store(const Catalog *catalog, const char *name)
{
	Store *store = cache_find_store(catalog, name);

	return store != NULL ? store : cache_find_store(catalog, resolve_schema_name(name));
}

/*
 * The store in the call's argument "store", or NULL if that is null.  An unknown one is an
 * error.
 */
static Store *
named_store(const Catalog *catalog, const Args *args)
{
	char *name = args_text(args, "store");
	Store *store;

	if (name == NULL)
		return NULL;
	store = find_store(catalog, name);
	if (store == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("store \"%s\" is not attached", name),
				errdetail("Attached stores: %s.", list_stores(catalog)),
				errhint("Call attach_store() or create_store() first."));
	return store;
}

/* The store that the call names, or else the only one. */
static Store *
choose_store(const Catalog *catalog, const Args *args)
{
	Store *store = named_store(catalog, args);

	if (store != NULL)
		return store;
	if (catalog->stores == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("no store is attached"),
				errhint("Call attach_store() or create_store() first."));
	if (list_length(catalog->stores) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("more than one store is attached"),
				errdetail("Attached stores: %s.", list_stores(catalog)), errhint("Pass store."));
	return linitial(catalog->stores);
}

/* The store that a call means. */
Store *
resolve_store(const Args *args)
{
	return choose_store(cache_get(), args);
}

/*
 * Like resolve_store(), for append(), which must keep working between the start of a new
 * library and ALTER EXTENSION UPDATE.  During that time, a store that it cannot serve gets
 * the error that asks for the update.
 */
Store *
resolve_store_to_append(const Args *args)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);

	if (catalog != NULL)
		return choose_store(catalog, args);
	if (other_version != NULL && tables_locate())
	{
		Store *store = choose_store(&(Catalog){.stores = definitions_read_bare_stores()}, args);

		if (store->problem == NULL &&
			get_attnum(store->events.relid, ARRIVAL_COLUMN) == InvalidAttrNumber)
			return store;
	}
	return resolve_store(args);
}

/* The definitions of a store and a version.  NULL and 0 stand for any. */
static List *
candidates_in(const Catalog *catalog, const Store *store, int version)
{
	List *candidates = NIL;

	foreach_ptr(Projection, projection, catalog->definitions)
		if ((store == NULL || strcmp(projection->store->name, store->name) == 0) &&
			(version == 0 || projection->version == version))
			candidates = lappend(candidates, projection);
	return candidates;
}

/* The candidates that have this name, or this identity, in any case. */
static List *
match(List *candidates, const char *name, bool as_identity)
{
	List *matches = NIL;

	foreach_ptr(Projection, projection, candidates)
	{
		CHECK_FOR_INTERRUPTS();
		if (names_match(name, as_identity ? projection->identity : projection->name))
			matches = lappend(matches, projection);
	}
	return matches;
}

/*
 * Matches a name of the form identity:tenant, and sets *tenant.  Either part may hold
 * colons, so each colon is tried as the separator, the last first.
 */
static List *
match_tenant_identity(List *candidates, const char *name, const char **tenant)
{
	/* The longest identity is a name, ":V", a number and ":All". */
	int longest = MAX_PROJECTION_NAME_BYTES + 20;

	for (int end = Min((int) strlen(name) - 1, longest); end > 0; end--)
	{
		List *matches = name[end] == ':' ? match(candidates, pnstrdup(name, end), true) : NIL;

		if (matches != NIL)
		{
			*tenant = name + end + 1;
			return matches;
		}
	}
	return NIL;
}

/* Lists projections for a message, leaving out those that the caller may not know of. */
static char *
describe_projections(List *projections, bool with_store)
{
	List *names = NIL;

	foreach_ptr(Projection, projection, projections)
	{
		const char *name = projection->version > 1 ? projection->identity : projection->name;

		if (rights_may_await(projection))
			names =
				lappend(names, with_store ? psprintf("%s\" in \"%s", name, projection->store->name)
										  : pstrdup(name));
	}
	return names_join(names);
}

/*
 * Finds the one projection that a name or identity means, or raises an error.  If "tenant"
 * is given, the identity of a tenant's shard is accepted too, and *tenant is then set.
 */
static Projection *
resolve(const Store *store, const char *name, int version, const char **tenant, bool missing_ok)
{
	Catalog *catalog = cache_get();
	List *candidates = candidates_in(catalog, store, version);
	List *matches = match(candidates, name, false);
	bool one_store;

	if (matches == NIL)
		matches = match(candidates, name, true);
	if (matches == NIL && tenant != NULL)
		matches = match_tenant_identity(candidates, name, tenant);

	if (matches == NIL && missing_ok)
		return NULL;
	if (matches == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				version == 0
					? errmsg("projection \"%s\" does not exist", name)
					: errmsg("projection \"%s\" does not exist in version %d", name, version),
				errhint("Available: %s.",
						describe_projections(candidates_in(catalog, store, 0), false)));

	one_store = ((Projection *) linitial(matches))->store == ((Projection *) llast(matches))->store;
	if (list_length(matches) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("projection name \"%s\" is ambiguous", name),
				errdetail("It matches %s.", describe_projections(matches, !one_store)),
				one_store ? errhint("Pass version, or use an identity such as \"%s\".",
									((Projection *) linitial(matches))->identity)
						  : errhint("Pass store."));
	return linitial(matches);
}

/* Finds a store's projection by its name, or by its identity without a tenant. */
Projection *
resolve_by_name(const Store *store, const char *name)
{
	return resolve(store, name, 0, NULL, false);
}

static bool
is_permitted(const Projection *projection, int flags)
{
	return (flags & RESOLVE_TO_READ) ? rights_may_await(projection)
									 : rights_may_control(projection);
}

static void
check_rights(const Projection *projection, int flags)
{
	if (!is_permitted(projection, flags))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for projection \"%s\"", projection->name),
				(flags & RESOLVE_TO_READ)
					? errdetail("Waiting for it needs SELECT on its store's table %s.",
								projection->store->events_name)
					: errdetail("Only its owner, its store's owner and superusers control it."));
}

/*
 * Does a wait accept a tenant although the store has one lane?  It does on a replica whose
 * publisher numbers each tenant separately, to know whose number it was given.
 */
static bool
waits_by_tenant(const Store *store, int flags)
{
	return (flags & RESOLVE_TO_READ) && store->replica && store->published_tenant != NULL &&
		   !store_is_partitioned(store);
}

/* Completes a choice that has its projection and its tenant. */
static void
choose_lanes(Choice *choice, int flags)
{
	Store *store = choice->projection->store;

	source_check_usable(store);
	lane_recheck(store, true);
	if ((flags & RESOLVE_PAST_TENANT) && choice->tenant != NULL && store_is_partitioned(store) &&
		lane_find(store, choice->tenant) == NULL)
		return;
	choice->one_tenant = choice->tenant != NULL && store_is_partitioned(store);
	choice->lanes = choice->one_tenant ? list_make1(choice_find_tenant(store, choice->tenant))
									   : lane_list(store);

	if (choice->tenant == NULL || choice->one_tenant)
		return;
	if (!(flags & RESOLVE_ANY_TENANT) && !waits_by_tenant(store, flags))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("tenant \"%s\" has no shard of its own", choice->tenant),
				errdetail("Store \"%s\" is not partitioned by tenant.", store->name),
				errhint("Leave out tenant."));
	choice_check_single_tenant(store, choice->tenant);
}

/* Resolves the names and checks the rights, without taking a lock. */
static Choice
choose_once(const Args *args, int flags)
{
	char *name = args_required_text(args, "name");
	int version = (int) args_number(args, "version", 1, PG_INT32_MAX, 0);
	const char *named_tenant = NULL;
	Choice choice = {.tenant = args_text(args, "tenant")};

	if ((flags & RESOLVE_IF_EXISTS) && args_text(args, "store") != NULL &&
		find_store(cache_get(), args_text(args, "store")) == NULL)
		return choice;
	choice.projection = resolve(named_store(cache_get(), args), name, version, &named_tenant,
								(flags & RESOLVE_IF_EXISTS) != 0);
	if (choice.projection == NULL)
		return choice;
	if (!(flags & RESOLVE_MEMBER))
		choice.projection = projection_runner(choice.projection);
	check_rights(choice.projection, flags);
	if (named_tenant != NULL && (flags & RESOLVE_WHOLE))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is one tenant's shard", name),
				errhint("Name the whole projection, \"%s\", or pause the shard.",
						choice.projection->name));
	if (named_tenant != NULL && choice.tenant != NULL && strcmp(named_tenant, choice.tenant) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("shard \"%s\" is not that of tenant \"%s\"", name, choice.tenant),
				errhint("Leave out tenant."));

	/* Such a store has no tenant identities: this raises that the name is unknown. */
	if (named_tenant != NULL && choice.projection->store->problem == NULL &&
		!store_is_partitioned(choice.projection->store))
		(void) resolve(choice.projection->store, name, version, NULL, false);

	if (named_tenant != NULL)
		choice.tenant = named_tenant;
	if (!(flags & RESOLVE_WHOLE))
		choose_lanes(&choice, flags);
	return choice;
}

/*
 * Finds the shards that the arguments name, tenant, version and store mean, and checks the
 * caller's rights.  The flags are in resolve.h.
 */
Choice
resolve_shards(const Args *args, int flags)
{
	Choice choice = choose_once(args, flags);

	/* While we wait for the lock, the name may come to mean something else. */
	while ((flags & RESOLVE_LOCK) && choice.projection != NULL)
	{
		Choice locked = choice;

		claim_for_control(projection_runner(choice.projection)->id,
						  choice.one_tenant ? linitial(choice.lanes) : NULL);
		choice = choose_once(args, flags);
		if (choice.projection == NULL)
			break;
		wake_shards(choice.projection, choice.lanes);
		if (choice.projection->id == locked.projection->id &&
			choice.one_tenant == locked.one_tenant)
			break;
	}
	return choice;
}

/*
 * Like resolve_shards(), but returns a list of Choices.  Without a name, it has every
 * projection that the caller may choose.
 */
List *
resolve_all(const Args *args, int flags)
{
	Catalog *catalog = cache_get();
	char *tenant = args_text(args, "tenant");
	List *choices = NIL;
	Projection *passed_over = NULL;

	if (args_text(args, "name") != NULL)
	{
		Choice *choice = palloc(sizeof(Choice));

		*choice = resolve_shards(args, flags);
		return list_make1(choice);
	}

	foreach_ptr(Projection, projection,
				candidates_in(catalog, named_store(catalog, args),
							  (int) args_number(args, "version", 1, PG_INT32_MAX, 0)))
	{
		Choice *choice;

		if (projection->composite != NULL)
			continue;
		if (!is_permitted(projection, flags) ||
			(tenant != NULL && projection->store->problem == NULL &&
			 !waits_by_tenant(projection->store, flags) &&
			 lane_find(projection->store, tenant) == NULL))
		{
			passed_over = projection;
			continue;
		}
		choice = palloc(sizeof(Choice));
		*choice = (Choice){.projection = projection, .tenant = tenant};
		choose_lanes(choice, flags);
		choices = lappend(choices, choice);
	}

	/* Doing nothing would look like success.  One of these raises the reason. */
	if (choices == NIL && passed_over != NULL)
	{
		check_rights(passed_over, flags);
		choose_lanes(&(Choice){.projection = passed_over, .tenant = tenant}, flags);
	}
	if (catalog->stores == NIL)
		(void) resolve_store(args);
	if (choices == NIL)
		ereport(WARNING, errcode(ERRCODE_WARNING), errmsg("no projection is registered"));
	return choices;
}
