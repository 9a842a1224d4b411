/*
 * projection.c
 *		A projection's definition.
 */
#include "postgres.h"

#include "base/names.h"
#include "catalog/projection.h"

const char *const projection_kind_words[] = {"subscription", "projection", "table", "document",
											 NULL};
const char *const projection_on_error_words[] = {"dead_letter", "pause", NULL};
const char *const projection_start_words[] = {
	"beginning", "present", "inline_to_async", "existing", "existing_or_beginning", NULL};

/* From its store, name and version. */
void
projection_set_identity(Projection *projection)
{
	projection->identity = names_identity(projection->name, projection->version);
	projection->id = names_hash(projection->identity, names_hash(projection->store->name, 0));
}
