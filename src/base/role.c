/*
 * role.c
 *		Running as another role.
 *
 * Every switch is a security-restricted operation, which keeps code from
 * resetting the role or leaving temporary objects, cursors or deferred
 * triggers for the session's own user to meet.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/role.h"
#include "base/session.h"

/* Changes a setting until the innermost role is left.  Comparing first is cheaper than setting. */
static void
set_option(const char *name, const char *value)
{
	if (strcmp(GetConfigOption(name, false, false), value) != 0)
		(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
								 false);
}

/* Becomes the role, and opens the level of settings that role_leave() closes. */
static void
switch_user(RoleScope *scope, Oid role, bool is_user_code)
{
	session_enter(role, is_user_code);
	GetUserIdAndSecContext(&scope->user, &scope->security_context);
	SetUserIdAndSecContext(role, scope->security_context | SECURITY_LOCAL_USERID_CHANGE |
									 SECURITY_RESTRICTED_OPERATION);
	scope->guc_level = NewGUCNestLevel();

	/* Triggers and foreign keys work whatever the session has turned off. */
	if (SessionReplicationRole != SESSION_REPLICATION_ROLE_ORIGIN)
		set_option("session_replication_role", "origin");
}

/* Becomes a role in order to run the extension's own SQL, until role_leave(). */
void
role_enter(RoleScope *scope, Oid role)
{
	switch_user(scope, role, false);
	set_option("search_path", "pg_catalog, pg_temp");

	/* It may be called from within user code, which has no lock timeout. */
	if (MyBgworkerEntry != NULL && LockTimeout == 0)
		set_option("lock_timeout", GetConfigOptionResetString("lock_timeout"));
}

/*
 * Makes all constraints immediate for the rest of the transaction.  User code that writes
 * needs this, since a restricted operation cannot defer a trigger.  It fires the triggers
 * that the caller has queued, so call it before the switch, or they would run as the other
 * role.
 */
void
role_make_constraints_immediate(void)
{
	ConstraintsSetStmt all_immediate = {.type = T_ConstraintsSetStmt};

	AfterTriggerSetState(&all_immediate);
}

/*
 * Fixes the settings that can change an expression's value and that
 * role_capture_settings() does not record.  The locales get the server's values, since a
 * recorded one might be missing after a restore.
 */
static void
pin_settings(void)
{
	static const char *const fixed[][2] = {{"array_nulls", "on"},
										   {"backslash_quote", "safe_encoding"},
										   {"bytea_output", "hex"},
										   {"extra_float_digits", "1"},
										   {"gin_fuzzy_search_limit", "0"},
										   {"quote_all_identifiers", "off"},
										   {"row_security", "on"},
										   {"standard_conforming_strings", "on"},
										   {"transform_null_equals", "off"},
										   {"xmlbinary", "base64"},
										   {"xmloption", "content"}};
	static const char *const locales[] = {"lc_monetary", "lc_numeric", "lc_time"};

	for (size_t i = 0; i < lengthof(fixed); i++)
		set_option(fixed[i][0], fixed[i][1]);
	for (size_t i = 0; i < lengthof(locales); i++)
		set_option(locales[i], GetConfigOptionResetString(locales[i]));
}

/*
 * Becomes a role in order to run its handler, rules, map or upcaster, until role_leave().
 * The settings are those that role_capture_settings() gave when the code was registered.
 */
void
role_enter_user_code(RoleScope *scope, Oid role, List *settings)
{
	ListCell *cell;

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the projection's owner, role %u, has been dropped", role),
				errhint("Create the projection again with replace => true."));

	switch_user(scope, role, true);
	pin_settings();
	foreach(cell, settings)
	{
		/* Not ParseLongOption(), which before PostgreSQL 16 allocates with malloc(). */
		const char *setting = lfirst(cell);
		size_t length = strcspn(setting, "=");
		const char *name = pnstrdup(setting, length);
		const char *value = setting + length + (setting[length] == '=' ? 1 : 0);

		/* Unless it is listed, the session's temporary schema is searched first. */
		if (strcmp(name, "search_path") == 0)
			value = value[0] != '\0' ? psprintf("%s, pg_temp", value) : pstrdup("pg_temp");
		set_option(name, value);
	}

	/* A worker's short lock timeout is for its own statements. */
	if (MyBgworkerEntry != NULL)
		set_option("lock_timeout", "0");
}

/*
 * Goes back to the role before, and undoes whatever the code has SET.  It raises an error
 * if the code was refused session state; see session.c.
 */
void
role_leave(const RoleScope *scope)
{
	session_leave();
	AtEOXact_GUC(false, scope->guc_level);
	SetUserIdAndSecContext(scope->user, scope->security_context);
}

/*
 * Returns the session's settings that decide what SQL text means, as "name=value".  They
 * are stored with a projection, so that it gives the same result whichever process runs
 * it.
 */
List *
role_capture_settings(void)
{
	static const char *const names[] = {"search_path",
										"TimeZone",
										"DateStyle",
										"IntervalStyle",
										"default_text_search_config",
										"timezone_abbreviations"};
	List *settings = NIL;

	for (size_t i = 0; i < lengthof(names); i++)
		settings =
			lappend(settings, psprintf("%s=%s", names[i], GetConfigOption(names[i], false, false)));
	return settings;
}

/*
 * The settings for a definition that replaces a stored one.  The new text is read in
 * the new search path.  The other settings decide values, such as an instant's day,
 * so they stay as they were stored, with a notice about "subject" where that differs.
 */
List *
role_keep_settings(List *stored, List *captured, const char *subject)
{
	List *settings = list_copy(captured);
	List *kept = NIL;
	ListCell *cell;

	foreach(cell, settings)
	{
		char *prefix = pnstrdup(lfirst(cell), strcspn(lfirst(cell), "=") + 1);

		foreach_ptr(char, former, stored)
		{
			if (strcmp(prefix, "search_path=") != 0 &&
				strncmp(former, prefix, strlen(prefix)) == 0 && strcmp(former, lfirst(cell)) != 0)
			{
				lfirst(cell) = pstrdup(former);
				kept = lappend(kept, lfirst(cell));
			}
		}
	}
	if (kept != NIL)
		ereport(NOTICE, errmsg("%s keeps its settings, which differ from this session's", subject),
				errdetail("It goes on with %s.", names_join(kept)),
				errhint("To compute in another time zone, name it with AT TIME ZONE."));
	return settings;
}
