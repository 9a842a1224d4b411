-- Projections that advance as one.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE TABLE prices (id text PRIMARY KEY, price integer);
CREATE TABLE sales (id text PRIMARY KEY, paid integer CHECK (paid < 100));
SELECT create_table_projection('Prices', 'prices', $${"priced": "price = (e.data->'Price')::int"}$$, on_error => 'dead_letter', paused => true);
SELECT create_table_projection('Sales', 'sales', $${"sold": "paid = (SELECT price FROM prices WHERE id = 'tea')"}$$,
	after => '{Prices}', on_error => 'dead_letter', paused => true);
SELECT create_subscription('Audit', 'note', event_types => '{sold}', on_error => 'dead_letter', paused => true);
CREATE PROCEDURE sell(sale text, price integer) LANGUAGE sql AS $$
	SELECT append('tea', 'priced', jsonb_build_object('Price', price));
	SELECT append(sale, 'sold', '{}');
$$;
CALL sell('s1', 3);
CALL sell('s2', 8);

-- What is refused.
SELECT create_composite('Shop', '{}') :refused
SELECT create_composite('Shop', '{Prices, Sails}') :refused
SELECT create_composite('Shop', '{Prices, prices}') :refused
SELECT create_composite('Shop', '{Sales, Prices}') :refused
SELECT create_composite('Audit', '{Prices, Sales}') :refused
CALL catch_up('Prices');
SELECT create_composite('Shop', '{Prices, Sales, Audit}') :refused
SELECT drop_composite('Shop') :refused
SELECT drop_composite('Shop', if_exists => true);
SELECT drop_composite('Prices') :refused

-- A rebuild brings them into step.  The same call again does nothing.
SELECT create_composite('Shop', '{Prices, Sales, Audit}', rebuild => true);
CALL catch_up('Sales');
SELECT create_composite('shop', '{prices, sales, audit}', rebuild => true);
SELECT name, composite, paused FROM projections ORDER BY name;
SELECT * FROM sales ORDER BY id;
TABLE delivered;
TABLE positions;
SELECT * FROM progression('es');

SELECT create_composite('Shop', '{Prices, Sales}') :refused
SELECT create_composite('Other', '{Prices, Audit}') :refused
SELECT create_subscription('Shop', 'note') :refused
SELECT drop_projection('Sales') :refused

-- A member can be replaced, and its look-up is no longer worth a notice.
SELECT create_table_projection('Sales', 'sales', $${"sold": "paid = (SELECT max(price) FROM prices)"}$$,
	on_error => 'dead_letter', paused => true, replace => true);

-- What is done to one is done to all.
SELECT * FROM rewind('Audit', 2, keep_rows => true);
TABLE positions;
SELECT rebuild('Sales', stream => 's1') :refused
SELECT rebuild('Sales');
SELECT (SELECT count(*) FROM prices), (SELECT count(*) FROM sales);
BEGIN;
SELECT resume('Audit');
SELECT shard, agent_status, mode FROM shards ORDER BY shard;
SELECT pause('Prices');
SELECT DISTINCT paused FROM projections;
COMMIT;
SELECT drop_composite('Shop') :refused
CALL catch_up('Shop');
SELECT * FROM sales ORDER BY id;

-- An event that fails in one stage is applied by none, and is that stage's dead letter.
TRUNCATE seen;
INSERT INTO poison VALUES (6);
CALL sell('s3', 5);
CALL sell('s4', 200);
CALL sell('s5', 9);
CALL catch_up();
SELECT * FROM sales ORDER BY id;
TABLE delivered;
SELECT projection, seq_id, sqlstate FROM letters;
SELECT drop_composite('Shop') :refused
TRUNCATE poison;
SELECT outcome, message FROM retry_dead_letters('Shop');
SELECT outcome FROM retry_dead_letters('Shop', out_of_order => true);
SELECT * FROM sales ORDER BY id;

-- Parted, each goes on from the common position.
SELECT drop_composite('Shop');
SELECT name, composite, paused FROM projections ORDER BY name;
SELECT * FROM progression('es');
TRUNCATE seen;
CALL sell('s6', 1);
CALL catch_up();
TABLE delivered;

-- Members in step are joined as they are.  Dropping the composite as a projection drops them all.
SELECT create_composite('Shop', '{Prices, Sales}');
SELECT count(*) FROM sales;
SELECT drop_projection('Shop');
TABLE positions;
SELECT * FROM progression('es');

-- A composite has the version of its members, as in Marten.
SELECT create_subscription(name, 'note', version => 2, paused => true) FROM unnest('{A, B}'::text[]) name;
SELECT create_composite('Pair', '{A, B}');
TABLE positions;

\i :top/sql/include/teardown.psql
