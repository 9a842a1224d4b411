/*
 * consumer.c
 *		Opens a projection's applier, and runs it as its owner.
 *
 * This is the only way into user code, for workers and callers alike.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "agent/consumer.h"
#include "applier/handler.h"
#include "fold/fold.h"

/* The applier whose owner we are, and the subtransaction whose abort ends that. */
static const Applier *active = NULL;
static int active_level;

static void
transaction_ended(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT)
		active = NULL;
}

static void
subtransaction_ended(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && GetCurrentTransactionNestLevel() <= active_level)
		active = NULL;
}

/* The applier whose user code may be running, or NULL. */
const Applier *
consumer_active(void)
{
	return active;
}

/* A program and a shard's row cannot serve two callers at once. */
void
consumer_check_inactive(void)
{
	if (active != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("projections cannot be controlled from a handler or rule"));
}

static const void *
classify(const void *arg, const char *type, size_t length)
{
	const Applier *applier = arg;
	bool listed = applier->projection->event_types == NIL;

	foreach_ptr(char, name, applier->projection->event_types)
		listed = listed || (strncmp(name, type, length) == 0 && name[length] == '\0');
	return applier->classify(applier, type, length, listed);
}

/*
 * From here to consumer_close(), or to the abort after an error, the caller is
 * the projection's owner.  The lane is NULL if no event will be applied.
 */
Applier *
consumer_open(const Projection *projection, Lane *lane)
{
	static const Applier opening = {0};
	static bool registered = false;
	Applier *applier;
	RoleScope scope;

	if (!registered)
	{
		RegisterXactCallback(transaction_ended, NULL);
		RegisterSubXactCallback(subtransaction_ended, NULL);
		registered = true;
	}
	consumer_check_inactive();
	if (lane != NULL)
		role_make_constraints_immediate();
	role_enter_user_code(&scope, projection->owner, projection->settings);
	PushActiveSnapshot(GetTransactionSnapshot());
	active = &opening;
	active_level = GetCurrentTransactionNestLevel();

	store_check_readable(&projection->store->events, projection->owner);
	if (projection->stream_type != NULL)
		store_check_readable(&projection->store->streams, projection->owner);
	applier = projection_is_fold(projection) ? fold_open(projection) : handler_open(projection);
	applier->projection = projection;
	applier->lane = lane;
	applier->scope = scope;
	applier->selection.classify = classify;
	applier->selection.classify_arg = applier;
	applier->selection.stream_type = projection->stream_type;
	applier->selection.include_archived = projection->include_archived;
	applier->selection.not_before = projection->not_before;
	active = applier;
	return applier;
}

void
consumer_close(Applier *applier)
{
	Assert(active == applier);
	if (applier->close != NULL)
		applier->close(applier);
	active = NULL;
	PopActiveSnapshot();
	role_leave(&applier->scope);
}
