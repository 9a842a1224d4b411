/*
 * query_rebuild.h
 *		Creates a query projection's tables, and computes them again without showing readers a gap.
 */
#ifndef PD_QUERY_REBUILD_H
#define PD_QUERY_REBUILD_H

#include "query/model.h"
#include "recompute/scratch.h"

extern void query_rebuild_create(const Projection *projection);
extern void query_rebuild_cleared(const Projection *projection);
extern void query_rebuild_run(const Extent *extent, const Projection *former, bool force);
extern const char *query_rebuild_write_extent(const Extent *extent, const Model *model);
extern bool query_rebuild_reaches(const Extent *extent, int64 number);
extern void query_rebuild_check_tenant(const Projection *projection);

#endif
