/*
 * query_verify.h
 *		Compares a query projection's target with what the query itself gives.
 */
#ifndef PD_QUERY_VERIFY_H
#define PD_QUERY_VERIFY_H

#include "recompute/findings.h"

extern void query_verify(const Extent *extent, Findings *findings);

#endif
