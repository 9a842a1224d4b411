/*
 * fold.h
 *		Applies events to keyed rows in memory.
 */
#ifndef PD_FOLD_H
#define PD_FOLD_H

#include "applier/applier.h"
#include "rules/program.h"

extern Applier *fold_open(const Projection *projection, const RowFormat *format);
extern const Program *fold_program(const Applier *applier);

/* Instead of begin: an attempt that neither reads nor writes the target, and needs no finish. */
extern void fold_begin_detached(Applier *applier);
extern List *fold_preview(Applier *applier, Event *event);
extern bool fold_preview_has_changed_rows(const Applier *applier);
extern void fold_list_rows(Applier *applier, Event *event, bool enter, List **rows);

extern void fold_pack_rows(Applier *applier);
extern bool fold_delete_stream(Applier *applier, Event *event);

#endif
