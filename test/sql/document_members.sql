-- The option "members", and .NET's formats.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

-- Writing.
SELECT to_dotnet(t), to_dotnet(t::utc_datetime), to_dotnet(t::timestamp), to_dotnet(t::date) FROM unnest(
	'{2024-03-01 10:00:00.12+02, 0001-01-01 00:00Z, 1999-12-31 23:59:59.000001Z, infinity, -infinity}'::timestamptz[]) t;
SELECT to_dotnet(timestamptz '9999-12-31T23:59:59.9999999Z'), to_dotnet('{09:30, 09:30:00.12, 23:59:59.9999999}'::time[]);
SELECT to_dotnet('{0, 90 min, -49.5 hours, 1 day -1 us, 10675199 days}'::interval[]);
SELECT to_dotnet(ROW('\x00ff'::bytea, 0.1::float4, 1.10, '{{1, 2}, {3, NULL}}'::int[], '{"a": 1}'::json, NULL::text));
SELECT to_dotnet(timestamp '10000-01-02') :refused
SELECT to_dotnet(date '0001-12-31 BC') :refused
SELECT to_dotnet(interval '1 month') :refused
SELECT to_dotnet(interval '10675200 days') :refused
SELECT to_dotnet('NaN'::float8) :refused
SELECT to_dotnet(1e29) :refused

-- Reading.
SELECT from_dotnet('["-1.02:03:04.5000009", "00:00:01", "1 hour", null]', NULL::interval[]);
SELECT from_dotnet('["2024-03-01T10:00:00.1234567+02:00", "9999-12-31T23:59:59.9999999Z"]', NULL::timestamptz[]);
SELECT from_dotnet('["AP8=", [0, 255], "\\x00ff"]', NULL::bytea[]), from_dotnet('{"$type": "T", "$values": [[1], [2]]}', NULL::int[]);
SELECT from_dotnet('[]', NULL::int2vector) :refused
SELECT from_dotnet('[256]', NULL::bytea) :refused
SELECT from_dotnet('{"a": 1}', NULL::int[]) :refused

CALL quick_store('es');
CREATE TYPE stop AS ("City" text, "At" timestamptz);
\set members '"Guest" uuid NOT NULL, "Nights" int DEFAULT 1 CHECK (Nights < 4), "Seen" timestamptz, "Stay" interval DEFAULT ''0'', "Home" stop, "Stops" stop[], "Notes" jsonb'
CREATE VIEW rules AS SELECT jsonb_build_object(
	'booked', $$Guest = e.data->'Guest', Seen = e.data->'Seen'$$,
	'extended', $$Nights = Nights + 1, Stay = Stay + (e.data->>'By')::interval$$,
	'seen', $$Seen = greatest(Seen, (e.data->>'At')::timestamptz)$$,
	'moved', $$Home."City" = e.data->>'City', Stops[2]."City" = e.data->>'City'$$,
	'stopped', $$Stops = ROW('first', NULL)::stop || Stops, Notes = coalesce(Notes, '[]') || '[2]'$$) AS rules;
SELECT create_document_projection('Trip', members => :'members', rules => rules, on_error => 'dead_letter', paused => true) FROM rules;
SELECT create_document_projection('Single', members => :'members', rules => rules::text, on_error => 'dead_letter', paused => true, batch_size => 1) FROM rules;
SELECT shape, members FROM projections WHERE name = 'Trip';

-- What no rule changes stays, at any depth, even if its type cannot hold it.
INSERT INTO es.mt_doc_trip (id, data) VALUES ('old', '{"Id": "old", "Guest": "nobody", "Seen": "2024-03-01T10:00:00.1234567+02:00",
	"Home": {"$type": "Town", "City": "a", "At": "2024-03-01T10:00:00.1234567+02:00"}, "Notes": {"$type": "T[]", "$values": [1]},
	"Stops": [{"City": "b", "Gate": 1}, {"City": "c", "Gate": 2, "At": "9999-12-31T23:59:59.9999999+00:00"}]}');
INSERT INTO es.mt_doc_single TABLE es.mt_doc_trip;
SELECT count(append(s, t, d::jsonb)) FROM (VALUES
	('old', 'seen', '{"At": "2020-01-01"}'), ('old', 'moved', '{"City": "z"}'), ('old', 'stopped', '{}'),
	('new', 'booked', '{"Guest": "00000000-0000-0000-0000-00000000000A", "Seen": "2024-03-01T10:00:00.1234567+02:00"}'),
	('new', 'extended', '{"By": "1.01:00:00"}'), ('new', 'extended', '{"By": "1 month"}'), ('new', 'extended', '{"By": "1 s"}'),
	('new', 'extended', '{"By": "1 s"}'), ('new', 'booked', '{"Guest": null}'),
	('odd', 'booked', '{"Guest": "00000000-0000-0000-0000-00000000000b", "Seen": "March 1, 2024"}'),
	('odd', 'seen', '{"At": "12000-01-01"}'),
	('lost', 'booked', '{"Guest": "x"}'), ('lost', 'extended', '{"By": "1 s"}')) v(s, t, d);
CALL catch_up('Trip');
CALL catch_up('Single');
SELECT id, key, value FROM es.mt_doc_trip, jsonb_each(data) ORDER BY id, key COLLATE "C";
SELECT seq_id, sqlstate, message FROM letters WHERE projection = 'Trip';
SELECT id, data::text FROM es.mt_doc_trip EXCEPT SELECT id, data::text FROM es.mt_doc_single;

-- A cast of a payload's text knows Base64.
SELECT create_document_projection('Bytes', members => '"B" bytea, "N" int', paused => true,
	rules => $${"sent": "B = e.data->'B', N = length((e.data->>'B')::bytea)"}$$);
SELECT append('bytes', 'sent', '{"B": "AP8="}');
SELECT "row" FROM preview('Bytes', 'bytes');

-- Equal elements keep their own spellings: each takes the next after the previous match, or else the first.
SELECT create_document_projection('Twins', members => '"T" time[], "J" jsonb[]', paused => true, rules => $${
	"sent": "T = e.data->'T', J = e.data->'J'",
	"moved": "T = ARRAY[T[2], T[1], T[1], T[1], T[1]], J = ARRAY[ARRAY[J[2], J[1]], ARRAY[J[1], J[1]]]"}$$);
SELECT append('twins', 'sent', '{"T": ["01:00:00.0000001", "02:00:00", "01:00:00.0000002", "01:00:00.0000003"], "J": [[1], [2]]}');
SELECT append('twins', 'moved', '{}');
SELECT "row" FROM preview('Twins', 'twins');

-- The list can be replaced.  A name that differs from the stored one only by case is reported.
SELECT create_document_projection('Trip', members => '"Paid" boolean DEFAULT false, Nights int', rules => '{"paid": "nights = 1"}',
	on_error => 'dead_letter') :refused
SELECT create_document_projection('Trip', members => '"Paid" boolean DEFAULT false, Nights int', rules => '{"paid": "nights = 1"}',
	on_error => 'dead_letter', replace => true);
SELECT append('odd', 'paid', '{}');
CALL catch_up('Trip');
SELECT data->'Paid' FROM es.mt_doc_trip WHERE id = 'odd';
SELECT * FROM health() h WHERE h::text ~ 'by case';

-- Refusals.
CREATE FUNCTION try(members text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	PERFORM create_document_projection('Bad', members => members, rules => '{"a": "DELETE"}');
	RETURN 'accepted';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END $$;
SELECT try(m) FROM unnest(ARRAY[NULL, '', 'a', 'a int, a text', 'a nothing', 'a record', 'a setof int', 'a int PRIMARY KEY', 'a int, UNIQUE (a)',
	'a int GENERATED ALWAYS AS (1) STORED', 'LIKE seen', 'a int) INHERITS (seen', 'a int); CREATE TABLE b (b int', 'a int DEFAULT true',
	'a int DEFAULT 1 DEFAULT 2', 'a int DEFAULT b, b int', 'a int NULL NOT NULL', 'a int COLLATE "C"', 'a int CHECK (a)',
	(SELECT string_agg('m' || n || ' int', ',') FROM generate_series(1, 1601) n)]) m;

\i :top/sql/include/teardown.psql
