/*
 * sequence.h
 *		Looking at a sequence without getting in anyone's way.
 */
#ifndef PD_SEQUENCE_H
#define PD_SEQUENCE_H

#include "access/attnum.h"

typedef struct SequenceState
{
	int64 value; /* no higher number has been drawn */
	int64 increment;
	int64 file;			/* changes when it is restarted, altered or created again */
	const char *unsafe; /* why its value proves nothing, or NULL */
	const char *remedy;
} SequenceState;

extern bool sequence_read(Oid relid, SequenceState *state);
extern void sequence_require_steps_of_one(Oid relid, SequenceState *state);
extern Oid sequence_owned_by(Oid relid, AttrNumber column);
extern bool sequence_is_identity(Oid relid, AttrNumber column);
extern void sequence_check_safe(const SequenceState *state);

#endif
