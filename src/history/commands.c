/*
 * commands.c
 *		Guards the events against TRUNCATE, COPY, rewrites, and partitions that go or come.
 *
 * A command that removes a table's rows locks the workers out.  So the rows are read, and running
 * shards waited for, before any lock is taken.  We then take the command's locks, in its order,
 * and look again at what lies above the mark.  A command that the caller has no right to is left
 * to the server's error.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/names.h"
#include "base/relations.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "catalog/emptied.h"
#include "catalog/marks.h"
#include "catalog/rebuilds.h"
#include "failures/unapplied.h"
#include "history/commands.h"
#include "history/guarded.h"
#include "history/rewrites.h"
#include "history/sightings.h"
#include "pass/user_code.h"
#include "store/watch.h"

typedef enum Way
{
	BY_TRUNCATE,
	BY_TRUNCATE_AND_RESTART,
	BY_DROP,
	BY_DETACH
} Way;

/* A lane, and a table whose rows it is about to lose. */
typedef struct Loss
{
	Lane *lane;
	Oid relid;
	bool is_guarded; /* it is neither Marten's reset of a store nor that of a tenant */
	bool is_reset;
	int64 mark; /* before the rows were read */
} Loss;

static ProcessUtility_hook_type next_process_utility = NULL;

/* Adds the Losses that one table's going means. */
static List *
add_losses(List *losses, Oid relid, Way way)
{
	Store *store = guarded_find_store(relid, true);
	bool truncates = way == BY_TRUNCATE || way == BY_TRUNCATE_AND_RESTART;
	List *lanes = NIL;
	ListCell *cell;

	/* A parallel pg_restore truncates each new table before it loads it, maybe after our definitions. */
	if (store == NULL || (store->restored && truncates && !relations_has_rows(relid, NULL, NULL)))
		return losses;
	if (relid == store->events.relid || !store_is_partitioned(store))
		lanes = lane_list(store);
	else
	{
		foreach(cell, lcons_oid(relid, get_partition_ancestors(relid)))
			lanes = list_concat(lanes, lane_list_on(store, lfirst_oid(cell)));
	}

	foreach_ptr(Lane, lane, lanes)
	{
		bool is_whole = relid == lane->relid || relid == store->events.relid;
		Loss loss = {.lane = lane, .relid = is_whole ? lane->relid : relid};

		/* Without its table a store or a tenant shows as broken or gone, and one that is made again as reset. */
		if (lane->problem != NULL || (is_whole && !truncates))
			continue;
		loss.is_guarded = !is_whole || store_has_own_ledger(store);
		loss.is_reset = !loss.is_guarded || (is_whole && way == BY_TRUNCATE_AND_RESTART);
		losses = lappend(losses, memcpy(palloc(sizeof(Loss)), &loss, sizeof(Loss)));
	}
	return losses;
}

/* Is a table a partition, at any depth, of one of these? */
static bool
is_partition_of_any(Oid relid, List *relids)
{
	ListCell *cell;

	if (!get_rel_relispartition(relid))
		return false;
	foreach(cell, get_partition_ancestors(relid))
	{
		if (list_member_oid(relids, lfirst_oid(cell)))
			return true;
	}
	return false;
}

/* Refuses or records the loss of the rows above a number. */
static void
judge(const Loss *loss, Way way, int64 after, bool waits)
{
	Verdict *verdict = sightings_list_leaves(loss->lane, relations_list_leaves(loss->relid), after,
											 way == BY_DETACH ? loss->relid : InvalidOid);

	if (waits)
		verdict_wait(verdict, false);
	verdict_enforce(verdict, way == BY_DROP || way == BY_DETACH ? VERDICT_RETENTION : 0);
}

/* Guards a command that removes the rows of some tables.  "first" are those that it locks before them. */
static void
guard_removal(List *relids, Way way, List *first, LOCKMODE first_mode, LOCKMODE mode)
{
	List *losses = NIL;
	ListCell *cell;

	foreach(cell, relids)
	{
		if (!is_partition_of_any(lfirst_oid(cell), relids))
			losses = add_losses(losses, lfirst_oid(cell), way);
	}
	if (losses == NIL)
		return;

	foreach_ptr(Loss, loss, losses)
	{
		loss->mark = marks_read(loss->lane).value;
		if (loss->is_guarded)
			judge(loss, way, 0, true);
	}
	foreach(cell, first)
		LockRelationOid(lfirst_oid(cell), first_mode);
	foreach_ptr(Loss, loss, losses)
	{
		LockRelationOid(loss->relid, mode);
		(void) find_all_inheritors(loss->relid, mode, NULL);
		if (loss->is_guarded)
			judge(loss, way, loss->mark, false);
		if (!loss->is_reset)
			continue;
		foreach_ptr(Projection, projection, cache_list_projections(cache_get(), loss->lane->store))
		{
			rebuilds_restart(projection, loss->lane->tenant);
			incidents_note_reset(projection, loss->lane, true);
		}
	}
}

static bool
owns_table(Oid relid)
{
	StoreTable table = store_describe_table(relid);

	return OidIsValid(table.relid) && has_privs_of_role(GetUserId(), table.owner);
}

static Oid
schema_owner(Oid namespace)
{
	return GetSysCacheOid1(NAMESPACEOID, Anum_pg_namespace_nspowner, ObjectIdGetDatum(namespace));
}

static bool
owns_schema(Oid namespace)
{
	Oid owner = schema_owner(namespace);

	return OidIsValid(owner) && has_privs_of_role(GetUserId(), owner);
}

/* Returns all the tables that a TRUNCATE empties, unless it is going to fail for want of a table or a right. */
static List *
guard_truncate(const TruncateStmt *command)
{
	List *named = NIL;
	List *relids = NIL;
	List *more;

	foreach_ptr(RangeVar, name, command->relations)
	{
		Oid relid = RangeVarGetRelid(name, NoLock, true);

		if (!OidIsValid(relid) ||
			pg_class_aclcheck(relid, GetUserId(), ACL_TRUNCATE) != ACLCHECK_OK)
			return NIL;
		named = lappend_oid(named, relid);
		relids = list_concat_unique_oid(relids, name->inh ? find_all_inheritors(relid, NoLock, NULL)
														  : list_make1_oid(relid));
	}
	while (command->behavior == DROP_CASCADE && (more = heap_truncate_find_FKs(relids)) != NIL)
		relids = list_concat(relids, more);
	guard_removal(relids, command->restart_seqs ? BY_TRUNCATE_AND_RESTART : BY_TRUNCATE, named,
				  AccessExclusiveLock, AccessExclusiveLock);
	return relids;
}

/* The events tables and all their partitions. */
static List *
list_guarded_parts(void)
{
	List *relids = NIL;
	ListCell *root;

	foreach(root, list_copy(guarded_list_tables()))
		relids = list_concat(relids, find_all_inheritors(lfirst_oid(root), NoLock, NULL));
	return relids;
}

/* The tables that a DROP TABLE names, or the guarded ones that a DROP SCHEMA takes along. */
static List *
list_dropped(const DropStmt *command)
{
	List *relids = NIL;
	ListCell *cell;
	ListCell *part;

	foreach(cell, command->objects)
	{
		Oid object;

		if (command->removeType == OBJECT_TABLE)
		{
			object = RangeVarGetRelid(makeRangeVarFromNameList(lfirst(cell)), NoLock, true);
			if (OidIsValid(object) &&
				(owns_table(object) || owns_schema(get_rel_namespace(object))))
				relids = lappend_oid(relids, object);
		}
		else if (command->removeType == OBJECT_SCHEMA && command->behavior == DROP_CASCADE)
		{
			object = get_namespace_oid(strVal(lfirst(cell)), true);
			if (!owns_schema(object))
				continue;
			foreach(part, list_guarded_parts())
			{
				if (get_rel_namespace(lfirst_oid(part)) == object)
					relids = lappend_oid(relids, lfirst_oid(part));
			}
		}
	}
	return relids;
}

/* The guarded tables that a DROP OWNED takes: the roles' own and, with CASCADE, those in their schemas. */
static List *
list_owned(const DropOwnedStmt *command)
{
	List *roles = NIL;
	List *relids = NIL;
	ListCell *cell;

	foreach_ptr(RoleSpec, name, command->roles)
	{
		Oid role = name->roletype != ROLESPEC_PUBLIC ? get_rolespec_oid(name, true) : InvalidOid;

		if (!OidIsValid(role) || !has_privs_of_role(GetUserId(), role))
			return NIL;
		roles = lappend_oid(roles, role);
	}
	foreach(cell, list_guarded_parts())
	{
		Oid relid = lfirst_oid(cell);

		if (list_member_oid(roles, store_describe_table(relid).owner) ||
			(command->behavior == DROP_CASCADE &&
			 list_member_oid(roles, schema_owner(get_rel_namespace(relid)))))
			relids = lappend_oid(relids, relid);
	}
	return relids;
}

/* The server locks a partition's parent before it. */
static void
guard_drop(List *relids)
{
	List *parents = NIL;
	ListCell *cell;

	foreach(cell, relids)
	{
		if (get_rel_relispartition(lfirst_oid(cell)))
			parents = list_append_unique_oid(parents, get_partition_parent(lfirst_oid(cell), true));
	}
	guard_removal(relids, BY_DROP, parents, AccessExclusiveLock, AccessExclusiveLock);
}

/* The command's ATTACH or DETACH PARTITION, as asked for, which cannot be combined with anything else; or NULL. */
static PartitionCmd *
find_partition_command(Node *command, AlterTableType type)
{
	List *actions = IsA(command, AlterTableStmt) ? ((AlterTableStmt *) command)->cmds : NIL;

	return actions != NIL && linitial_node(AlterTableCmd, actions)->subtype == type
			   ? (PartitionCmd *) linitial_node(AlterTableCmd, actions)->def
			   : NULL;
}

static void
guard_detach(const AlterTableStmt *command, const PartitionCmd *detach)
{
	Oid parent = RangeVarGetRelid(command->relation, NoLock, true);
	Oid partition = RangeVarGetRelid(detach->name, NoLock, true);

	/* CONCURRENTLY blocks no reader, and only the writers of this partition are kept out until it has been hidden. */
	if (OidIsValid(partition) && owns_table(parent) &&
		is_partition_of_any(partition, list_make1_oid(parent)))
		guard_removal(list_make1_oid(partition), BY_DETACH, list_make1_oid(parent),
					  detach->concurrent ? ShareUpdateExclusiveLock : AccessExclusiveLock,
					  detach->concurrent ? ShareRowExclusiveLock : AccessExclusiveLock);
}

/* A partition that is detached in several transactions, during which rows can still land in it. */
typedef struct Departure
{
	Oid events; /* invalid if there is none */
	Oid partition;
	int64 mark; /* no such row is at or below it */
} Departure;

/* For DETACH CONCURRENTLY and FINALIZE.  A tenant's partition takes its lane along. */
static Departure
begin_departure(const AlterTableStmt *command, const PartitionCmd *detach)
{
	Oid parent = RangeVarGetRelid(command->relation, NoLock, true);
	Store *store = OidIsValid(parent) ? guarded_find_store(parent, true) : NULL;

	if (store == NULL || store_is_partitioned(store))
		return (Departure){0};
	return (Departure){store->events.relid, RangeVarGetRelid(detach->name, NoLock, true),
					   detach->concurrent ? marks_read(lane_find(store, NULL)).value : 0};
}

/* The shards have not seen the partition since the first of those transactions, so it is too late to refuse. */
static void
end_departure(const Departure *departure)
{
	Store *store;

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	store = guarded_find_store(departure->events, false);
	if (store != NULL)
		verdict_enforce(sightings_list_stragglers(lane_find(store, NULL), departure->partition,
												  departure->mark),
						0);
	PopActiveSnapshot();
}

/* After a partition has been attached.  A tenant's is a lane, or joins one, with numbers of its own. */
static void
guard_attach(Oid partition)
{
	Store *store;

	CommandCounterIncrement();
	store = guarded_find_store(partition, true);
	if (store != NULL && !store_is_partitioned(store) && partition != store->events.relid)
	{
		Verdict *verdict = sightings_list_attached(lane_find(store, NULL), partition);

		verdict_end_absences(verdict);
		verdict_enforce(verdict, VERDICT_RETENTION);
	}
}

/* The events table into which a COPY may put rows below the mark, or none. */
static Oid
find_copy_at_risk(const CopyStmt *command)
{
	const WatchedStore *watched;
	Oid relid = command->is_from && guarded_watch_stores()
					? RangeVarGetRelid(command->relation, NoLock, true)
					: InvalidOid;
	Relation table = OidIsValid(relid) ? try_table_open(relid, AccessShareLock) : NULL;
	WatchedStore store = {0};
	SequenceState sequence;
	char *column;

	if (table == NULL)
		return InvalidOid;
	if ((watched = watch_find_numbered(table)) != NULL)
		store = *watched;
	table_close(table, AccessShareLock);
	column = OidIsValid(store.events) ? get_attname(store.events, store.number_column, true) : NULL;
	if (column == NULL)
		return InvalidOid;

	/* Numbers that it draws are above the mark, unless the sequence is behind. */
	if (command->attlist != NIL && !list_member(command->attlist, makeString(column)) &&
		OidIsValid(store.sequence) && sequence_read(store.sequence, &sequence) &&
		sequence.value >= watch_get_mark(&store, NULL, 0))
		return InvalidOid;
	return store.events;
}

/* Notes at once that projections' tables have been emptied, since rows that are put there later would hide it. */
static void
note_emptied(List *relids)
{
	foreach_ptr(Projection, projection, cache_get()->projections)
	{
		bool is_concerned = false;

		foreach_ptr(char, name, projection->tables)
		{
			Oid relid = names_find_relation(name, true);
			List *leaves = OidIsValid(relid) ? relations_list_leaves(relid) : NIL;

			is_concerned |= list_length(list_difference_oid(leaves, relids)) < list_length(leaves);
		}
		if (is_concerned)
			emptied_look(projection);
	}
}

/* Would the command drop this extension, by its name or with its schema? */
static bool
drops_extension(const DropStmt *command)
{
	ListCell *cell;

	if (command->removeType != OBJECT_EXTENSION &&
		(command->removeType != OBJECT_SCHEMA || command->behavior != DROP_CASCADE))
		return false;
	foreach(cell, command->objects)
	{
		Oid oid = strcmp(strVal(lfirst(cell)), EXTENSION_NAME) == 0
					  ? get_extension_oid(EXTENSION_NAME, true)
					  : InvalidOid;

		if (OidIsValid(oid))
			return compat_owns_extension(oid, GetUserId());
	}
	return false;
}

/* Positions in Marten's table outlast the extension, but what a shard has passed and not applied does not. */
static void
guard_extension(void)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);

	if (catalog == NULL)
		return;
	foreach_ptr(Projection, projection, catalog->projections)
	{
		if (projection->store->problem == NULL && !store_has_own_ledger(projection->store))
			unapplied_check_keepable(projection, "drop the extension");
	}
}

/* Is it a kind of command that can remove, change or bring events?  COPY is dealt with apart. */
static bool
may_concern_events(Node *command)
{
	if (IsA(command, RenameStmt))
		return ((RenameStmt *) command)->renameType == OBJECT_COLUMN;
	if (!IsA(command, AlterTableStmt))
		return IsA(command, TruncateStmt) || IsA(command, DropStmt) || IsA(command, DropOwnedStmt);
	foreach_ptr(AlterTableCmd, action, ((AlterTableStmt *) command)->cmds)
	{
		if (action->subtype == AT_AttachPartition || action->subtype == AT_DetachPartition ||
			action->subtype == AT_DetachPartitionFinalize || action->subtype == AT_DropColumn ||
			action->subtype == AT_AlterColumnType || compat_sets_expression(action))
			return true;
	}
	return false;
}

/* The ProcessUtility hook.  What it needs afterwards it works out first, since a command may free its own statement. */
static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	Node *command = statement->utilityStmt;
	PartitionCmd *detach = find_partition_command(command, AT_DetachPartition);
	PartitionCmd *attach = find_partition_command(command, AT_AttachPartition);
	PartitionCmd *finalize = find_partition_command(command, AT_DetachPartitionFinalize);
	bool is_guarded = may_concern_events(command) && !XactReadOnly && guarded_list_tables() != NIL;
	Oid copied = IsA(command, CopyStmt) ? find_copy_at_risk((CopyStmt *) command) : InvalidOid;
	CommandId command_id = OidIsValid(copied) ? GetCurrentCommandId(false) : InvalidCommandId;
	RangeVar *attached = is_guarded && attach != NULL ? copyObject(attach->name) : NULL;
	QueryCompletion own_completion = {0};
	List *emptied = NIL;
	List *rewritten = NIL;
	Departure departure = {0};

	if (is_guarded && (finalize != NULL || (detach != NULL && detach->concurrent)))
		departure = begin_departure((AlterTableStmt *) command, detach != NULL ? detach : finalize);
	if (IsA(command, DropStmt) && !XactReadOnly && drops_extension((DropStmt *) command))
		guard_extension();
	if (is_guarded && IsA(command, TruncateStmt))
		emptied = guard_truncate((TruncateStmt *) command);
	else if (is_guarded && IsA(command, DropStmt))
		guard_drop(list_dropped((DropStmt *) command));
	else if (is_guarded && IsA(command, DropOwnedStmt))
		guard_drop(list_owned((DropOwnedStmt *) command));
	else if (is_guarded && detach != NULL)
		guard_detach((AlterTableStmt *) command, detach);
	else if (is_guarded && IsA(command, RenameStmt))
		rewrites_lose_column(((RenameStmt *) command)->relation, ((RenameStmt *) command)->subname);
	else if (is_guarded)
		rewritten = rewrites_begin((AlterTableStmt *) command);
	if (OidIsValid(copied) && completion == NULL)
		completion = &own_completion;

	(next_process_utility != NULL ? next_process_utility : standard_ProcessUtility)(
		statement, text, read_only_tree, context, params, environment, dest, completion);

	if (OidIsValid(copied))
		sightings_check_inserted(copied, command_id, (int64) completion->nprocessed);
	if (attached != NULL)
		guard_attach(RangeVarGetRelid(attached, NoLock, true));
	if (OidIsValid(departure.events) && OidIsValid(departure.partition))
		end_departure(&departure);
	rewrites_end(rewritten);

	/* What a handler does to its tables is its own business. */
	if (emptied != NIL && user_code_active() == NULL)
		note_emptied(emptied);
}

void
commands_install_hook(void)
{
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
