/*
 * applier.c
 *		Opens a projection's applier, as its owner.
 *
 * This is the only way into user code, for workers and callers alike.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "apply/applier.h"
#include "apply/fold.h"
#include "apply/handler.h"
#include "base/role.h"

static int64 private_last_seq_id;
volatile int64 *applier_last_seq_id = &private_last_seq_id;

static const Applier *active = NULL;

/* The applier whose user code is running, or NULL. */
const Applier *
applier_active(void)
{
	return active;
}

static const void *
classify(const void *arg, const char *type, size_t length)
{
	const Applier *applier = arg;
	List *types = applier->projection->event_types;
	bool listed = types == NIL;

	for (int i = 0; i < list_length(types) && !listed; i++)
	{
		const char *name = list_nth(types, i);

		listed = strncmp(name, type, length) == 0 && name[length] == '\0';
	}
	return applier->classify(applier, type, length, listed);
}

static void
open_and_work(Projection *projection, Lane *lane, ApplierWork work, void *arg)
{
	Applier *applier;

	store_check_readable(&projection->store->events, projection->owner);
	if (projection->stream_type != NULL)
		store_check_readable(&projection->store->streams, projection->owner);

	applier = projection_is_fold(projection) ? fold_open(projection) : handler_open(projection);
	applier->projection = projection;
	applier->lane = lane;
	applier->filter.classify = classify;
	applier->filter.classify_arg = applier;
	applier->filter.stream_type = projection->stream_type;
	applier->filter.include_archived = projection->include_archived;
	applier->filter.not_before = projection->not_before;

	active = applier;
	work(applier, arg);
	applier->close(applier);
}

/* The lane is NULL if no event will be applied. */
void
applier_run(Projection *projection, Lane *lane, ApplierWork work, void *arg)
{
	static const Applier opening = {0};
	RoleScope scope;

	/* A program and a shard's row cannot serve two callers at once. */
	applier_check_inactive();

	if (lane != NULL)
		role_make_constraints_immediate();
	role_enter_user_code(&scope, projection->owner, projection->settings);
	PushActiveSnapshot(GetTransactionSnapshot());
	active = &opening;
	PG_TRY();
	{
		open_and_work(projection, lane, work, arg);
	}
	PG_FINALLY();
	{
		active = NULL;
	}
	PG_END_TRY();
	PopActiveSnapshot();
	role_leave(&scope);
}

void
applier_check_inactive(void)
{
	if (active != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("projections cannot be controlled from a handler or rule"));
}
