/*
 * json_build.c
 *		Taking one level of a jsonb apart, and putting one together.
 *
 * The server's own builder unpacks every nested container and packs it again,
 * so changing one item of a list costs as much as parsing the list.  Here a
 * nested container is copied as it is.  The layout is that of utils/jsonb.h,
 * which is the format on disk.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "base/json_build.h"

/*
 * Decodes one child of a container.  Its bytes, with the padding before them, are
 * data[start, end).
 */
static inline void
read_child(JEntry entry, char *data, uint32 start, uint32 end, JsonbValue *child)
{
	if (JBE_ISSTRING(entry))
		*child = (JsonbValue){jbvString, .val.string = {(int) (end - start), data + start}};
	else if (JBE_ISNUMERIC(entry))
		*child = (JsonbValue){jbvNumeric, .val.numeric = (Numeric) (data + INTALIGN(start))};
	else if (JBE_ISCONTAINER(entry))
		*child =
			(JsonbValue){jbvBinary, .val.binary = {(int) (end - INTALIGN(start)),
												   (JsonbContainer *) (data + INTALIGN(start))}};
	else
		*child = (JsonbValue){JBE_ISNULL(entry) ? jbvNull : jbvBool,
							  .val.boolean = JBE_ISBOOL_TRUE(entry)};
}

/* Returns a whole jsonb as a value: the scalar if it is one, and otherwise a jbvBinary. */
JsonbValue
json_root(Jsonb *json)
{
	JsonbValue value = {jbvBinary, .val.binary = {(int) (VARSIZE(json) - VARHDRSZ), &json->root}};

	if (JB_ROOT_IS_SCALAR(json))
		read_child(json->root.children[0], (char *) &json->root.children[1], 0,
				   JBE_OFFLENFLD(json->root.children[0]), &value);
	return value;
}

/* Returns a string as a value, without copying it. */
JsonbValue
json_text(const char *string)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {(int) strlen(string), unconstify(char *, string)}};
}

/*
 * Decodes a container's children in stored order: an object has all its keys, then all its
 * values.
 */
static void
read_children(JsonbContainer *container, int count, JsonbValue *children)
{
	char *data = (char *) &container->children[count];
	uint32 start = 0;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < count; i++)
	{
		uint32 end = start;

		JBE_ADVANCE_OFFSET(end, container->children[i]);
		read_child(container->children[i], data, start, end, &children[i]);
		start = end;
	}
}

/*
 * Finds a member of an object, as json_member() does.  For a small object this is faster,
 * since it compares the keys' lengths first.
 */
JsonbValue *
json_find(JsonbContainer *object, const char *key, int length, JsonbValue *buffer)
{
	int count = JsonContainerIsObject(object) ? (int) JsonContainerSize(object) : 0;
	char *data = (char *) &object->children[2 * (Size) count];
	int wanted = -1;
	uint32 start = 0;

	if (count > JB_OFFSET_STRIDE / 2)
		return getKeyJsonValueFromContainer(object, key, length, buffer);
	for (int i = 0; i < count || i <= wanted; i++)
	{
		uint32 end = start;

		JBE_ADVANCE_OFFSET(end, object->children[i]);
		if (i == wanted)
		{
			read_child(object->children[i], data, start, end, buffer);
			return buffer;
		}
		if (wanted < 0 && end - start == (uint32) length &&
			json_same_bytes(data + start, key, length))
			wanted = count + i;
		start = end;
	}
	return NULL;
}

/*
 * Puts an array's items into a new *items, with room for "spare" more, and returns their
 * number.  The array may be NULL, which counts as empty.
 */
int
json_items(JsonbContainer *array, int spare, JsonbValue **items)
{
	int count = array != NULL ? (int) JsonContainerSize(array) : 0;

	*items = palloc((count + spare) * sizeof(JsonbValue));
	if (count > 0)
		read_children(array, count, *items);
	return count;
}

/* Finds the bytes that are stored for a child, and returns its kind as a JEntry has it. */
static inline JEntry
child_bytes(const JsonbValue *child, const void **bytes, size_t *length)
{
	*bytes = "";
	*length = 0;
	switch (child->type)
	{
		case jbvString:
			*bytes = child->val.string.val;
			*length = child->val.string.len;
			return JENTRY_ISSTRING;
		case jbvNumeric:
			*bytes = child->val.numeric;
			*length = VARSIZE_ANY(child->val.numeric);
			return JENTRY_ISNUMERIC;
		case jbvBinary:
			*bytes = child->val.binary.data;
			*length = child->val.binary.len;
			return JENTRY_ISCONTAINER;
		case jbvBool:
			return child->val.boolean ? JENTRY_ISBOOL_TRUE : JENTRY_ISBOOL_FALSE;
		default:
			Assert(child->type == jbvNull);
			return JENTRY_ISNULL;
	}
}

/* Builds a jsonb from a container's header and its children, which are in stored order. */
static Jsonb *
make_container(uint32 header, const JsonbValue *children, int count)
{
	size_t size = offsetof(Jsonb, root.children) + count * sizeof(JEntry);
	size_t end = 0;
	const void *bytes;
	size_t length;
	Jsonb *json;
	char *data;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < count; i++)
	{
		(void) child_bytes(&children[i], &bytes, &length);
		size += length + sizeof(int32) - 1;
	}
	if (size > JENTRY_OFFLENMASK)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a JSON array or object can have at most %d bytes", JENTRY_OFFLENMASK));

	json = palloc(size);
	json->root.header = header;
	data = (char *) &json->root.children[count];
	for (int i = 0; i < count; i++)
	{
		JEntry kind = child_bytes(&children[i], &bytes, &length);
		size_t start = end;

		while ((kind == JENTRY_ISNUMERIC || kind == JENTRY_ISCONTAINER) && end != INTALIGN(end))
			data[end++] = '\0';
		memcpy(data + end, bytes, length);
		end += length;
		json->root.children[i] =
			kind | (JEntry) (i % JB_OFFSET_STRIDE == 0 ? end | JENTRY_HAS_OFF : end - start);
	}
	SET_VARSIZE(json, data + end - (char *) json);
	return json;
}

/* Builds a jsonb from a scalar or a jbvBinary. */
Jsonb *
json_make(const JsonbValue *value)
{
	if (value->type == jbvBinary)
		return JsonbValueToJsonb(unconstify(JsonbValue *, value));
	return make_container(JB_FARRAY | JB_FSCALAR | 1, value, 1);
}

/*
 * Builds an object from "count" keys, which must be distinct and in the order of
 * json_compare_keys(), followed by their values.
 */
Jsonb *
json_make_object(const JsonbValue *children, int count)
{
	return make_container(JB_FOBJECT | count, children, 2 * count);
}

Jsonb *
json_make_array(const JsonbValue *items, int count)
{
	return make_container(JB_FARRAY | count, items, count);
}

/*
 * Compares keys in the order in which jsonb stores them: by length, then by bytes.  The
 * arguments are JsonbValues, or structures that begin with one.
 */
int
json_compare_keys(const void *left, const void *right)
{
	const JsonbValue *a = left;
	const JsonbValue *b = right;

	if (a->val.string.len != b->val.string.len)
		return a->val.string.len < b->val.string.len ? -1 : 1;
	return memcmp(a->val.string.val, b->val.string.val, a->val.string.len);
}

/*
 * Builds a copy of an object, which may be NULL, with members added or replaced.  "added"
 * holds their keys in stored order, and then their values.
 */
static Jsonb *
merge_members(JsonbContainer *object, const JsonbValue *added, int nadded)
{
	int nold = object != NULL ? (int) JsonContainerSize(object) : 0;
	JsonbValue *old = palloc((4 * (Size) nold + 2 * (Size) nadded) * sizeof(JsonbValue));
	JsonbValue *keys = old + 2 * (Size) nold;
	JsonbValue *values = keys + nold + nadded;
	int count = 0;
	Jsonb *result;

	if (nold > 0)
		read_children(object, 2 * nold, old);
	for (int o = 0, a = 0; o < nold || a < nadded; count++)
	{
		int order = o == nold ? 1 : a == nadded ? -1 : json_compare_keys(&old[o], &added[a]);

		keys[count] = order < 0 ? old[o] : added[a];
		values[count] = order < 0 ? old[nold + o] : added[nadded + a];
		o += order <= 0;
		a += order >= 0;
	}
	memmove(keys + count, values, count * sizeof(JsonbValue));
	result = json_make_object(keys, count);
	pfree(old);
	return result;
}

/*
 * Builds a copy of an object, which may be NULL, with these members added or replaced.
 * Their keys must be distinct.  It sorts the array of pairs.
 */
Jsonb *
json_set_members(JsonbContainer *object, JsonbPair *pairs, int count)
{
	JsonbValue *added = palloc(2 * (Size) count * sizeof(JsonbValue));

	StaticAssertStmt(offsetof(JsonbPair, key) == 0, "a pair is sorted as its key");
	qsort(pairs, count, sizeof(JsonbPair), json_compare_keys);
	for (int i = 0; i < count; i++)
	{
		added[i] = pairs[i].key;
		added[count + i] = pairs[i].value;
	}
	return merge_members(object, added, count);
}

/* Merges two objects, as the operator for concatenation does. */
Jsonb *
json_merge(JsonbContainer *object, JsonbContainer *patch)
{
	int count = (int) JsonContainerSize(patch);
	JsonbValue *added = palloc(2 * (Size) count * sizeof(JsonbValue));

	read_children(patch, 2 * count, added);
	return merge_members(object, added, count);
}
