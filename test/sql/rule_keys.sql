-- Which row an event belongs to.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'conjoined', 'uuid');
SELECT count(append(('00000000-0000-0000-0000-00000000000' || s)::uuid, t, d::jsonb, tenant)) FROM (VALUES
	('acme', 1, 'sold', '{"Shop": "north", "Day": "2024-01-01", "N": 1}'),
	('acme', 1, 'sold', '{"Shop": "north", "Day": "2024-01-02", "N": 2}'),
	('bolt', 1, 'sold', '{"Shop": "north", "Day": "2024-01-01", "N": 4}'),
	('acme', 2, 'sold', '{"Shop": "south", "Day": "2024-01-01", "N": 8}'),
	('acme', 2, 'moved', '{"To": "north"}'),
	('acme', 2, 'sold', '{"Day": "2024-01-01", "N": 16}')) v(tenant, s, t, d);
\set sold '{"sold": "n = n + (e.data->''N'')::int"}'

-- By default the stream id; a tenant_id key column is filled from the event, wherever it stands.
CREATE TABLE by_stream (id uuid PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE by_tenant_stream (stream text, tenant_id text, n integer DEFAULT 0, PRIMARY KEY (stream, tenant_id));
SELECT create_table_projection('ByStream', 'by_stream', :'sold', key => 'e.stream_id', paused => true);
SELECT create_table_projection('ByTenantStream', 'by_tenant_stream', :'sold', paused => true);

-- One expression for each other key column, in the order of the primary key.
CREATE TABLE by_day (day date, shop text, tenant_id text, n integer DEFAULT 0, PRIMARY KEY (tenant_id, shop, day));
SELECT create_table_projection('ByDay', 'by_day', :'sold', paused => true,
							   key => $$e.data->>'Shop', (e.data->>'Day')::date$$);

-- The tenant alone, and a constant.
CREATE TABLE by_tenant (tenant_id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE total (id boolean PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('ByTenant', 'by_tenant', :'sold', paused => true);
SELECT create_table_projection('Total', 'total', :'sold', key => 'true', paused => true);

-- A rule may bring its own key.
CREATE TABLE by_shop (shop text PRIMARY KEY, n integer DEFAULT 0, arrivals integer DEFAULT 0);
SELECT create_table_projection('ByShop', 'by_shop', :'sold'::jsonb || $${
	"moved": {"set": "arrivals = arrivals + 1", "key": "e.data->>'To'"}
}$$, key => $$e.data->>'Shop'$$, paused => true);

CALL catch_up();
SELECT * FROM by_stream ORDER BY 1;
SELECT * FROM by_tenant_stream ORDER BY 1, 2;
SELECT * FROM by_day ORDER BY 3, 2, 1;
SELECT * FROM by_tenant ORDER BY 1;
TABLE total;
SELECT * FROM by_shop ORDER BY 1;

-- A NULL key is a fault of the event.
TABLE letters;

-- Keys are equal as the primary key sees them: 1.0 is 1.00, and a typmod is applied first.
CREATE TABLE by_number (k numeric PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE by_rounded (k numeric(3, 0) PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('ByNumber', 'by_number', :'sold', key => 'round(1, e.seq_id::int)', paused => true);
SELECT create_table_projection('ByRounded', 'by_rounded', :'sold', key => 'e.seq_id / 5.0', paused => true);
CALL catch_up();
TABLE by_number;
SELECT * FROM by_rounded ORDER BY 1;

-- Keys that cannot work.
CREATE TABLE keyless (id uuid, n integer);
CREATE TABLE pairs (a text, b date, n integer, PRIMARY KEY (a, b));
SELECT create_table_projection('Bad', 'keyless', :'sold') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'e.type') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'e.type, e.timestamp::date, 3') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'e.type, e.seq_id') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => $$e.data->'Shop', current_date$$) :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'a, b') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'e.type,') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => '') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'e.type, current_date FROM pairs') :refused
SELECT create_table_projection('Bad', 'pairs', :'sold', key => 'unnest(ARRAY[e.type]), current_date') :refused
SELECT create_table_projection('Bad', 'pairs', '{"sold": {"set": "n = 1", "key": "e.typo, current_date"}}',
							   key => 'e.type, current_date') :refused

\i :top/sql/include/teardown.psql
