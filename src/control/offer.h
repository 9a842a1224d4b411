/*
 * offer.h
 *		A consumer's retry: offers its dead letters, and what has waited for them, to the readers again.
 */
#ifndef PD_OFFER_H
#define PD_OFFER_H

#include "failures/retry.h"

extern void offer_letters(Retry *retry, Shard *shard);

#endif
