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
#include "catalog/upcaster_table.h"
#include "fold/fold.h"
#include "health/lint.h"
#include "marten/conventions.h"
#include "store/reader.h"
#include "store/source.h"

#define SAMPLE_EVENTS 1000
#define MIN_LANE_SAMPLE 50
#define MAX_KEYS_PER_TYPE 500
#define SAMPLE_STREAMS 1000
#define SAMPLE_TENANTS 10
#define STREAMS_PER_TYPE 20
#define EVENTS_PER_STREAM 100

/* In fewer events than this, a rare type is simply not there yet. */
#define TELLING_SAMPLE 100

typedef struct SampledStream
{
	Lane *lane;
	char *id;
	char *tenant;
} SampledStream;

/* The type is the one that projections see. */
typedef struct SampledType
{
	char *type;
	int count;
	List *keys;
	bool has_other_keys; /* which an upcaster makes */
	List *streams;		 /* those of its last events */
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
add_event(List *sample, Lane *lane, const Event *event)
{
	char *stored = event_text(event, EVENT_TYPE);
	const Upcaster *upcaster = upcaster_table_find(lane->store, stored, strlen(stored));
	char *type = upcaster != NULL ? pstrdup(upcaster->final_type) : stored;
	SampledStream *stream = palloc(sizeof(SampledStream));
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
	*stream = (SampledStream){lane, event_text(event, EVENT_STREAM_ID),
							  event_text(event, EVENT_TENANT_ID)};
	if (stream->id != NULL)
		entry->streams = list_truncate(lcons(stream, entry->streams), STREAMS_PER_TYPE);
	entry->has_other_keys |= upcaster != NULL && upcaster->changes_data;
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
	Selection filter = {.include_archived = true,
						.lenient = true,
						.fields = FIELD(EVENT_TYPE) | FIELD(EVENT_DATA) | FIELD(EVENT_STREAM_ID) |
								  FIELD(EVENT_TENANT_ID)};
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
		for (Event *event; (event = reader_next(reader)) != NULL; total++)
			sample = add_event(sample, lane, event);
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

/*
 * Adds a finding for a name that the sample lacks.  "intended" is a name in the sample that is
 * spelt nearly alike, or NULL.
 */
static List *
add_unmatched(List *findings, const Store *store, const char *code, const char *detail,
			  const char *sampled, const char *intended)
{
	if (intended == NULL)
		return lint_add(
			findings,
			(LintFinding){
				code, false, 0, detail,
				psprintf(
					"Check the spelling against %s; there is nothing to do if it is merely rare.",
					store->events_name)});
	return lint_add(
		findings,
		(LintFinding){code, true, WARNING, detail,
					  psprintf("%s have \"%s\". Spell it so, with replace => true, and rebuild.",
							   sampled, intended)});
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

/*
 * Finds the JSON keys that a type's rules read and its sampled events lack.  For the rules of
 * all other types only a near miss counts, since they may concern a type that is not in the
 * sample.
 */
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
			if (entry->has_other_keys)
				return findings;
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
			findings = add_unmatched(
				findings, program->projection->store, "unmatched_json_key",
				any_type ? psprintf("no recent event has the key \"%s\"", key)
						 : psprintf("no recent event of type \"%s\" has the key \"%s\"",
									rules->type, key),
				"Recent events", intended);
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
	return is_capitalized(name) ? conventions_json_key(CASING_SNAKE, name) : NULL;
}

/* Finds the types that the projection takes and the sample lacks. */
static List *
check_types(List *findings, const Store *store, List *types, List *sample, bool guess)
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
		char *detail = psprintf("no recent event has the type \"%s\"", type);
		const char *final_type = upcaster_table_final_type(store, type);
		const char *intended;

		if (find_type(sample, type) != NULL || names_contain(reported, type))
			continue;
		reported = lappend(reported, type);
		intended = find_near(type, ignored);
		if (strcmp(final_type, type) != 0)
			findings = lint_add(
				findings,
				(LintFinding){"unmatched_event_type", !names_contain(types, final_type), WARNING,
							  psprintf("an upcaster turns the events of type \"%s\" into \"%s\"",
									   type, final_type),
							  psprintf("Take \"%s\" instead, with replace => true.", final_type)});
		else if (intended == NULL && guess && guess_alias(type, sample) != NULL)
			findings = lint_add(
				findings,
				(LintFinding){
					"unmatched_event_type", true, NOTICE, detail,
					psprintf(
						"If that is a .NET type's name, use the alias that Marten stores, such as \"%s\".",
						guess_alias(type, sample))});
		else if (ignored != NIL || total >= TELLING_SAMPLE)
			findings = add_unmatched(findings, store, "unmatched_event_type", detail,
									 "Recent events", intended);
	}
	return findings;
}

/*
 * Finds a misspelt stream type.  Only a near miss counts, since the sample is not of the
 * latest streams.
 */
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

	return add_unmatched(findings, projection->store, "unmatched_stream_type",
						 psprintf("no sampled stream has the type \"%s\"", projection->stream_type),
						 "Streams", intended);
}

/* The bare spelling without an ending such as "_v2", "V2" or "2".  *numbered tells of the last kind. */
static char *
strip_version(const char *type, bool *numbered)
{
	char *name = pnstrdup(type, strcspn(type, ","));
	char *end = name + strlen(name);
	bool has_number = end > name && isdigit((unsigned char) end[-1]);
	bool has_letter;

	while (has_number && end > name && strchr("0123456789_-.: ", end[-1]) != NULL)
		end--;
	has_letter = has_number && end > name + 1 &&
				 (end[-1] == 'V' || (end[-1] == 'v' && strchr("_-.: ", end[-2]) != NULL));
	end -= has_letter;
	while (has_letter && end > name && strchr("_-.: ", end[-1]) != NULL)
		end--;
	*end = '\0';
	*numbered = has_number && !has_letter;
	return bare_spelling(name);
}

/* One of the types that differs from this one by a version, or NULL.  "step_1" is none of "step_2". */
static const char *
find_other_version(const char *type, List *types)
{
	bool numbered;
	bool other_numbered;
	char *stem = strip_version(type, &numbered);

	foreach_ptr(char, other, types)
	{
		CHECK_FOR_INTERRUPTS();
		if (strcmp(stem, strip_version(other, &other_numbered)) == 0 &&
			!(numbered && other_numbered) && strcmp(bare_spelling(type), bare_spelling(other)) != 0)
			return other;
	}
	return NULL;
}

/* Has the stream the projection's stream type, or else an early event that it takes? */
static bool
is_own_stream(const Applier *applier, const SampledStream *stream)
{
	const Store *store = stream->lane->store;
	Value id = store_parse_stream(store, stream->id);
	List *numbers;
	Reader *reader;
	Event *event;
	bool found;

	if (applier->projection->stream_type != NULL)
		return store->source->stream_has_type(store, id, stream->tenant,
											  applier->projection->stream_type);
	numbers = store->source->list_stream_events(store, id, stream->tenant);
	reader = reader_open(stream->lane, &applier->selection, InvalidSnapshot);
	reader_seek_within(reader, 0, PG_INT64_MAX, list_truncate(numbers, EVENTS_PER_STREAM));
	found = numbers != NIL && reader_read(reader, 1, &event) > 0;
	reader_close(reader);
	return found;
}

/* Finds the types that the projection passes over although it takes another version of them. */
static List *
check_versions(List *findings, const Applier *applier, List *types, List *sample)
{
	const Selection *selection = &applier->selection;

	foreach_ptr(SampledType, entry, sample)
	{
		const char *taken = NULL;
		bool is_own = false;

		if (selection->classify(selection->classify_arg, entry->type, strlen(entry->type)) ==
				NULL &&
			!names_contain(types, entry->type))
			taken = find_other_version(entry->type, types);
		for (int i = 0; taken != NULL && i < list_length(entry->streams) && !is_own; i++)
			is_own = is_own_stream(applier, list_nth(entry->streams, i));
		if (is_own)
			findings = lint_add(
				findings,
				(LintFinding){
					"unhandled_event_version", true, 0,
					psprintf(
						"its streams have recent events of type \"%s\", which it passes over although it takes \"%s\"",
						entry->type, taken),
					psprintf(
						"SELECT projection_daemon.create_upcaster(%s, %s, data => 'e.data', store => %s); -- with the payload converted, or add a rule; then rebuild",
						quote_literal_cstr(entry->type), quote_literal_cstr(taken),
						quote_literal_cstr(applier->projection->store->name))});
	}
	return findings;
}

/* Has the projection anything that lint_check() looks at? */
bool
lint_applies(const Projection *projection)
{
	return projection_is_fold(projection) || projection->event_types != NIL ||
		   projection->stream_type != NULL || projection->kind == KIND_QUERY;
}

/*
 * Compares a projection with a sample of events, and returns LintFindings.  With "guess", it
 * also reports types that only look like .NET names.
 */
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
		if (program->format->lint != NULL)
			findings = list_concat(findings, program->format->lint(program));
	}
	if (applier->projection->stream_type != NULL)
		findings = check_stream_type(findings, applier->projection);
	findings = check_types(findings, applier->projection->store, types, sample, guess);
	return check_versions(findings, applier, types, sample);
}
