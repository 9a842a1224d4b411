-- Nothing overtakes a parked event, whatever happens to the projection meanwhile.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
\i :top/sql/include/parking.psql
CALL quick_store('es');

-- The type of the key is altered.
CREATE TABLE numbers (id integer PRIMARY KEY, trail text);
SELECT create_table_projection('Numbers', 'numbers', :'trail', key => '(e.data->''Keys''->>0)::integer', paused => true);
CALL put('s:7', 't:7!', 'u:7');
CALL catch_up();
ALTER TABLE numbers ALTER id TYPE text;
CALL put('v:7');
CALL catch_up();
TABLE held;
SELECT wait_for_non_stale('Numbers', sequence => n, raise => false) FROM generate_series(1, 3) AS n;
\set VERBOSITY sqlstate
SELECT wait_for_non_stale('Numbers', sequence => 3);
\set VERBOSITY default
CALL mend(2);
SELECT outcome FROM retry_dead_letters('Numbers');
TABLE numbers;
CALL start_over();

-- A composite meets a transient error while it works out an event's keys.
CREATE SEQUENCE calls START 10 MINVALUE 0;
CREATE FUNCTION key_of(data jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	IF nextval('test.calls') = 1 THEN
		RAISE lock_not_available;
	END IF;
	RETURN data->'Keys'->>0;
END
$$;
SELECT create_table_projection('Trails', 'trails', :'trail', key => 'key_of(e.data)', paused => true);
SELECT create_subscription('Notes', 'note', paused => true);
SELECT create_composite('Both', '{Trails,Notes}');
CALL put('s:k', 't:k!');
CALL catch_up();
CALL put('u:k');
SELECT setval('calls', 0);
\set VERBOSITY sqlstate
CALL catch_up();
\set VERBOSITY default
CALL catch_up();
TABLE trails;
TABLE held;
SELECT drop_projection('Both', keep_progress => false);
CALL start_over();

-- An event's key is looked up in a row that the event before it has written.
CREATE TABLE links (id text PRIMARY KEY, root text, trail text);
SET client_min_messages = warning;
SELECT create_table_projection('Links', 'links', :'trail'::jsonb || $${"link": "root = 'r'",
	"tick": {"key": "(SELECT l.root FROM test.links l WHERE l.id = e.stream_id)", "set": "trail = 'overtaken'"}}$$, paused => true);
RESET client_min_messages;
CALL put('r:', 'r:!');
CALL catch_up();
CALL put('z:');
SELECT append('a', 'link', '{}'), append('a', 'tick', '{}');
CALL catch_up();
SELECT trail FROM links WHERE id = 'r';
TABLE held;
CALL start_over();

-- The projection is dropped, and created again at its position.
SELECT create_table_projection('Trails', 'trails', :'trail', paused => true);
CALL put('a:', 'a:!');
CALL catch_up();
SELECT drop_projection('Trails', keep_progress => true);
SELECT create_table_projection('Trails', 'trails', :'trail', start_from => 'existing', paused => true);
CALL put('a:');
CALL catch_up();
TABLE trails;
TABLE held;
CALL start_over('conjoined');

-- A position cannot say that one tenant's rows have been cleared.
CREATE TABLE shared (tenant_id text, id text, trail text, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Shared', 'shared', :'trail', paused => true);
CALL put('t/a:', 'u/a:');
CALL catch_up();
SELECT rebuild('Shared', tenant => 't');
SELECT drop_projection('Shared', keep_progress => true) :refused

-- The map changes, and a stream cannot be read.
CREATE TABLE log (id bigserial PRIMARY KEY, stream text, body jsonb);
SELECT attach_table('log', $$seq_id = id, stream_id = stream::integer::text, type = 'put', data = body$$);
SELECT create_table_projection('Trails', 'trails', :'trail', paused => true, store => 'log');
INSERT INTO log (stream, body) VALUES ('1', '{"By": 0}'), ('two', '{"By": 1}'), ('2', '{"By": 1}');
CALL catch_up('Trails');
SELECT attach_table('log', $$seq_id = id, stream_id = replace(stream, 'two', '2')::numeric::text, type = 'put', data = body$$);
INSERT INTO log (stream, body) VALUES ('1', '{"By": 1}');
CALL catch_up('Trails');
TABLE trails_so_far;
SELECT outcome, message FROM retry_dead_letters('Trails');

\i :top/sql/include/teardown.psql
