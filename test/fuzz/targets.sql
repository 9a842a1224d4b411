-- The statements that take typed text, each with inputs that it accepts.

CREATE ROLE fuzzer;
GRANT CREATE ON DATABASE postgres TO fuzzer;
GRANT CREATE ON SCHEMA public TO fuzzer;
SET ROLE fuzzer;
SET search_path = public, projection_daemon;

SELECT create_store('public', 'partitioned', 'text');
SELECT create_tenant(t) FROM unnest('{acme,All,V2}'::text[]) t;
SELECT append('s', type, '{"Amount": 3, "Owner": "o", "Tags": ["x", "y"]}', 'acme')
FROM unnest('{opened,deposited,deposited,closed,other}'::text[]) type;

CREATE DOMAIN positive AS int DEFAULT 1 CHECK (VALUE > 0);
CREATE TABLE target (
	id text PRIMARY KEY, owner varchar(8), balance numeric(9, 2) NOT NULL DEFAULT 0, n positive, tags int[],
	doc jsonb, twice numeric GENERATED ALWAYS AS (balance * 2) STORED);
CREATE TABLE pairs (a text, b int, n int DEFAULT 0, PRIMARY KEY (a, b));
CREATE TYPE shape AS ("Owner" text, "Count" positive);
CREATE TABLE documents (id text PRIMARY KEY, data jsonb NOT NULL, mt_version bigint NOT NULL DEFAULT 0, owner text);
CREATE FUNCTION handle(event) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION "Handle All"(event[]) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION evolve(state jsonb, e event) RETURNS jsonb LANGUAGE sql AS 'SELECT e.data';
SELECT create_subscription('Audit', 'handle', version => v) FROM generate_series(1, 2) v;
SELECT create_subscription('Other', 'handle');

-- Registers rules for "target", and runs them in both ways that a transaction can.
CREATE FUNCTION try_rules(rules text) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_table_projection('F', 'target', rules, 'e.stream_id', start_from => 'present', store => 'public');
	SELECT count(*) FROM preview('F', 's', 'acme');
	SELECT rebuild('F', 'acme', 's') WHERE rules !~ '"key"' $$;

-- Whatever name is accepted, each identity that it gives must lead back to its own shard.
CREATE FUNCTION check_identities() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	identity text;
BEGIN
	FOR identity IN SELECT shard FROM shards WHERE store = 'public' LOOP
		IF ARRAY(SELECT shard FROM rewind(identity)) <> ARRAY[identity] THEN
			RAISE internal_error USING MESSAGE = format('%L names another shard', identity);
		END IF;
	END LOOP;
END $$;

-- A table to map, and a projection that reads every field of its events.
CREATE TABLE outbox (
	id bigserial PRIMARY KEY, stream uuid, kind varchar(20), payload text, body bytea, meta jsonb, at timestamp,
	draft boolean, n positive, twice int GENERATED ALWAYS AS (n * 2) STORED);
INSERT INTO outbox (stream, kind, payload, body, meta, at, draft) VALUES
	(md5('a')::uuid, 'paid', '{"n": 1}', '{}', '{"tenant": "a"}', '2020-01-01', false), (DEFAULT, NULL, 'x', '\xff', NULL, NULL, NULL);
CREATE TABLE copies (id bigint PRIMARY KEY, event jsonb);
CREATE FUNCTION try_map(columns text, filter text) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT attach_table('outbox', columns, filter);
	SELECT create_table_projection('F', 'copies', '{"*": "event = to_jsonb(e)"}'::text, 'e.seq_id', store => 'outbox');
	SELECT count(*) FROM preview('F', md5('a')::uuid, store => 'outbox') $$;

-- A replace and a verify both run the query at once.
CREATE TABLE visits (id serial PRIMARY KEY, at timestamptz, path text COLLATE "C", ms numeric(6, 1), client int, tags text[], doc jsonb);
CREATE FUNCTION visit() RETURNS void LANGUAGE sql AS $$
	INSERT INTO visits (at, path, ms, client, tags, doc) VALUES
		(NULL, NULL, NULL, NULL, NULL, NULL),
		('2024-03-01 10:05Z', '/', 1.5, 1, '{a,b}', '{"n": 1}'), ('2024-03-02 11:00Z', '/', 0, 2, '{}', '[1, 2]') $$;
SELECT visit();
CREATE FUNCTION try_query(query text) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	PERFORM create_query_projection('Total', 'total', query, replace => true);
	PERFORM verify('Total');
END $$;

-- Projections with rows, of which a condition chooses some.
CREATE TABLE days (day date, path text, n int DEFAULT 0, PRIMARY KEY (day, path));
SELECT attach_table('visits', $$seq_id = id, stream_id = coalesce(path, ''), timestamp = coalesce(at, '2024-01-01Z')$$);
SELECT create_table_projection('Days', 'days', '{"*": "n = n + 1"}'::text, 'e.timestamp::date, e.stream_id', store => 'visits');
SELECT create_query_projection('Paths', 'paths', 'SELECT at::date AS day, path, count(*) AS n FROM visits GROUP BY 1, 2');
CALL catch_up(store => 'visits');
SELECT trim_store('2024-02-01Z', 'visits');
SELECT visit();
SELECT create_query_projection('Total', 'total', 'SELECT count(*) FROM visits');
CALL catch_up('Total');
SELECT create_consumer('Reader', store => 'visits');

-- What is written for .NET must be read again, and then be written the same.  Only MaxValue loses its last digit.
CREATE TYPE item AS ("At" utc_datetime, "Span" interval, "Bytes" bytea, "Price" numeric, "Grid" real[], "Parts" shape[]);
CREATE FUNCTION try_value(value jsonb, type anyelement) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	written jsonb := to_dotnet(from_dotnet(value, type));
BEGIN
	BEGIN
		IF to_dotnet(from_dotnet(written, type)) IS DISTINCT FROM written AND written::text !~ '23:59:59[.]9{7}' THEN
			RAISE 'changes to %', to_dotnet(from_dotnet(written, type));
		END IF;
	EXCEPTION WHEN OTHERS THEN
		RAISE internal_error USING MESSAGE = format('%s, read again: %s', written, SQLERRM);
	END;
END $$;

CREATE TABLE targets (name text PRIMARY KEY, statement text, seeds text[], inputs_per_round integer DEFAULT 10);
INSERT INTO targets VALUES
('rules', 'SELECT try_rules($1)', ARRAY[
	$${"opened": "owner = e.data->>'Owner'", "closed": "DELETE", "*": "n = n + 1"}$$,
	$${"deposited": [{"set": "n = 2", "where": "balance > 1", "insert": false}, {"delete": true, "key": "e.type"}]}$$]),
('set list', $$SELECT try_rules(jsonb_build_object('*', $1)::text)$$, ARRAY[
	$$balance = balance + (e.data->'Amount')::numeric, n = DEFAULT$$,
	$$SET (owner, n) = (left(e.type, 8), 2);$$,
	$$(owner, n) = (SELECT 'x', count(*) + 1 FROM target t WHERE t.id = e.stream_id)$$,
	$$tags[1] = e.version, tags[2] = 5, doc['a'] = to_jsonb(e)$$,
	$$doc = CASE WHEN target.twice > 0 THEN to_jsonb(target.n) ELSE (e).data END$$]),
('condition', $$SELECT try_rules(jsonb_build_object('*', jsonb_build_object('set', 'n = n + 1', 'where', $1))::text)$$, ARRAY[
	$$balance >= 0 AND e.data ? 'Amount'$$,
	$$EXISTS (SELECT FROM pairs p WHERE p.a = e.stream_id) OR owner IS NULL$$]),
('key', $$SELECT create_table_projection('F', 'pairs', '{"*": "n = n + 1"}'::text, $1, store => 'public'), preview('F', 's', 'acme')$$, ARRAY[
	$$e.stream_id, e.version % 2$$,
	$$(e.data->>'Owner', (SELECT 1))$$]),
('document rules', $$SELECT create_document_projection('F', 'shape'::regtype, jsonb_build_object('*', $1)::text, store => 'public'),
	preview('F', 's', 'acme')$$, ARRAY[
	$$"Owner" = e.data->>'Owner', "Count" = "Count" + 1$$]),
('document members', $$SELECT create_document_projection('F', members => $1, rules => '{"*": "a = a"}', store => 'public'), preview('F', 's', 'acme')$$, ARRAY[
	$$a integer NOT NULL DEFAULT 0 CHECK (a >= 0), "B" text COLLATE "C", c timestamptz[] DEFAULT '{infinity}', CHECK (c IS NOT NULL)$$,
	$$a shape DEFAULT ROW('x', 1), "Version" bigint, "Id" text, l jsonb DEFAULT list_upsert(NULL, 'K', '{"K": 1}')$$]),
('stored document', $$SELECT append('t', 'opened', $1::jsonb, 'acme', store => 'public'), append('t', 'closed', '{}', 'acme', store => 'public'),
	create_document_projection('F', members => 'l item[], n numeric[]', rules => '{"opened": "l = e.data->''l'', n = e.data->''n''",
		"closed": "l = l[2:] || l[1], n = n || n"}', store => 'public'), preview('F', 't', 'acme')$$, ARRAY[
	'{"l": [{"Span": "1.00:00:00", "Other": 1}, {"Parts": [{"Count": 2}]}, null], "n": [[1, 2.0], [1, 2.00]]}']),
('column map', $$SELECT try_map($1, NULL)$$, ARRAY[
	$$seq_id = id, stream_id = stream, type = kind, data = payload, timestamp = at AT TIME ZONE 'UTC', version = twice$$,
	$$seq_id = outbox.id, stream_id = stream, data = body, tenant_id = meta->>'tenant', is_archived = draft, headers = meta$$]),
('column filter', $$SELECT try_map('seq_id = id, stream_id = stream, type = kind', $1)$$, ARRAY[
	$$NOT draft AND kind IN ('paid', 'sent')$$]),
('.NET time', $$SELECT try_value(to_jsonb($1), NULL::timestamptz), try_value(to_jsonb($1), NULL::timestamp)$$, ARRAY[
	'2024-03-01T10:00:00.1234567+02:00', '9999-12-31T23:59:59.9999999Z']),
('.NET date', $$SELECT try_value(to_jsonb($1), NULL::date)$$, ARRAY['2024-03-01']),
('.NET time of day', $$SELECT try_value(to_jsonb($1), NULL::time)$$, ARRAY['23:59:59.9999999']),
('.NET time span', $$SELECT try_value(to_jsonb($1), NULL::interval)$$, ARRAY['-10675198.02:03:04.5000001']),
('.NET object', $$SELECT try_value($1::jsonb, NULL::item)$$, ARRAY[
	'{"At": "2024-03-01T10:00:00Z", "Span": "00:00:01", "Bytes": "AAEC", "Price": 1.50, "Grid": [[1, 2e3], [0.1, null]]}',
	'{"Bytes": [0, 255], "Parts": {"$values": [{"Owner": "o", "Count": 1}, null]}}']),
('list', $$SELECT list_update($1::jsonb, 'K', 1, '{"A": []}'), list_remove($1::jsonb, 'K', 'a'), from_dotnet($1::jsonb, NULL::jsonb[])$$, ARRAY[
	'[{"K": 1, "B": {"c": null}}, {"K": "a"}, [true]]', '{"$values": [{"K": 1.0}]}']),
('upcaster', $$SELECT create_upcaster('opened', 'b', $1, store => 'public'),
	create_document_projection('F', 'evolve', store => 'public'), preview('F', 's', 'acme')$$, ARRAY[
	$$e.data || jsonb_build_object('A', (SELECT e.version))$$]),
('document key', $$SELECT create_document_projection('F', 'evolve', key => $1, store => 'public'), preview('F', 's', 'acme')$$, ARRAY[
	$$ARRAY(SELECT jsonb_array_elements_text(e.data->'Tags'))$$,
	$$e.data->>'Owner'$$]),
('document columns', $$SELECT create_document_projection('F', 'evolve', 'documents', 'e.stream_id', columns => $1, store => 'public'),
	preview('F', 's', 'acme')$$, ARRAY[
	$$owner = data->>'Owner'$$]),
('document target', $$SELECT create_document_projection('F', evolve => 'evolve', target => $1, store => 'public')$$, ARRAY[
	'public.mt_doc_f', '"Doc F"']),
('query', 'SELECT try_query($1)', ARRAY[
	$$SELECT date_trunc('hour', at) AS hour, path, count(*), round(avg(ms)) AS mean FROM visits WHERE client < 4 GROUP BY 1, 2$$,
	$$SELECT count(DISTINCT client) FILTER (WHERE ms > 0) AS n, string_agg(path, ',' ORDER BY id DESC) FROM visits v HAVING max(id) > 1$$,
	$$SELECT tag, n, sum(ms) FROM visits, LATERAL unnest(tags) WITH ORDINALITY t(tag, n), (VALUES (1), (2)) x GROUP BY tag, n$$,
	$$SELECT DISTINCT ON (client) client, doc->'n' AS n FROM (SELECT * FROM visits WHERE id > 0) s ORDER BY client, at DESC NULLS LAST$$,
	$$SELECT DISTINCT path COLLATE "POSIX", CASE WHEN ms > 1 THEN ARRAY[client] END AS a FROM public.visits;$$]),
('rows of a table', $$SELECT verify('Days', rows => $1), rebuild('Days', rows => $1)$$, ARRAY[
	$$day >= '2024-03-02'$$, $$day BETWEEN '2024-03-01' AND date '2024-03-01' + 5 AND (path IN ('/', 'x') OR days.path IS NULL)$$]),
('rows of a query', $$SELECT verify('Paths', rows => $1), rebuild('Paths', rows => $1)$$, ARRAY[
	$$day >= '2024-03-02'$$, $$NOT day < '2024-03-01' AND day IS NOT NULL AND path = ANY ('{/}')$$]),
('consumer key', $$SELECT create_consumer('Reader', 4, $1, store => 'visits', replace => true);
	SELECT count(*) FROM receive('Reader')$$, ARRAY[
	$$e.stream_id$$, $$coalesce(e.type, 'x') || (e.version % 2)::text$$, $$ARRAY[e.seq_id / (e.version - 2)]$$]),
('handler', $$SELECT create_subscription('F', $1, store => 'public')$$, ARRAY[
	'handle', 'public.handle(projection_daemon.event)', '"Handle All" (event[])']),
('projection name', $$SELECT create_subscription($1, 'handle', store => 'public'), check_identities()$$, ARRAY[
	'Trips', 'My.App.Trips', 'Audit_V2']),
('composite name', $$SELECT create_table_projection('F', 'pairs', '{"*": "n = n + 1"}'::text, 'e.stream_id, 1', store => 'public'),
	create_composite($1, '{F}', store => 'public'), pause($1), drop_composite($1)$$, ARRAY['Stages']),
('tenant', $$SELECT create_tenant($1, store => 'public'), append('s', 'opened', '{}', $1, store => 'public'), check_identities()$$, ARRAY[
	'blue', '6f1c0a52-0d0e-4c0b-9d57-0c1f4f1c2a01']),
('store', $$SELECT create_store($1), append('6f1c0a52-0d0e-4c0b-9d57-0c1f4f1c2a01', 'opened', '{}', store => $1)$$, ARRAY[
	'events', 'Events_2']),
('shard identity', $$SELECT pause($1), resume($1), rewind($1), discard_dead_letters($1)$$, ARRAY[
	'Other', 'Audit:V2:All', 'Audit:All:acme', 'audit:V2:All:All', 'Other:All:V2']);

-- These register nothing, so they are many times as quick.
UPDATE targets SET inputs_per_round = 100 WHERE name ~ '^[.]NET' OR name = 'list';

-- Runs one input and takes back what it did.
CREATE FUNCTION try(target text, input bytea) RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	EXECUTE (SELECT statement FROM targets WHERE name = target) USING convert_from(input, 'UTF8');
	RAISE SQLSTATE 'FZ000';
EXCEPTION
	WHEN SQLSTATE 'FZ000' THEN RETURN 'accepted';
	WHEN internal_error THEN RETURN 'internal error: ' || to_json(SQLERRM);
	WHEN OTHERS THEN RETURN 'refused: ' || to_json(SQLERRM);
END $$;
