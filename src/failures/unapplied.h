/*
 * unapplied.h
 *		The one account of the events that a shard has passed and not applied.
 */
#ifndef PD_UNAPPLIED_H
#define PD_UNAPPLIED_H

#include "applier/applier.h"
#include "failures/dead_letters.h"

/* Lists are sets of SeqRanges.  Letters are all of the projection's, since a ledger cannot read one lane's alone. */
extern List *unapplied_read(const Shard *shard, Letters letters);
extern List *unapplied_read_left_out(const Shard *shard);
extern List *unapplied_read_discarded(const Shard *shard);
extern bool unapplied_has_notes(const Shard *shard);
extern List *unapplied_read_open(const Shard *shard);
extern int64 unapplied_find_letter(const Shard *shard, int64 seq_id, pg_uuid_t *id);

/* Which events are replays. */
extern List *unapplied_read_never(const Shard *shard, const Projection *part, Letters letters);
extern void unapplied_describe_replays(const Shard *shard, Applier *applier, bool any);
extern void unapplied_set_never(const Shard *shard, const Projection *part, List *numbers);
extern void unapplied_begin_replay(const Shard *shard, Letters letters, const char *tenant);
extern void unapplied_note_discarded(const Shard *shard, List *numbers);

/* Moving the set, and giving up parts of it.  The caller has claimed the shards. */
extern void unapplied_hand_over(const Shard *from, const Shard *to, bool with_holes);
extern void unapplied_check_keepable(Projection *projection, const char *action);
extern int64 unapplied_forget(const Shard *shard, Letters letters, List *numbers);
extern void unapplied_forget_reset(const Lane *lane, int64 valid_until);
extern void unapplied_delete(const Store *store, const Projection *projection, const char *tenant,
							 bool with_never);

#endif
