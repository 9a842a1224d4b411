/*
 * lint.c
 *		Finds event types, stream types and JSON keys that match nothing in the store.
 *
 * A rule for "AccountOpened" never meets Marten's "account_opened", and
 * e.data->'amount' is NULL where the key is "Amount".  Neither is an error.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/varlena.h"

#include "base/names.h"
#include "control/lint.h"
#include "fold/fold.h"
#include "marten/documents.h"
#include "store/reader.h"
#include "store/source.h"

#define SAMPLE_EVENTS 1000
#define MIN_LANE_SAMPLE 50
#define MAX_KEYS_PER_TYPE 500
#define SAMPLE_STREAMS 1000
#define SAMPLE_TENANTS 10

/* In fewer events than this, a rare type is simply not there yet. */
#define TELLING_SAMPLE 100

typedef struct SampledType
{
	char *type;
	int count;
	List *keys;
} SampledType;

static SampledType *
find_type(List *sample, const char *type)
{
	foreach_ptr(SampledType, sampledtype, sample)
		if (strcmp(sampledtype->type, type) == 0)
			return sampledtype;
	return NULL;
}

/* Counts an event in the sample, and notes the keys of its payload. */
static List *
add_event(List *sample, const Event *event)
{
	char *type = event_text(event, EVENT_TYPE);
	SampledType *entry = find_type(sample, type);
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue value;

	if (entry == NULL)
	{
		entry = palloc0(sizeof(SampledType));
		entry->type = type;
		sample = lappend(sample, entry);
	}
	entry->count++;
	if (event->nulls[EVENT_DATA])
		return sample;

	iterator = JsonbIteratorInit(&DatumGetJsonbP(event->values[EVENT_DATA])->root);
	while (list_length(entry->keys) < MAX_KEYS_PER_TYPE &&
		   (token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY && !names_contain(entry->keys, json_string(&value)))
			entry->keys = lappend(entry->keys, json_string(&value));
	}
	return sample;
}

/* The types and top-level keys of the store's latest events. */
List *
lint_sample(Store *store)
{
	Selection filter = {.include_archived = true, .fields = FIELD(EVENT_TYPE) | FIELD(EVENT_DATA)};
	List *lanes = lane_list(store);
	List *sample = NIL;
	int total = 0;

	for (int i = 0; i < list_length(lanes) && total < SAMPLE_EVENTS; i++)
	{
		Lane *lane = list_nth(lanes, i);
		int64 last = lane->problem == NULL ? scan_last_event(lane, PG_INT64_MAX, NULL) : 0;
		Reader *reader;

		if (last == 0)
			continue;
		reader = reader_open(lane, &filter, InvalidSnapshot);
		reader_seek(reader, Max(last - Max(SAMPLE_EVENTS / list_length(lanes), MIN_LANE_SAMPLE), 0),
					last);
		while (reader->position < last)
		{
			Event *events;
			int count = reader_read(reader, MAX_CHUNK_EVENTS, &events);

			for (int e = 0; e < count; e++)
				sample = add_event(sample, &events[e]);
			total += count;
		}
		reader_close(reader);
	}
	return sample;
}

/* Drops what differs between a .NET type's name and its alias: namespace, assembly, case. */
static char *
bare_spelling(const char *name)
{
	StringInfoData bare;

	initStringInfo(&bare);
	for (; *name != '\0' && *name != ','; name++)
	{
		if (*name == '.' || *name == '+')
			resetStringInfo(&bare);
		else if (strchr("_- ", *name) == NULL)
			appendStringInfoChar(&bare, (char) pg_ascii_tolower(*name));
	}
	return bare.data;
}

/* The first candidate that is spelt nearly alike, or NULL. */
static const char *
find_near(const char *name, List *candidates)
{
	char *bare = bare_spelling(name);
	int length = (int) strlen(bare);
	int tolerance = length >= 6 ? 1 : 0;
	ListCell *cell;

	foreach(cell, candidates)
	{
		char *other = bare_spelling(lfirst(cell));

		CHECK_FOR_INTERRUPTS();
		if (varstr_levenshtein_less_equal(bare, length, other, (int) strlen(other), 1, 1, 1,
										  tolerance, true) <= tolerance)
			return lfirst(cell);
	}
	return NULL;
}

static List *
add_finding(List *findings, const char *type, const char *key, const char *intended)
{
	LintFinding *finding = palloc(sizeof(LintFinding));

	*finding = (LintFinding){
		.type = pstrdup(type), .key = key != NULL ? pstrdup(key) : NULL, .intended = intended};
	return lappend(findings, finding);
}

/* The keys of e.data that the rules read by a constant. */
static List *
list_payload_keys(const Program *program, const RuleList *rules)
{
	List *keys = NIL;

	foreach_ptr(Rule, rule, rules->rules)
	{
		if (rule->where != NULL)
			keys = list_concat(keys, rule->where->payload_keys);
		for (int i = 0; i < program->target.nkeys; i++)
			keys = list_concat(keys, rule->key->parts[i]->payload_keys);
		foreach_ptr(Assignment, other, rule->set)
			keys = list_concat(keys, other->value->payload_keys);
	}
	return keys;
}

/* Rules for every other type may concern a type that is not in the sample. */
static List *
check_keys(List *findings, const Program *program, const RuleList *rules, List *sample)
{
	bool any_type = rules == program->other_types;
	List *present = NIL;
	List *reported = NIL;
	bool sampled = false;

	foreach_ptr(SampledType, entry, sample)
	{
		if (any_type || strcmp(entry->type, rules->type) == 0)
		{
			present = list_concat(present, entry->keys);
			sampled = true;
		}
	}

	if (!sampled)
		return findings;
	foreach_ptr(char, key, list_payload_keys(program, rules))
	{
		const char *intended;

		if (names_contain(present, key) || names_contain(reported, key))
			continue;
		reported = lappend(reported, key);
		intended = find_near(key, present);
		if (intended != NULL || !any_type)
			findings = add_finding(findings, any_type ? "*" : rules->type, key, intended);
	}
	return findings;
}

static bool
is_capitalized(const char *type)
{
	return type[0] >= 'A' && type[0] <= 'Z' && strchr(type, '<') == NULL;
}

/* Marten's alias for what looks like a .NET type's name, unless the store has such types. */
static const char *
guess_alias(const char *type, List *sample)
{
	char *name = pnstrdup(type, strcspn(type, ","));

	foreach_ptr(SampledType, sampledtype, sample)
		if (is_capitalized(sampledtype->type))
			return NULL;
	while (strpbrk(name, ".+") != NULL)
		name = strpbrk(name, ".+") + 1;
	return is_capitalized(name) ? documents_json_key(CASING_SNAKE, name) : NULL;
}

/* Finds the types that the projection takes and the sample lacks. */
static List *
check_types(List *findings, List *types, List *sample, bool guess)
{
	List *ignored = NIL;
	List *reported = NIL;
	int total = 0;

	foreach_ptr(SampledType, entry, sample)
	{
		total += entry->count;
		if (!names_contain(types, entry->type))
			ignored = lappend(ignored, entry->type);
	}

	foreach_ptr(char, type, types)
	{
		const char *intended;

		if (find_type(sample, type) != NULL || names_contain(reported, type))
			continue;
		reported = lappend(reported, type);
		intended = find_near(type, ignored);
		if (intended == NULL && guess && guess_alias(type, sample) != NULL)
		{
			findings = add_finding(findings, type, NULL, guess_alias(type, sample));
			((LintFinding *) llast(findings))->guessed = true;
		}
		else if (ignored != NIL || total >= TELLING_SAMPLE)
			findings = add_finding(findings, type, NULL, intended);
	}
	return findings;
}

/* The sample is not of the latest streams, so only a near miss tells anything. */
static List *
check_stream_type(List *findings, const Projection *projection)
{
	List *lanes = lane_list(projection->store);
	List *types = NIL;
	const char *intended;

	for (int i = 0; i < Min(list_length(lanes), SAMPLE_TENANTS); i++)
		types = list_concat(
			types, projection->store->source->sample_stream_types(
					   projection->store, ((Lane *) list_nth(lanes, i))->tenant, SAMPLE_STREAMS));
	intended = find_near(projection->stream_type, types);
	if (intended == NULL || names_contain(types, projection->stream_type))
		return findings;

	findings = add_finding(findings, projection->stream_type, NULL, intended);
	((LintFinding *) llast(findings))->of_streams = true;
	return findings;
}

/* Has it anything that lint_check() looks at? */
bool
lint_applies(const Projection *projection)
{
	return projection_is_fold(projection) || projection->event_types != NIL ||
		   projection->stream_type != NULL;
}

/* Returns LintFindings.  With "guess", also for types that only look wrong. */
List *
lint_check(const Applier *applier, List *sample, bool guess)
{
	List *types = list_copy(applier->projection->event_types);
	List *findings = NIL;

	if (projection_is_fold(applier->projection))
	{
		const Program *program = fold_program(applier);

		foreach_ptr(RuleList, rules, program->rule_lists)
		{
			types = lappend(types, unconstify(char *, rules->type));
			findings = check_keys(findings, program, rules, sample);
		}
		if (program->other_types != NULL)
			findings = check_keys(findings, program, program->other_types, sample);
	}
	if (applier->projection->stream_type != NULL)
		findings = check_stream_type(findings, applier->projection);
	return check_types(findings, types, sample, guess);
}

char *
lint_describe(const LintFinding *finding)
{
	if (finding->of_streams)
		return psprintf("no sampled stream has the type \"%s\"", finding->type);
	if (finding->key == NULL)
		return psprintf("no recent event has the type \"%s\"", finding->type);
	if (strcmp(finding->type, "*") == 0)
		return psprintf("no recent event has the key \"%s\"", finding->key);
	return psprintf("no recent event of type \"%s\" has the key \"%s\"", finding->type,
					finding->key);
}

char *
lint_advise(const LintFinding *finding, const Store *store)
{
	if (finding->guessed)
		return psprintf(
			"If that is a .NET type's name, use the alias that Marten stores, such as \"%s\".",
			finding->intended);
	if (finding->intended != NULL)
		return psprintf("%s have \"%s\". Spell it so, with replace => true, and rebuild.",
						finding->of_streams ? "Streams" : "Recent events", finding->intended);
	return psprintf("Check the spelling against %s; there is nothing to do if it is merely rare.",
					store->events_name);
}
