-- append().
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'single', 'uuid');
\set one '00000000-0000-0000-0000-000000000001'
\set two '00000000-0000-0000-0000-000000000002'

-- It returns the stream's new version.  The stream is a literal, a uuid or text.
SELECT append(:'one', 'opened', '{"Owner": "a"}', stream_type => 'account');
SELECT append(:'one'::uuid, 'deposited', '{"Amount": 1}');
SELECT append(:'two'::text, 'opened', '{}');
SELECT seq_id, stream_id, version, type, data, tenant_id, is_archived FROM es.mt_events ORDER BY seq_id;
SELECT id, type, version, tenant_id FROM es.mt_streams ORDER BY id;

-- Each event has its own id, and the time of the call.
BEGIN;
SELECT append(:'two', 'tick', '{}') FROM pg_sleep(0.001);
SELECT count(DISTINCT id), max("timestamp") > now() FROM es.mt_events;
COMMIT;

-- expected_version is the version before the append.  A refusal draws no number.
SELECT append(:'one', 'tick', '{}', expected_version => 2);
SELECT append(:'one', 'tick', '{}', expected_version => 2) :refused
SELECT append(:'one', 'tick', '{}', expected_version => 0) :refused
SELECT append('00000000-0000-0000-0000-000000000003', 'tick', '{}', expected_version => 1) :refused
SELECT append('00000000-0000-0000-0000-000000000003', 'tick', '{}', expected_version => 0);
SELECT append(:'one', 'tick', '{}', expected_version => -1) :refused
UPDATE es.mt_streams SET is_archived = true WHERE id = :'two';
SELECT append(:'two', 'tick', '{}') :refused
SELECT last_value, (SELECT count(*) FROM es.mt_events) FROM es.mt_events_sequence;

-- Bad arguments.
SELECT append('account-1', 'tick', '{}') :refused
SELECT append(:'one', '', '{}') :refused
SELECT append(:'one', 'tombstone', '{}') :refused
SELECT append(:'one', repeat('t', 501), '{}') :refused
SELECT append(:'one', 'tick', '{}', tenant => 'acme') :refused
SELECT append(:'one', 'tick', '{}', store => 'other') :refused
BEGIN READ ONLY;
SELECT append(:'one', 'tick', '{}') :refused
ROLLBACK;

-- Metadata needs its column, as in Marten, unless it is NULL.
SELECT append(:'one', 'traced', '{}', correlation_id => 'c') :refused
SELECT append(:'one', 'traced', '{}', headers => NULL, correlation_id => NULL, causation_id => NULL);
ALTER TABLE es.mt_events ADD headers jsonb, ADD correlation_id varchar, ADD causation_id varchar;
SELECT append(:'one', 'traced', '{}', causation_id => 'e');
SELECT append(:'one'::uuid, 'traced', '{}', headers => '{"By": "me"}', correlation_id => 'c', causation_id => 'e');
SELECT append(:'one', 'traced', '{}', headers => '[]') :refused
SELECT headers, correlation_id, causation_id FROM es.mt_events WHERE type = 'traced' ORDER BY seq_id;

-- A store of text streams takes a uuid as its text, and tells letter cases apart.
CALL quick_store('named');
SELECT append(:'one'::uuid, 'tick', '{}', store => 'named'), append(:'one', 'tick', '{}', store => 'named');
SELECT append('a', 'tick', '{}', store => 'named'), append('A', 'tick', '{}', store => 'named');
SELECT append('', 'tick', '{}', store => 'named') :refused

-- Conjoined tenants have their own streams and share the sequence.
CALL quick_store('joined', 'conjoined');
SELECT append('s', 'tick', '{}', t, store => 'joined') FROM unnest('{acme,bolt,acme,NULL}'::text[]) t;
SELECT seq_id, tenant_id, version FROM joined.mt_events ORDER BY seq_id;

-- Partitioned tenants have their own sequences, and must be known.
CALL quick_store('parted', 'partitioned');
SELECT create_tenant('acme', 'parted'), create_tenant('bolt', 'parted');
SELECT append('s', 'tick', '{}', t, store => 'parted') FROM unnest('{acme,bolt,acme}'::text[]) t;
SELECT tableoid::regclass, tenant_id, seq_id, version FROM parted.mt_events ORDER BY 2, 3;
SELECT append('s', 'tick', '{}', 'ACME', store => 'parted') :refused
SELECT append('s', 'tick', '{}', store => 'parted') :refused

\i :top/sql/include/teardown.psql
