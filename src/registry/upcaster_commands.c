/*
 * upcaster_commands.c
 *		Creating and dropping an upcaster.
 *
 * The caller owns the store, and has locked the definitions.
 */
#include "postgres.h"

#include "consumer/partitions.h"
#include "control/operate.h"
#include "registry/upcaster_commands.h"
#include "rules/upcast.h"

static bool
is_same(const Upcaster *a, const Upcaster *b)
{
	return strcmp(a->to_type, b->to_type) == 0 &&
		   (a->data == NULL || b->data == NULL ? a->data == b->data
											   : strcmp(a->data, b->data) == 0);
}

/* Raises an error if the upcaster would close a cycle.  One that keeps its type ends its chain. */
static void
check_no_cycle(const Store *store, const Upcaster *upcaster)
{
	const Upcaster *step = upcaster_table_find(store, upcaster->to_type, strlen(upcaster->to_type));

	for (; step != NULL; step = step->next)
	{
		if (strcmp(step->to_type, upcaster->event_type) == 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					errmsg("events of type \"%s\" would be upcast to that type again",
						   upcaster->event_type),
					errdetail("Upcasters must not form a cycle."),
					errhint("Give the new form a type of its own."));
	}
}

/* Stores an upcaster, or replaces one if that is asked for.  Fills in its owner and settings. */
void
upcaster_commands_create(const Store *store, Upcaster *upcaster, bool replace)
{
	const Upcaster *existing =
		upcaster_table_find(store, upcaster->event_type, strlen(upcaster->event_type));

	if (existing != NULL && !replace && is_same(existing, upcaster))
		return;
	if (existing != NULL && !replace)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("type \"%s\" already has another upcaster", upcaster->event_type),
				errhint("Pass replace => true to change it."));
	if (existing == NULL && list_length(store->upcasters) >= MAX_UPCASTERS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a store can have at most %d upcasters", MAX_UPCASTERS));
	if (strcmp(upcaster->to_type, upcaster->event_type) != 0)
		check_no_cycle(store, upcaster);
	else if (upcaster->data == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("an upcaster that keeps the type \"%s\" needs data", upcaster->event_type),
				errdetail("It would change nothing."));

	upcaster->owner = store->events.owner;
	upcaster->settings =
		role_keep_settings(existing != NULL ? existing->settings : NIL, role_capture_settings(),
						   psprintf("the upcaster of \"%s\"", upcaster->event_type));
	upcast_check(store, upcaster);
	operate_quiesce_store(store);
	upcaster_table_save(store, upcaster);
	partitions_check_store(store->name);
}

void
upcaster_commands_drop(const Store *store, const char *event_type, bool if_exists)
{
	if (upcaster_table_find(store, event_type, strlen(event_type)) == NULL)
	{
		ereport(if_exists ? NOTICE : ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("store \"%s\" has no upcaster for type \"%s\"", store->name, event_type),
				errhint("The view upcasters lists them."));
		return;
	}
	operate_quiesce_store(store);
	upcaster_table_delete(store, event_type);
	partitions_check_store(store->name);
}
