/*
 * stream_filter.h
 *		Tells whether an event's stream is of a given type.
 */
#ifndef PD_STREAM_FILTER_H
#define PD_STREAM_FILTER_H

#include "store/store.h"

typedef struct StreamFilter StreamFilter;

extern StreamFilter *stream_filter_open(const Store *store, const char *type);
extern bool stream_filter_passes(StreamFilter *filter, Datum stream, Datum tenant);

#endif
