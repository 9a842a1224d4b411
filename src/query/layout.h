/*
 * layout.h
 *		The two tables of a query projection: the target, and the states behind it.
 */
#ifndef PD_LAYOUT_H
#define PD_LAYOUT_H

#include "query/model.h"

extern List *layout_name_tables(const char *target);
extern TupleDesc layout_describe_slots(const Model *model, bool with_place);
extern TupleDesc layout_describe_target(const Model *model);
extern char *layout_join(List *items);
extern char *layout_list(List *slots, const char *prefix);
extern char *layout_list_names(List *names, const char *prefix);
extern char *layout_hash(const char *values);
extern List *layout_distinct_slots(const Model *model);

/* The caller has become the projection's owner. */
extern void layout_create_state(const Model *model);
extern void layout_create_target(const Model *model);
extern void layout_adapt_target(const Model *model);
extern void layout_check_state(const Model *model);
extern void layout_check_target(const Model *model);

extern void layout_drop_state(const Projection *projection);

#endif
