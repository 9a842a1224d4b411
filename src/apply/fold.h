/*
 * fold.h
 *		Applies events to keyed rows in memory.
 */
#ifndef PD_FOLD_H
#define PD_FOLD_H

#include "apply/step.h"

extern Applier *fold_open(Projection *projection);
extern const Program *fold_program(const Applier *applier);

/* Instead of begin: a run that neither reads nor writes the target, and needs no finish. */
extern void fold_begin_detached(Applier *applier);
extern List *fold_preview(Applier *applier, Event *event);
extern bool fold_preview_is_spoilt(const Applier *applier);
extern List *fold_enter_keys(Applier *applier, Event *event);
extern void fold_note_keys(Applier *applier, Event *event);

extern bool fold_delete_stream(Applier *applier, Event *event);

#endif
