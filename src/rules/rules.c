/*
 * rules.c
 *		The JSON form of a fold's rules.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "base/json.h"
#include "base/names.h"
#include "base/sql.h"
#include "rules/rules.h"
#include "store/letter.h"

#define RULE_HINT                                                                                  \
	"A rule is a SET list, the word DELETE, or an object with \"set\" or \"delete\" and "          \
	"optionally \"where\", \"key\", \"insert\" and \"update\"."

/*
 * Raises an error for a repeated key.  jsonb keeps only the last, which would silently
 * lose a rule, but the json type keeps both.
 */
static void
check_unique_keys(const char *json)
{
	SqlResult repeated = sql_run_once(
		GetUserId(),
		"WITH types AS (SELECT * FROM json_each($1::json)),"
		" rules AS (SELECT t.key, r.* FROM types t, json_array_elements(CASE json_typeof(t.value)"
		"  WHEN 'array' THEN t.value ELSE json_build_array(t.value) END) WITH ORDINALITY r(rule, n)"
		"  WHERE json_typeof(r.rule) = 'object')"
		" SELECT key FROM types GROUP BY key HAVING count(*) > 1"
		" UNION ALL SELECT lower(k) FROM rules, json_object_keys(rule) k"
		"  GROUP BY key, n, lower(k) HAVING count(*) > 1",
		VALUES(value_text(json)));

	if (sql_next(&repeated))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_JSON_OBJECT_KEY_VALUE),
				errmsg("key \"%s\" appears twice in the rules", sql_text(&repeated)),
				errhint("Give an event type an array of rules, and a rule one SET list."));
}

/*
 * Escapes line ends and tabs within strings.  JSON forbids them, but that is how people lay
 * out SQL.
 */
static char *
escape_layout(const char *json)
{
	StringInfoData escaped;
	bool in_string = false;

	initStringInfo(&escaped);
	for (const char *c = json; *c != '\0'; c++)
	{
		if (in_string && *c == '\r' && c[1] == '\n')
			continue;
		if (in_string && (*c == '\n' || *c == '\r' || *c == '\t'))
		{
			appendStringInfoString(&escaped, *c == '\t' ? "\\t" : "\\n");
			continue;
		}
		if (*c == '"')
			in_string = !in_string;
		else if (in_string && *c == '\\' && c[1] != '\0')
			appendStringInfoChar(&escaped, *c++);
		appendStringInfoChar(&escaped, *c);
	}
	return escaped.data;
}

/* Checks rules as a user typed them, and returns them as jsonb prints them. */
char *
rules_normalize(const char *json)
{
	Jsonb *rules;

	if (strlen(json) > (size_t) MAX_RULES_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the rules are longer than %d bytes", MAX_RULES_BYTES));
	json = escape_layout(names_trim(json));
	rules = DatumGetJsonbP(value_jsonb(json).datum);
	if (!JB_ROOT_IS_OBJECT(rules) || JB_ROOT_COUNT(rules) == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("rules must be a JSON object with at least one event type"),
				errhint("For example: {\"deposited\": \"balance = balance + 1\"}."));
	check_unique_keys(json);
	return JsonbToCString(NULL, &rules->root, (int) VARSIZE(rules));
}

COMPAT_NORETURN static void
refuse(const RuleText *rule, const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s %s", rule->label, problem),
			errhint(RULE_HINT));
}

/*
 * Is the rule the word DELETE?  Semicolons and comments may follow, but not an assignment to
 * such a column.
 */
static bool
is_word_delete(const RuleText *rule, const char *text)
{
	const char *rest;

	text = names_trim(text);
	if (pg_strncasecmp(text, "delete", 6) != 0)
		return false;
	rest = text + 6 + strspn(text + 6, "; \t\r\n");
	if (rest > text + 6 &&
		(pg_strncasecmp(rest, "where", 5) == 0 || pg_strncasecmp(rest, "from", 4) == 0))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("%s has a clause after DELETE", rule->label),
				errhint("Write a condition as {\"delete\": true, \"where\": ...}."));
	while (strncmp(rest, "--", 2) == 0 ||
		   (strncmp(rest, "/*", 2) == 0 && strstr(rest + 2, "*/") != NULL))
	{
		rest = rest[0] == '-' ? rest + strcspn(rest, "\n") : strstr(rest + 2, "*/") + 2;
		rest += strspn(rest, "; \t\r\n");
	}
	return *rest == '\0';
}

static const char *
string_member(const RuleText *rule, const char *name, const JsonbValue *value)
{
	if (value->type != jbvString)
		refuse(rule, psprintf("needs a string for \"%s\"", name));
	return json_string(value);
}

static bool
boolean_member(const RuleText *rule, const char *name, const JsonbValue *value)
{
	if (value->type != jbvBool)
		refuse(rule, psprintf("needs true or false for \"%s\"", name));
	return value->val.boolean;
}

static void
read_object(RuleText *rule, JsonbContainer *object)
{
	JsonbIterator *iterator = JsonbIteratorInit(object);
	bool deletes = false;
	JsonbValue value;

	(void) JsonbIteratorNext(&iterator, &value, true);
	while (JsonbIteratorNext(&iterator, &value, true) == WJB_KEY)
	{
		char *name = json_string(&value);

		(void) JsonbIteratorNext(&iterator, &value, true);
		if (pg_strcasecmp(name, "set") == 0)
			rule->set = string_member(rule, name, &value);
		else if (pg_strcasecmp(name, "where") == 0)
			rule->where = string_member(rule, name, &value);
		else if (pg_strcasecmp(name, "key") == 0)
			rule->key = string_member(rule, name, &value);
		else if (pg_strcasecmp(name, "delete") == 0)
			deletes = boolean_member(rule, name, &value);
		else if (pg_strcasecmp(name, "insert") == 0)
			rule->inserts = boolean_member(rule, name, &value);
		else if (pg_strcasecmp(name, "update") == 0)
			rule->only_inserts = !boolean_member(rule, name, &value);
		else
			refuse(rule, psprintf("has the unknown member \"%s\"", name));
	}
	if (deletes == (rule->set != NULL))
		refuse(rule, "needs either \"set\" or \"delete\": true");
	if (rule->only_inserts && (deletes || !rule->inserts))
		refuse(rule, "can never apply, since it has \"update\": false and inserts no row");
}

/* Reads one rule.  The number is its place in an array, or 0 if it stands alone. */
static RuleText *
read_rule(const char *event_type, int number, const JsonbValue *value)
{
	RuleText *rule = palloc0(sizeof(RuleText));

	rule->event_type = event_type;
	rule->label = number > 0 ? psprintf("rule %d" RULE_LABEL_INFIX "\"%s\"", number, event_type)
							 : psprintf("rule" RULE_LABEL_INFIX "\"%s\"", event_type);
	rule->inserts = true;
	if (event_type[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a rule's event type must not be empty"),
				errhint("Write \"" OTHER_TYPES "\" for every other type."));
	if (value->type == jbvString)
		rule->set = is_word_delete(rule, json_string(value)) ? NULL : json_string(value);
	else if (value->type == jbvBinary && JsonContainerIsObject(value->val.binary.data))
		read_object(rule, value->val.binary.data);
	else
		refuse(rule, "is neither a string nor an object");
	return rule;
}

static List *
read_array(const char *event_type, JsonbContainer *array)
{
	List *rules = NIL;

	for (uint32 i = 0; i < JsonContainerSize(array); i++)
	{
		RuleText *rule =
			read_rule(event_type, (int) i + 1, getIthJsonbValueFromContainer(array, i));
		const RuleText *previous = rules != NIL ? llast(rules) : NULL;

		if (previous != NULL && previous->where == NULL && !previous->only_inserts)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s can never apply", rule->label),
				errdetail(
					"Only the first rule that holds is applied, and the one before it has no \"where\"."),
				errhint("To make several assignments, separate them with commas in one rule."));
		rules = lappend(rules, rule);
	}
	return rules;
}

/* RuleTexts, those of one event type together and in order. */
List *
rules_read(const char *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(&DatumGetJsonbP(value_jsonb(json).datum)->root);
	List *rules = NIL;
	JsonbValue value;

	(void) JsonbIteratorNext(&iterator, &value, true);
	while (JsonbIteratorNext(&iterator, &value, true) == WJB_KEY)
	{
		char *type = json_string(&value);
		JsonbContainer *array;

		CHECK_FOR_INTERRUPTS();
		(void) JsonbIteratorNext(&iterator, &value, true);
		array = value.type == jbvBinary ? value.val.binary.data : NULL;
		if (array == NULL || !JsonContainerIsArray(array))
			rules = lappend(rules, read_rule(type, 0, &value));
		else if (JsonContainerSize(array) == 0)
			refuse(&(RuleText){.label = psprintf("the array of rules for event type \"%s\"", type)},
				   "is empty");
		else
			rules = list_concat(rules, read_array(type, array));
	}

	if (list_length(rules) > MAX_RULES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a projection can have at most %d rules", MAX_RULES));
	return rules;
}

/* One of the rules' keys if each rule has its own, and otherwise NULL. */
const char *
rules_common_key(const char *json)
{
	const char *key = NULL;

	foreach_ptr(RuleText, text, rules_read(json))
	{
		key = text->key;
		if (key == NULL)
			break;
	}
	return key;
}
