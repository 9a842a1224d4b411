-- Whatever the session that runs it has SET, a projection gives the same rows.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CALL tick(1);
CREATE TABLE spelt (id text PRIMARY KEY, f text, i text, s text, b text, a text, n text, v text, q text);
SET default_text_search_config = 'english';
SELECT create_table_projection('Spelt', 'spelt', paused => true, rules => jsonb_build_object('tick', $$
	f = pi(), i = interval '1 day 2 hours', s = 'a\tb', b = 'x'::bytea, a = ('{NULL}'::text[])[1] IS NULL,
	n = (e.type = NULL) IS NULL, v = to_tsvector('cats'), q = format('%I', e.type)$$));

\c
SET search_path = test, projection_daemon;
SET extra_float_digits = -10;
SET intervalstyle = 'iso_8601';
SET standard_conforming_strings = off;
SET bytea_output = 'escape';
SET array_nulls = off;
SET quote_all_identifiers = on;
SET transform_null_equals = on;
SET default_text_search_config = 'simple';
CALL catch_up();
TABLE spelt;
SHOW bytea_output;
RESET ALL;

\i :top/sql/include/teardown.psql
