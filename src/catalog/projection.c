/*
 * projection.c
 *		A projection's definition.
 */
#include "postgres.h"

#include "utils/acl.h"

#include "base/names.h"
#include "catalog/projection.h"

const char *const projection_kind_words[] = {"subscription", "projection", "table", "document",
											 NULL};
const char *const projection_on_error_words[] = {"dead_letter", "pause", NULL};
const char *const projection_start_words[] = {"beginning", "present", "inline_to_async", "existing",
											  NULL};

/* From its store, name and version. */
void
projection_set_identity(Projection *projection)
{
	projection->identity = names_identity(projection->name, projection->version);
	projection->id = names_hash(projection->identity, names_hash(projection->store->name, 0));
}

bool
projection_is_controlled_by(const Projection *projection, Oid role)
{
	return has_privs_of_role(role, projection->owner) || store_is_owned_by(projection->store, role);
}
