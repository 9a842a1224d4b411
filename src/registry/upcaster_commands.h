/*
 * upcaster_commands.h
 *		Creating and dropping an upcaster.
 */
#ifndef PD_UPCASTER_COMMANDS_H
#define PD_UPCASTER_COMMANDS_H

#include "catalog/upcaster_table.h"

extern void upcaster_commands_create(const Store *store, Upcaster *upcaster, bool replace);
extern void upcaster_commands_drop(const Store *store, const char *event_type, bool if_exists);

#endif
