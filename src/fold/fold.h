/*
 * fold.h
 *		Applies events to keyed rows in memory.
 */
#ifndef PD_FOLD_H
#define PD_FOLD_H

#include "applier/applier.h"
#include "fold/rows.h"
#include "rules/program.h"

extern Applier *fold_open(const Projection *projection, const RowFormat *format);
extern const Program *fold_program(const Applier *applier);
extern bool fold_is_empty(const Applier *applier);

extern void fold_detach(Applier *applier, RowStorage *storage);
extern bool fold_delete_stream(Applier *applier, Event *event);

#endif
