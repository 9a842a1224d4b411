/*
 * catch_up.h
 *		Drives shards to their marks in the calling backend.
 */
#ifndef PD_CATCH_UP_H
#define PD_CATCH_UP_H

extern void catch_up_shards(List *choices);

#endif
