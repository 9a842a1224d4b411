/*
 * user_code.c
 *		Opens a projection's applier, and runs it as its owner.
 *
 * This is the only way into user code, for workers and callers alike.
 */
#include "postgres.h"

#include "access/xact.h"
#include "postmaster/bgworker.h"
#include "utils/guc.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"

#include "applier/composite.h"
#include "applier/handler.h"
#include "base/attempt.h"
#include "base/session.h"
#include "base/settings.h"
#include "documents/format.h"
#include "fold/fold.h"
#include "pass/collector.h"
#include "pass/user_code.h"
#include "query/query.h"
#include "replica/subscription.h"
#include "rules/upcast.h"

/* Looking at a projection does not wait for a migration of its table. */
#define INSPECTION_LOCK_TIMEOUT "10ms"

typedef struct Inspection
{
	const Projection *projection;
	ApplierVisitor visit;
	void *arg;
} Inspection;

/* The appliers whose owners we have become: one, or a composite and its stage. */
static struct
{
	const Applier *applier;
	const Projection *projection;
	int level; /* of the subtransaction whose abort ends that */
} active[2];
static int depth = 0;

static void
transaction_ended(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT)
		depth = 0;
}

static void
subtransaction_ended(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && depth > 0 &&
		   GetCurrentTransactionNestLevel() <= active[depth - 1].level)
		depth--;
}

/* The applier whose user code may be running, or NULL. */
const Applier *
user_code_active(void)
{
	return depth > 0 ? active[depth - 1].applier : NULL;
}

/* A program and a shard's row cannot serve two callers at once. */
void
user_code_check_inactive(void)
{
	if (depth > 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("projections cannot be controlled from a handler or rule"));
}

static const void *
classify(const void *arg, const char *type, size_t length)
{
	const Applier *applier = arg;
	bool listed = applier->projection->event_types == NIL;
	const Store *store = applier->projection->store;
	const Upcaster *upcaster =
		store->upcasters != NIL ? upcaster_table_find(store, type, length) : NULL;

	if (upcaster != NULL)
		length = strlen(type = upcaster->final_type);
	foreach_ptr(char, name, applier->projection->event_types)
		listed = listed || (strncmp(name, type, length) == 0 && name[length] == '\0');
	return applier->classify(applier, type, length, listed);
}

static void
become_owner(const Projection *projection, bool writes, RoleScope *scope)
{
	static const Applier opening = {0};
	static bool registered = false;

	if (!registered)
	{
		RegisterXactCallback(transaction_ended, NULL);
		RegisterSubXactCallback(subtransaction_ended, NULL);
		registered = true;
	}
	if (depth != 1 || projection->composite == NULL ||
		projection->composite != active[0].projection)
		user_code_check_inactive();
	if (writes)
		role_make_constraints_immediate();
	session_reset_for(projection->owner);
	role_enter_user_code(scope, projection->owner, projection->settings);
	PushActiveSnapshot(GetTransactionSnapshot());
	active[depth].applier = &opening;
	active[depth].projection = projection;
	active[depth++].level = GetCurrentTransactionNestLevel();
}

/*
 * From here to user_code_close(), or to the abort after an error, the caller is
 * the projection's owner.  The lane is NULL if no event will be applied.
 */
Applier *
user_code_open(const Projection *projection, Lane *lane)
{
	static const StageAccess stages = {user_code_open, user_code_enter, user_code_leave,
									   user_code_close};
	static const RowFormat columns = {0};
	Applier *applier;
	RoleScope scope;

	become_owner(projection, lane != NULL, &scope);
	store_check_readable(&projection->store->events, projection->owner);
	if (projection->stream_type != NULL)
	{
		map_require_field(projection->store, "stream_type");
		store_check_readable(&projection->store->streams, projection->owner);
		subscription_check_streams(projection->store);
	}
	if (projection->kind == KIND_COMPOSITE)
		applier = composite_open(projection, lane, &stages);
	else if (projection->kind == KIND_CONSUMER)
		applier = collector_open(projection);
	else if (projection_is_fold(projection))
		applier = fold_open(projection,
							projection->kind == KIND_DOCUMENT ? &format_of_documents : &columns);
	else if (projection->kind == KIND_QUERY)
		applier = query_open(projection, lane);
	else
		applier = handler_open(projection);
	applier->projection = projection;
	applier->at_work = applier;
	applier->lane = lane;
	applier->scope = scope;
	applier->selection.classify = classify;
	applier->selection.classify_arg = applier;
	applier->selection.stream_type = projection->stream_type;
	applier->selection.include_archived = projection->include_archived;
	applier->selection.not_before = projection->not_before;
	if (projection->kind != KIND_COMPOSITE && projection->kind != KIND_QUERY)
		upcast_attach(applier);
	active[depth - 1].applier = applier;
	return applier;
}

/* Becomes the owner again, after user_code_leave().  The applier then sees all changes so far. */
void
user_code_enter(Applier *applier)
{
	CommandCounterIncrement();
	become_owner(applier->projection, true, &applier->scope);
	active[depth - 1].applier = applier;
}

/* Goes back to the caller's role and settings, so that another applier can run. */
void
user_code_leave(Applier *applier)
{
	Assert(user_code_active() == applier);
	/* The next owner could fetch from a cursor that is left open.  A session's are its caller's. */
	if (MyBgworkerEntry != NULL && strcmp(MyBgworkerEntry->bgw_library_name, EXTENSION_NAME) == 0 &&
		!ThereAreNoReadyPortals())
		PortalHashTableDeleteAll();
	depth--;
	PopActiveSnapshot();
	role_leave(&applier->scope);
}

void
user_code_close(Applier *applier)
{
	if (applier->close != NULL)
		applier->close(applier);
	user_code_leave(applier);
}

static void
inspect(void *arg)
{
	const Inspection *inspection = arg;
	Applier *applier;

	(void) set_config_option("lock_timeout", INSPECTION_LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
	applier = user_code_open(inspection->projection, NULL);
	inspection->visit(applier, inspection->arg);
	user_code_close(applier);
}

/* Shows a visitor the projection's applier, in a subtransaction that is rolled back.  Returns the error, if any. */
ErrorData *
user_code_inspect(const Projection *projection, ApplierVisitor visit, void *arg)
{
	return attempt_and_roll_back(inspect, &(Inspection){projection, visit, arg});
}
