/*
 * row_security.c
 *		Working under the policy of Marten's UseRowLevelSecurity().
 *
 * That policy binds the table's owner too, and shows only the rows of the
 * tenant that a setting names.  So each statement is about one tenant, and is
 * preceded by that setting, as a session of Marten's is.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rowsecurity.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "marten/row_security.h"

#define POLICY_NAME "marten_tenant_isolation"

/* Finds the argument of current_setting(), since the application chooses the name. */
static bool
find_setting(Node *node, char **name)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_setting, name, 0);
	if (IsA(node, FuncExpr) && (((FuncExpr *) node)->funcid == F_CURRENT_SETTING_TEXT ||
								((FuncExpr *) node)->funcid == F_CURRENT_SETTING_TEXT_BOOL))
	{
		Const *argument = linitial(((FuncExpr *) node)->args);

		if (IsA(argument, Const) && !argument->constisnull)
			*name = TextDatumGetCString(argument->constvalue);
		return true;
	}
	return expression_tree_walker(node, find_setting, name);
}

/* The setting that the table's policy compares with tenant_id, or NULL without that policy. */
char *
row_security_tenant_setting(Relation table)
{
	Oid type =
		get_atttype(RelationGetRelid(table), get_attnum(RelationGetRelid(table), "tenant_id"));
	char *name = NULL;

	if (!table->rd_rel->relrowsecurity || (type != VARCHAROID && type != TEXTOID))
		return NULL;
	foreach_ptr(RowSecurityPolicy, policy, table->rd_rsdesc->policies)
		if (strcmp(policy->policy_name, POLICY_NAME) == 0)
			(void) find_setting((Node *) policy->qual, &name);
	return name != NULL && strchr(name, '.') != NULL ? name : NULL;
}

/*
 * Is Marten's tenant policy the table's only one?  That policy does not depend on what
 * happens to a row between two events.
 */
bool
row_security_is_by_tenant_only(Relation table)
{
	return row_security_tenant_setting(table) != NULL &&
		   list_length(table->rd_rsdesc->policies) == 1;
}

/* Sets the tenant whose rows the policy shows, until the caller's role_leave(). */
void
row_security_set_tenant(const char *setting, const char *tenant)
{
	(void) set_config_option(setting, tenant, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}
