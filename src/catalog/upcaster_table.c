/*
 * upcaster_table.c
 *		The table of upcasters.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "catalog/tables.h"
#include "catalog/upcaster_table.h"

/* Finds a store's upcaster for a type by binary search, or returns NULL. */
static Upcaster *
find(const Store *store, const char *type, size_t length)
{
	int low = 0;
	int high = list_length(store->upcasters);

	while (low < high)
	{
		int middle = (low + high) / 2;
		Upcaster *upcaster = list_nth(store->upcasters, middle);
		int order = strncmp(upcaster->event_type, type, length);

		if (order == 0 && upcaster->event_type[length] == '\0')
			return upcaster;
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

/* The first upcaster for events of this type, which need not end in a zero byte; or NULL. */
const Upcaster *
upcaster_table_find(const Store *store, const char *type, size_t length)
{
	return find(store, type, length);
}

/* The type that projections see for a stored one. */
const char *
upcaster_table_final_type(const Store *store, const char *type)
{
	const Upcaster *upcaster = find(store, type, strlen(type));

	return upcaster != NULL ? upcaster->final_type : type;
}

/*
 * Sets next, final_type and changes_data along the chain from this upcaster, as far as one
 * that is linked already.
 */
static void
link_chain(const Store *store, Upcaster *first)
{
	List *path = NIL;
	Upcaster *step = first;

	/* On the way there, final_type says that an upcaster is on the path. */
	for (; step != NULL && step->final_type == NULL; step = step->next)
	{
		step->final_type = step->event_type;
		step->next = find(store, step->to_type, strlen(step->to_type));
		path = lappend(path, step);
	}

	/* An upcaster that keeps its type runs once.  Only a hand-made row can close a longer cycle. */
	if (step != NULL && path != NIL && step->final_type == step->event_type)
		((Upcaster *) llast(path))->next = NULL;

	for (int i = list_length(path) - 1; i >= 0; i--)
	{
		step = list_nth(path, i);
		step->final_type = step->next != NULL ? step->next->final_type : step->to_type;
		step->changes_data = step->data != NULL || (step->next != NULL && step->next->changes_data);
	}
	list_free(path);
}

/* Gives each store its upcasters, in the order of their types. */
void
upcaster_table_read(List *stores)
{
	foreach_ptr(Store, store, stores)
	{
		SqlResult rows = tables_select(TABLE_UPCASTER_DEFINITION, VALUES(value_text(store->name)));

		while (sql_next(&rows))
		{
			Upcaster *upcaster = palloc0(sizeof(Upcaster));

			upcaster->event_type = sql_text(&rows);
			upcaster->to_type = sql_text(&rows);
			upcaster->data = sql_text(&rows);
			upcaster->owner = DatumGetObjectId(sql_value(&rows).datum);
			upcaster->settings = sql_text_list(&rows);
			store->upcasters = lappend(store->upcasters, upcaster);
		}
		foreach_ptr(Upcaster, upcaster, store->upcasters)
		{
			CHECK_FOR_INTERRUPTS();
			link_chain(store, upcaster);
		}
	}
}

void
upcaster_table_save(const Store *store, const Upcaster *upcaster)
{
	tables_put(TABLE_UPCASTER_DEFINITION, 2,
			   VALUES(value_text(store->name), value_text(upcaster->event_type),
					  value_text(upcaster->to_type), value_text(upcaster->data),
					  value_role(upcaster->owner), value_text_list(upcaster->settings)));
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

/* All of the store's, if the type is NULL. */
void
upcaster_table_delete(const Store *store, const char *event_type)
{
	(void) tables_delete(TABLE_UPCASTER_DEFINITION,
						 VALUES(value_text(store->name),
								event_type != NULL ? value_text(event_type) : NO_MORE_VALUES));
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}
