/*
 * membership.h
 *		Joining projections into a composite, and parting them again.
 */
#ifndef PD_MEMBERSHIP_H
#define PD_MEMBERSHIP_H

#include "catalog/shard.h"

/* The caller holds LOCK_DEFINITIONS. */
extern void membership_create(Projection *composite, bool rebuild);
extern void membership_drop(Projection *composite);
extern void membership_check_no_letters(const Projection *composite);
extern void membership_hand_to_members(const Shard *shard, Stop stop);

#endif
