/*
 * upcaster_table.h
 *		The table of upcasters.
 */
#ifndef PD_UPCASTER_TABLE_H
#define PD_UPCASTER_TABLE_H

#include "store/store.h"

#define MAX_UPCASTERS 1000

typedef struct Upcaster
{
	const char *event_type;
	const char *to_type;
	const char *data; /* NULL: the payload stays */
	Oid owner;		  /* the store's, when it was made */
	List *settings;

	struct Upcaster *next;	/* that of to_type, or NULL */
	const char *final_type; /* at the end of the chain */
	bool changes_data;		/* it or a later one does */
} Upcaster;

extern void upcaster_table_read(List *stores);
extern const Upcaster *upcaster_table_find(const Store *store, const char *type, size_t length);
extern const char *upcaster_table_final_type(const Store *store, const char *type);
extern void upcaster_table_save(const Store *store, const Upcaster *upcaster);
extern void upcaster_table_delete(const Store *store, const char *event_type);

#endif
