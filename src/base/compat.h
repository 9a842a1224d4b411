/*
 * compat.h
 *		The differences between PostgreSQL 15, 16, 17 and 18.
 */
#ifndef PD_COMPAT_H
#define PD_COMPAT_H

#include "access/genam.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "utils/acl.h"
#include "utils/regproc.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM < 150000
#error "projection_daemon needs PostgreSQL 15 or later"
#endif

/* Sequence numbers and times are handled as values, never through a pointer. */
#if SIZEOF_VOID_P < 8
#error "projection_daemon needs a 64-bit platform"
#endif

/* Before 16, RESET makes a read-only transaction writable at any time. */
#define COMPAT_READ_ONLY_IS_FINAL (PG_VERSION_NUM >= 160000)

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define compat_function_aclcheck(oid, role)                                                        \
	object_aclcheck(ProcedureRelationId, oid, role, ACL_EXECUTE)
#define compat_schema_aclcheck(oid, role, mode)                                                    \
	object_aclcheck(NamespaceRelationId, oid, role, mode)
#define compat_owns_database(oid, role) object_ownercheck(DatabaseRelationId, oid, role)
#define compat_owns_extension(oid, role) object_ownercheck(ExtensionRelationId, oid, role)
#define compat_parse_name(text) stringToQualifiedNameList(text, NULL)
#define compat_local_backend(index) pgstat_get_local_beentry_by_index(index)
#define compat_check_as_user(query, role)                                                          \
	(linitial_node(RTEPermissionInfo, (query)->rteperminfos)->checkAsUser = (role))
#define CompatUpdateIndexes TU_UpdateIndexes
#define compat_selected_columns(result, state)                                                     \
	getRTEPermissionInfo((state)->es_rteperminfos,                                                 \
						 exec_rt_fetch((result)->ri_RangeTableIndex, state))                       \
		->selectedCols
#else
#define compat_function_aclcheck(oid, role) pg_proc_aclcheck(oid, role, ACL_EXECUTE)
#define compat_schema_aclcheck(oid, role, mode) pg_namespace_aclcheck(oid, role, mode)
#define compat_owns_database(oid, role) pg_database_ownercheck(oid, role)
#define compat_owns_extension(oid, role) pg_extension_ownercheck(oid, role)
#define compat_parse_name(text) stringToQualifiedNameList(text)
#define compat_local_backend(index) pgstat_fetch_stat_local_beentry(index)
#define compat_check_as_user(query, role)                                                          \
	(linitial_node(RangeTblEntry, (query)->rtable)->checkAsUser = (role))
#define CompatUpdateIndexes bool
#define compat_selected_columns(result, state)                                                     \
	exec_rt_fetch((result)->ri_RangeTableIndex, state)->selectedCols
#endif

#if PG_VERSION_NUM >= 170000
#define compat_lock_held(tag, mode) LockHeldByMe(tag, mode, false)
#define compat_vxid_process(vxid) ((vxid).procNumber)
#define compat_proc_vxid(proc) ((VirtualTransactionId){(proc)->vxid.procNumber, (proc)->vxid.lxid})
#define compat_vxid_proc(vxid) ProcNumberGetProc((vxid).procNumber)
#define compat_sets_expression(action) ((action)->subtype == AT_SetExpression)
#else
#define compat_lock_held(tag, mode) LockHeldByMe(tag, mode)
#define compat_vxid_process(vxid) ((vxid).backendId)
#define compat_proc_vxid(proc) ((VirtualTransactionId){(proc)->backendId, (proc)->lxid})
#define compat_vxid_proc(vxid) BackendIdGetProc((vxid).backendId)
#define compat_sets_expression(action) false
#endif

#if PG_VERSION_NUM >= 180000
#define COMPAT_NORETURN pg_noreturn
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#define compat_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0)
#define COMPAT_EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define COMPAT_EXECUTOR_RUN_ARGUMENTS query, direction, count
#define compat_expand_generated(node, table) expand_generated_columns_in_expr(node, table, 1)
#define compat_has_returning(update) ((update)->returningClause != NULL)
#define compat_primary_key_index(table) RelationGetPrimaryKeyIndex(table, false)
#else
#define COMPAT_NORETURN pg_attribute_noreturn()
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, nkeys, 0)
#define compat_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define COMPAT_EXECUTOR_RUN_PARAMETERS                                                             \
	QueryDesc *query, ScanDirection direction, uint64 count, bool execute_once
#define COMPAT_EXECUTOR_RUN_ARGUMENTS query, direction, count, execute_once
#define compat_expand_generated(node, table) (node)
#define compat_has_returning(update) ((update)->returningList != NIL)
#define compat_primary_key_index(table) RelationGetPrimaryKeyIndex(table)
#endif

/* Since 18, a parsed query reads its group keys from an entry of its range table.  This undoes that. */
static inline void
compat_flatten_groups(Query *query)
{
#if PG_VERSION_NUM >= 180000
	if (!query->hasGroupRTE)
		return;
	query->targetList = (List *) flatten_group_exprs(NULL, query, (Node *) query->targetList);
	query->havingQual = flatten_group_exprs(NULL, query, query->havingQual);
	Assert(llast_node(RangeTblEntry, query->rtable)->rtekind == RTE_GROUP);
	query->rtable = list_delete_last(query->rtable);
	query->hasGroupRTE = false;
#endif
}

/* As in PostgreSQL 17: a loop over a list of pointers, which declares its variable. */
#if PG_VERSION_NUM < 170000
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments make a declaration */
#define foreach_ptr(type, var, list)                                                               \
	for (type *var = NULL, *var##__once = (type *) &var; var##__once != NULL; var##__once = NULL)  \
		for (ForEachState var##__state = {(list), 0};                                              \
			 var##__state.i < list_length(var##__state.l) &&                                       \
			 (var = list_nth(var##__state.l, var##__state.i), true);                               \
			 var##__state.i++)
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

#endif
