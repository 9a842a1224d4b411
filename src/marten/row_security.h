/*
 * row_security.h
 *		Working under the policy of Marten's UseRowLevelSecurity().
 */
#ifndef PD_ROW_SECURITY_H
#define PD_ROW_SECURITY_H

#include "utils/relcache.h"

extern char *row_security_tenant_setting(Relation table);
extern bool row_security_is_by_tenant_only(Relation table);
extern void row_security_set_tenant(const char *setting, const char *tenant);

#endif
