/*
 * receive.h
 *		Finding a partition that has events, claiming it, and waiting for one.
 */
#ifndef PD_RECEIVE_H
#define PD_RECEIVE_H

#include "nodes/execnodes.h"

#include "catalog/choice.h"

typedef struct Request
{
	/* Names the consumer and its lanes.  It is called for each look, since definitions change. */
	Choice (*choose)(void *arg);
	void *arg;
	const EState *caller;
	int max_events;
	int64 wait;
} Request;

extern List *receive_events(const Request *request);

#endif
