/*
 * member_row.c
 *		Moves a document's members between its JSON and the columns that rules see.
 *
 * The meaning is that each event reads the members that it uses from the JSON,
 * and writes back those that it assigns.  So no other is ever rewritten, and it
 * does not matter where a batch ends.  Two short cuts cannot be told from that:
 * a member is read only once, and a value that would come back as it is waits in
 * its column until the row is written.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"

#include "base/compat.h"
#include "documents/member_row.h"
#include "dotnet/dotnet.h"

typedef enum MemberState
{
	MEMBER_IN_JSON, /* its column is not to be used */
	MEMBER_IN_BOTH,
	MEMBER_IN_COLUMN /* the JSON is out of date */
} MemberState;

/* Members that are written together, so that the document is copied once. */
typedef struct Changes
{
	JsonbPair *pairs; /* NULL until there is one */
	int count;
	int room;
} Changes;

/*
 * Where a member's value is.  The column of the states is NULL in a row that has just been
 * loaded or deleted.
 */
static inline MemberState
get_state(const Members *members, const Evaluator *evaluator, int column)
{
	unsigned index = column - members->range.first;
	unsigned word = members->range.end + index / MEMBERS_PER_STATE;

	return evaluator->nulls[word] ? MEMBER_IN_JSON
								  : evaluator->values[word] >> index % MEMBERS_PER_STATE * 2 & 3;
}

static inline void
set_state(const Members *members, Evaluator *evaluator, int column, MemberState state)
{
	unsigned index = column - members->range.first;
	unsigned word = members->range.end + index / MEMBERS_PER_STATE;
	unsigned shift = index % MEMBERS_PER_STATE * 2;
	Datum bits = evaluator->nulls[word] ? 0 : evaluator->values[word];

	expression_set(evaluator, (int) word, (bits & ~((Datum) 3 << shift)) | (Datum) state << shift);
}

static inline Oid
base_type(const Members *members, int column)
{
	return members->base_types[column - members->range.first];
}

static inline JsonbContainer *
get_json(const Document *document, const Evaluator *evaluator)
{
	return &DatumGetJsonbP(evaluator->values[document->data])->root;
}

static void
read_member(const Document *document, Evaluator *evaluator, int index)
{
	const Members *members = document->members;
	const Column *column = &evaluator->environment->columns[index];
	JsonbValue buffer;
	JsonbValue *json = json_member(get_json(document, evaluator), column->name, &buffer);
	NullableDatum value;

	if (members->unwraps_lists && json_is_object(json) && dotnet_list(json) != NULL)
		json = json_member(json->val.binary.data, "$values", &buffer);
	evaluator->column = column;
	value = dotnet_read(json, column->type, column->typmod);
	evaluator->column = NULL;
	evaluator->values[index] = value.value;
	evaluator->nulls[index] = value.isnull;
	set_state(members, evaluator, index, MEMBER_IN_BOTH);
}

/* Fills the columns of the members that an expression reads. */
void
member_row_read(const Document *document, Evaluator *evaluator, const Expression *reader)
{
	const Members *members = document->members;

	for (int i = bms_next_member(reader->columns, members->range.first - 1);
		 i >= 0 && i < members->range.end; i = bms_next_member(reader->columns, i))
	{
		if (get_state(members, evaluator, i) == MEMBER_IN_JSON)
			read_member(document, evaluator, i);
	}
}

static inline void
apply_changes(const Document *document, Evaluator *evaluator, const Changes *changes)
{
	if (changes->count > 0)
		expression_set(evaluator, document->data,
					   JsonbPGetDatum(json_set_members(get_json(document, evaluator),
													   changes->pairs, changes->count)));
}

/*
 * The member's column has a new value.  "source" is the JSON that it was read
 * from, or NULL.  The caller applies the changes before any member is read.
 */
static void
write_member(const Document *document, Evaluator *evaluator, int index, const JsonbValue *source,
			 bool from_itself, Changes *changes)
{
	const Members *members = document->members;
	const Column *column = &evaluator->environment->columns[index];
	NullableDatum value = {evaluator->values[index], evaluator->nulls[index]};
	Origin origin = {.json = source};
	JsonbValue stored;
	JsonbPair pair;

	if (value.isnull || dotnet_is_exact(value.value, base_type(members, index)))
	{
		set_state(members, evaluator, index, MEMBER_IN_COLUMN);
		return;
	}

	if (source == NULL && from_itself && get_state(members, evaluator, index) == MEMBER_IN_BOTH)
		origin =
			(Origin){json_member(get_json(document, evaluator), column->name, &stored), true, NULL};
	evaluator->column = column;
	pair = (JsonbPair){json_text(column->name),
					   dotnet_write(value, column->type, column->typmod, origin), 0};
	evaluator->column = NULL;
	if (changes->pairs == NULL)
		changes->pairs = palloc(changes->room * sizeof(JsonbPair));
	changes->pairs[changes->count++] = pair;
	evaluator->nulls[index] = pair.value.type == jbvNull;
	set_state(members, evaluator, index, MEMBER_IN_JSON);
}

/*
 * For JSON that the members' columns know nothing of.  A new document gets all
 * members, whose columns hold their defaults.  Another gets the defaults that it lacks.
 */
void
member_row_start(const Document *document, Evaluator *evaluator, bool is_new)
{
	const Members *members = document->members;
	Changes changes = {.room = members->range.end - members->range.first};

	for (int i = members->range.first; i < members->range.end; i++)
	{
		const Column *column = &evaluator->environment->columns[i];
		JsonbValue buffer;

		set_state(members, evaluator, i, MEMBER_IN_JSON);
		if (column->name == NULL)
			continue;
		if (!is_new)
		{
			if (column->initial == NULL ||
				json_member(get_json(document, evaluator), column->name, &buffer) != NULL)
				continue;
			expression_assign(evaluator, i, column->initial);
		}
		write_member(document, evaluator, i, NULL, false, &changes);
	}
	apply_changes(document, evaluator, &changes);
}

void
member_row_assign(const Document *document, Evaluator *evaluator, List *assignments)
{
	Changes changes = {.room = list_length(assignments)};

	foreach_ptr(Assignment, assignment, assignments)
		member_row_read(document, evaluator, assignment->value);
	expression_assign_all(evaluator, assignments);

	foreach_ptr(Assignment, assignment, assignments)
		write_member(document, evaluator, assignment->column,
					 assignment->from_json ? &evaluator->sources[assignment->column] : NULL,
					 bms_is_member(assignment->column, assignment->value->columns), &changes);
	apply_changes(document, evaluator, &changes);
}

/* Raises an error if a member that is declared NOT NULL is null. */
static void
check_not_null(const Evaluator *evaluator, int column)
{
	if (evaluator->nulls[column] && evaluator->environment->columns[column].required)
		ereport(
			ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
			errmsg("member \"%s\" must not be null", evaluator->environment->columns[column].name),
			errhint("If an earlier event should have set it, look for that one's dead letter."));
}

/*
 * Checks the members' constraints; in a stored document, only for those that the assignments
 * have changed.
 */
void
member_row_check(const Document *document, Evaluator *evaluator, List *assignments, bool is_new)
{
	const Members *members = document->members;

	for (int i = members->range.first; is_new && i < members->range.end; i++)
		check_not_null(evaluator, i);
	foreach_ptr(Assignment, assignment, assignments)
		check_not_null(evaluator, assignment->column);

	foreach_ptr(MemberCheck, check, members->checks)
	{
		bool applies = is_new;
		bool isnull;

		foreach_ptr(Assignment, assignment, assignments)
			applies |= bms_is_member(assignment->column, check->condition->columns);
		if (!applies)
			continue;
		member_row_read(document, evaluator, check->condition);
		if (!DatumGetBool(expression_evaluate(evaluator, check->condition, &isnull)) && !isnull)
			ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
					check->name != NULL ? errmsg("the document violates check \"%s\"", check->name)
										: errmsg("the document violates a check of its members"));
	}
}

/* Brings the JSON up to date. */
void
member_row_pack(const Document *document, Evaluator *evaluator)
{
	const Members *members = document->members;
	JsonbPair *pairs = palloc((members->range.end - members->range.first) * sizeof(JsonbPair));
	int count = 0;

	for (int i = members->range.first; i < members->range.end; i++)
	{
		NullableDatum value = {evaluator->values[i], evaluator->nulls[i]};

		if (get_state(members, evaluator, i) != MEMBER_IN_COLUMN)
			continue;
		pairs[count].key = json_text(evaluator->environment->columns[i].name);
		pairs[count++].value = dotnet_write(value, base_type(members, i), -1, NO_ORIGIN);
		set_state(members, evaluator, i, MEMBER_IN_BOTH);
	}
	apply_changes(document, evaluator, &(Changes){pairs, count, count});
}

/* Empties the columns of a row that is packed, which would otherwise hold each member twice. */
void
member_row_forget(const Document *document, Evaluator *evaluator)
{
	const Members *members = document->members;

	for (int i = members->range.first; i < members->range.end; i++)
	{
		evaluator->nulls[i] = true;
		set_state(members, evaluator, i, MEMBER_IN_JSON);
	}
}
