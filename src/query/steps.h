/*
 * steps.h
 *		The statements that take events into a query projection's tables.
 */
#ifndef PD_STEPS_H
#define PD_STEPS_H

#include "query/statement.h"

/* Each is a Drafter.  The first two read events, and lack their condition. */
extern void steps_scan_groups(Draft *draft, const Model *model, const Measure *measure);
extern void steps_scan_inputs(Draft *draft, const Model *model, const Measure *measure);
extern void steps_store_inputs(Draft *draft, const Model *model, const Measure *measure);
extern void steps_aggregate_inputs(Draft *draft, const Model *model, const Measure *measure);
extern void steps_load(Draft *draft, const Model *model, const Measure *measure);
extern void steps_load_all(Draft *draft, const Model *model, const Measure *measure);
extern void steps_combine(Draft *draft, const Model *model, const Measure *measure);
extern void steps_run_state(Draft *draft, const Model *model, const Measure *measure);
extern void steps_run_value(Draft *draft, const Model *model, const Measure *measure);
extern void steps_store_groups(Draft *draft, const Model *model, const Measure *measure);
extern void steps_finalize(Draft *draft, const Model *model, const Measure *measure);
extern void steps_delete_rows(Draft *draft, const Model *model, const Measure *measure);
extern void steps_write_rows(Draft *draft, const Model *model, const Measure *measure);

extern char *steps_write_only(const Model *model);
extern TupleDesc steps_describe_results(const Model *model);

#endif
