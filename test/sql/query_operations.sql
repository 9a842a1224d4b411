-- A query projection's dead letters, verify, rebuilds, replace, tenants and rights.
\i test/sql/include/setup.psql

CREATE TABLE sales (id bigserial PRIMARY KEY, shop text, amount text);
SELECT attach_table('sales', 'seq_id = id'), attach_store('sales', append_mode => 'quick');
CREATE FUNCTION parse(amount text) RETURNS numeric IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN amount::numeric; END';
\set totals 'SELECT shop, count(*) AS n, avg(parse(amount))::numeric(9, 2) AS mean, array_agg(id ORDER BY id) FILTER (WHERE id % 1000 < 4) AS ids FROM sales GROUP BY 1'
SELECT create_query_projection('Totals', 'totals', :'totals', paused => true);
CREATE VIEW shown AS SELECT shop, n FROM totals ORDER BY 1;

-- Rows that raise an error become letters, and their groups go on.
INSERT INTO sales (shop, amount)
SELECT 'shop' || n % 2, CASE WHEN n IN (1, 3001, 3002) THEN 'ten' ELSE '4' END FROM generate_series(1, 4003) n;
CALL catch_up();
SELECT * FROM totals ORDER BY 1;
TABLE letters;
SELECT last_seq_id, events_total, errors_total, parked FROM shards;
SELECT * FROM verify('Totals');

-- A rebuild makes the same letters, and a retry puts a row in its place.
SELECT rebuild('Totals', online => true);
SELECT seq_id FROM letters;
SELECT outcome FROM retry_dead_letters('Totals');
CREATE OR REPLACE FUNCTION parse(amount text) RETURNS numeric IMMUTABLE LANGUAGE plpgsql
	AS $$BEGIN RETURN replace(amount, 'ten', '1000')::numeric; END$$;
SELECT outcome FROM retry_dead_letters('Totals', id => (SELECT id FROM dead_letters WHERE seq_id = 3001));
SELECT outcome FROM retry_dead_letters('Totals');
SELECT * FROM totals ORDER BY 1;
TABLE totals EXCEPT :totals;

-- verify() finds each kind of difference, and either rebuild mends them.
UPDATE totals SET n = 0 WHERE shop = 'shop0';
UPDATE totals SET shop = NULL WHERE shop = 'shop1';
SELECT key, difference, members, stored->'n', computed->'n' FROM verify('Totals');
SELECT rebuild('Totals', online => true), wait_for_rebuild('Totals');
TABLE shown;
SELECT rebuild('Totals');
TABLE shown;
CALL catch_up();
TABLE totals EXCEPT :totals;
SELECT * FROM verify('Totals', rules => '{}');

-- A state that the projection has not written is never deserialized.
UPDATE totals__state SET state2 = state2 || '\x00'::bytea WHERE part = 0;
INSERT INTO sales (shop, amount) VALUES ('shop0', '4');
CALL catch_up();
SELECT rebuild('Totals', online => true);
ALTER TABLE totals ADD note text;
SELECT code, detail FROM health() WHERE projection = 'Totals' AND detail ~ 'columns';
SELECT rebuild('Totals', online => true);
CALL catch_up();
TABLE shown;

-- Another query takes effect at once, in the same table, unless a view is in the way.
SELECT create_query_projection('Totals', 'totals', 'SELECT shop, count(*) AS n FROM sales GROUP BY 1', paused => true);
SELECT create_query_projection('Totals', 'totals', 'SELECT shop, count(*) AS n, amount FROM sales GROUP BY 1, 3', replace => true);
SELECT * FROM totals ORDER BY 1, 3;
SELECT create_query_projection('Totals', 'totals', 'SELECT count(*) AS n FROM sales', replace => true);
SELECT create_query_projection('Totals', 'total', 'SELECT count(*) AS n FROM sales', replace => true);
TABLE total;
SELECT create_subscription('Totals', 'note', replace => true);
SELECT drop_projection('Totals');
SELECT relname FROM pg_class WHERE relname ~ '^total' AND relkind = 'r' ORDER BY 1;

-- With on_error => 'pause', the shard stops before the row until it is skipped.
SELECT create_query_projection('Strict', 'strict', 'SELECT sum(amount::int) FROM sales', on_error => 'pause', paused => true);
CALL catch_up();
SELECT skip_event('Strict', 1);
CALL catch_up();
SELECT sum, last_seq_id, failed_seq_id FROM strict, shards;
SELECT detach_store('sales');

-- A table that has been set aside keeps the names of its indexes.
CREATE TABLE prices (id serial PRIMARY KEY, price numeric, parts int, doubled int GENERATED ALWAYS AS (2 * parts) STORED);
SELECT create_query_projection('Shares', 'shares', 'SELECT price, count(*) FROM prices GROUP BY 1', paused => true);
SELECT drop_projection('Shares');
ALTER TABLE shares RENAME TO former_shares;
SELECT create_query_projection('Shares', 'shares', 'SELECT price, 100 / sum(doubled) AS share FROM prices GROUP BY 1', paused => true);
SELECT read_columns FROM projection_definition;

-- A row after which its group has no value is a letter after an online rebuild too.
INSERT INTO prices (price, parts) VALUES (1.0, 5), (2, 0);
CALL catch_up();
SELECT rebuild('Shares', online => true);
TABLE shares;
SELECT seq_id FROM letters;

-- DISTINCT ON shows the key of its row.  A combine function counts only with PARALLEL SAFE.
CREATE AGGREGATE from_ten(int) (sfunc = int4pl, stype = int, combinefunc = int4pl, initcond = 10);
SELECT create_query_projection('Shares', 'shares', 'SELECT DISTINCT ON (price) price FROM prices ORDER BY price, id DESC', replace => true),
	create_query_projection('Ten', 'ten', 'SELECT from_ten(parts) FROM prices', paused => true);
CALL catch_up();
INSERT INTO prices (price, parts) VALUES (1.000, 1);
CALL catch_up();
SELECT * FROM shares, ten ORDER BY 1;

-- The states have to be in a table.
ALTER TABLE ten__state RENAME TO moved;
CREATE VIEW ten__state AS TABLE moved;
SELECT detail FROM health() WHERE projection = 'Ten' AND code = 'definition_refused';
DROP VIEW ten__state;
SELECT detach_store('prices');

-- A row that lands in a hole is counted when it comes.
CREATE TABLE loose (id bigserial PRIMARY KEY);
SELECT attach_table('loose', 'seq_id = id'), attach_store('loose', gap_grace => '0');
CREATE FUNCTION list(text, bigint) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE '% after %', $2, $1; RETURN $1 || $2; END$$;
CREATE AGGREGATE listed(bigint) (sfunc = list, stype = text, initcond = '>');
SELECT create_query_projection('Loose', 'loose_ids',
	'SELECT array_agg(id), listed(id ORDER BY id), (array_agg(id ORDER BY id DESC))[2] AS last_but_one FROM loose', paused => true);
TABLE loose_ids;
SELECT setval('loose_id_seq', 3);
INSERT INTO loose VALUES (1), (3);
CALL catch_up();
TABLE loose_ids;
INSERT INTO loose VALUES (2);
CALL catch_up();
TABLE loose_ids;

-- An event in its turn goes on from the state, and only the inputs that can show are kept.
INSERT INTO loose VALUES (DEFAULT);
CALL catch_up();
TABLE loose_ids;
SELECT count(*) FROM loose_ids__state WHERE part = 3;
SELECT detach_store('loose');

-- The same within long runs, of which one lies in two partitions, and beside dead rows.
CREATE TABLE runs (id serial, note text) PARTITION BY RANGE (id);
CREATE TABLE runs_1 PARTITION OF runs FOR VALUES FROM (1) TO (4000);
CREATE TABLE runs_2 PARTITION OF runs DEFAULT;
CREATE INDEX ON runs (id);
INSERT INTO runs SELECT n FROM generate_series(1, 6000) n WHERE n NOT IN (257, 900, 5000);
VACUUM runs;
BEGIN; INSERT INTO runs VALUES (900); ROLLBACK;
UPDATE runs SET note = repeat('x', 1500) WHERE id IN (1400, 1401);
SELECT setval('runs_id_seq', 6000), attach_table('runs', 'seq_id = id'), attach_store('runs', gap_grace => '0');
SELECT create_query_projection('Runs', 'run_total', 'SELECT count(*), sum(id) FROM runs', batch_size => 2500, paused => true);
CALL catch_up();
SELECT count, events_total FROM run_total, shards;
INSERT INTO runs VALUES (257), (900), (5000);
CALL catch_up();
SELECT count, sum, events_total FROM run_total, shards;
SELECT detach_store('runs');

-- Tenants, as partitions and in one table: rows of their own, and rows that they share.
CALL quick_store('parted', 'partitioned');
CALL quick_store('joined', 'conjoined');
SELECT create_tenant(tenant, 'parted') FROM unnest('{a,b}'::text[]) tenant;
CREATE ROLE regress_daemon_reader;
GRANT USAGE, CREATE ON SCHEMA test, parted, joined TO regress_daemon_reader;
SET ROLE regress_daemon_reader;
SELECT create_query_projection('Own', 'parted.own', 'SELECT count(*) FROM parted.mt_events');
RESET ROLE;
GRANT SELECT ON parted.mt_events, joined.mt_events TO regress_daemon_reader;
SET ROLE regress_daemon_reader;
SELECT create_query_projection('Own', s || '.own', format('SELECT tenant_id, count(*), avg(version) FROM %s.mt_events GROUP BY 1', s), paused => true),
	create_query_projection('Shared', s || '.shared', format('SELECT type, count(*), count(DISTINCT version) AS versions FROM %s.mt_events GROUP BY 1', s), paused => true)
FROM unnest('{parted,joined}'::text[]) s;
RESET ROLE;
SELECT count(append('s', 'tick', '{}', tenant, store => store))
FROM unnest('{a,a,a,b,b}'::text[]) tenant, unnest('{parted,joined}'::text[]) store;
CALL catch_up();
CREATE VIEW counted AS
	SELECT (SELECT array_agg(count ORDER BY tenant_id) FROM parted.own) AS parted, (SELECT array_agg(count ORDER BY tenant_id) FROM joined.own) AS joined;
TABLE counted;
TABLE parted.shared UNION ALL TABLE joined.shared;
UPDATE parted.own SET count = 0;
UPDATE joined.own SET count = 0;
SELECT s, tenant_id, difference FROM unnest('{parted,joined}'::text[]) s, verify('Own', tenant => 'a', store => s);
SELECT rebuild('Own', tenant => 'a', store => s) FROM unnest('{parted,joined}'::text[]) s;
CALL catch_up();
TABLE counted;
SELECT rebuild('Own', tenant => 'b', store => s, online => true) FROM unnest('{parted,joined}'::text[]) s;
TABLE counted;
SELECT count(*) FROM unnest('{parted,joined}'::text[]) s, unnest('{Own,Shared}'::text[]) n, verify(n, store => s);
SELECT rebuild('Shared', tenant => 'a', store => 'parted');
SELECT * FROM verify('Shared', stream => 's', tenant => 'a', store => 'joined');
SELECT rebuild('Shared', stream => 's', tenant => 'a', store => 'joined');
SELECT DISTINCT relowner::regrole FROM pg_class WHERE relname ~ '^(own|shared)(__state)?$';

\i test/sql/include/teardown.psql
