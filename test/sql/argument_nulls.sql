-- NULL for any argument is refused by name, or means that the argument is left out.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('a');
CALL tick(2, 'a');
CREATE TABLE counts (tenant_id text, id text, n integer, PRIMARY KEY (tenant_id, id));
CREATE TABLE spare (LIKE counts INCLUDING ALL);
CREATE FUNCTION same(state jsonb, e event) RETURNS jsonb LANGUAGE sql RETURN e.data;
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = 1"}', paused => true);

-- A sound value for each argument that has no default.
CREATE TABLE sound (argument name, value text);
INSERT INTO sound VALUES ('store', 'es'), ('tenant', 'a'), ('stream', '00000000-0000-0000-0000-000000000001'),
	('type', 'tick'), ('data', '{}'), ('handler', 'note'), ('tables', '{spare}'), ('target', 'spare'),
	('rules', '{"tick": "n = 1"}'), ('evolve', 'same'), ('shape', 'spare'), ('seq_id', '1'), ('name', 'Counts'),
	('projections', '{Counts}'), ('query', 'SELECT count(*) FROM es.mt_events'),
	('message', 'no'),
	('event_type', 'old'), ('to_type', 'tick'),
	('events', 'spare'), ('columns', 'seq_id = n');

CREATE VIEW arguments AS
	SELECT p.oid, proname, proargnames[n] AS argument, type::regtype, n,
		n <= pronargs - pronargdefaults OR proargnames[n] IN ('shape', 'rules') AND proname <> 'verify' AS required
	FROM pg_proc p, unnest(proargtypes::oid[]) WITH ORDINALITY a(type, n)
	WHERE pronamespace = 'projection_daemon'::regnamespace AND prokind = 'f' AND proname !~ '^list_|_dotnet$'
	  AND coalesce(obj_description(p.oid, 'pg_proc'), '') !~ '^private:';

-- Calls a function with one argument NULL, undoes it, and says whether that argument was refused.
CREATE FUNCTION refuses_null(function oid, nulled name) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
	hint text;
BEGIN
	EXECUTE (
		SELECT format('SELECT %I(%s)', proname, string_agg(format('%I => %L::%s', argument, CASE
			WHEN argument = nulled THEN NULL
			WHEN argument = 'name' AND proname ~ '^create' THEN 'New'
			ELSE value END, type), ', '))
		FROM arguments LEFT JOIN sound USING (argument)
		WHERE oid = function AND (required OR argument = nulled) GROUP BY proname);
	RAISE 'undo';
EXCEPTION
	WHEN null_value_not_allowed THEN
		GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
		ASSERT position(nulled IN SQLERRM) > 0 AND hint <> '', SQLERRM;
		RETURN true;
	WHEN OTHERS THEN
		ASSERT SQLSTATE !~ '^XX|^42(601|725|883)', SQLERRM;
		RETURN false;
END $$;
SET client_min_messages = warning;
CREATE TABLE outcomes AS SELECT *, refuses_null(oid, argument) AS refused FROM arguments;
RESET client_min_messages;

-- Every required argument is refused.
SELECT count(*), array_agg(proname || '.' || argument) FILTER (WHERE NOT refused) FROM outcomes WHERE required;

-- So are the optional ones whose default is not NULL.
SELECT DISTINCT proname, string_agg(argument, ' ' ORDER BY n) FROM outcomes WHERE refused AND NOT required
GROUP BY oid, proname ORDER BY 1;

SELECT pause(NULL) :refused
CALL catch_up(NULL, NULL, NULL, NULL);
TABLE positions;

\i :top/sql/include/teardown.psql
