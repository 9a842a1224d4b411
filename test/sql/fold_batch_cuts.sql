-- Cases in which a row in memory could differ from the stored one give one result at any batch size.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
SELECT count(append('s', t, d::jsonb)) FROM (VALUES
	('peeked', '{"K": 1.000}'), ('put', '{"K": 1.0, "X": null, "N": "abc"}'), ('put', '{"K": 1.00, "X": 2, "N": "1"}')) v(t, d);

-- JSON null in a jsonb attribute is SQL NULL for the next event.
CREATE TYPE holder AS (x jsonb, was_null boolean);
SELECT count(create_document_projection('Null' || size, shape => 'holder', batch_size => size, paused => true,
										rules => $${"put": "x = e.data->'X', was_null = x IS NULL"}$$))
FROM unnest('{1,9}'::int[]) size;

-- So is one in a json attribute, an array loses its bounds, also inside a composite, and a zero its sign.
CREATE TYPE inner_holder AS (list text[]);
CREATE TYPE lossy AS (j json, list text[], nested inner_holder, x float8, sign text);
SELECT count(create_document_projection(kind || size, shape => 'lossy', batch_size => size, paused => true,
										rules => jsonb_build_object('put', rule)))
FROM (VALUES ('Json', $$j = coalesce(j, (e.data->'X')::json)$$),
			 ('Zero', 'x = -(0::float8), sign = x'),
			 ('Bounds', $$list[e.version - 2] = e.data->>'N'$$),
			 ('Nested', $$nested.list[e.version - 2] = e.data->>'N'$$)) v(kind, rule), unnest('{1,9}'::int[]) size;

-- A key keeps the spelling of the event that made the row.
CREATE TABLE spelt1 (id numeric PRIMARY KEY, label text);
CREATE TABLE spelt9 (LIKE spelt1 INCLUDING ALL);
SELECT count(create_table_projection('Spelt' || size, ('spelt' || size)::regclass, key => $$e.data->>'K'$$, batch_size => size, paused => true,
									 rules => '{"peeked": {"set": "label = NULL", "insert": false}, "put": "label = id"}'))
FROM unnest('{1,9}'::int[]) size;

-- An index's expression or predicate that raises refuses event 2, although event 3 would mend the row.
CREATE TABLE indexed1 (id text PRIMARY KEY, n text);
CREATE TABLE partial1 (LIKE indexed1 INCLUDING ALL);
CREATE INDEX ON indexed1 ((n::int));
CREATE INDEX ON partial1 (id) WHERE n::int > 0;
CREATE TABLE indexed9 (LIKE indexed1 INCLUDING ALL);
CREATE TABLE partial9 (LIKE partial1 INCLUDING ALL);

-- One whose predicate keeps the row out refuses nothing.
CREATE TABLE guarded1 (id text PRIMARY KEY, n text);
CREATE INDEX ON guarded1 ((n::int)) WHERE n ~ '^\d+$';
CREATE TABLE guarded9 (LIKE guarded1 INCLUDING ALL);
SELECT count(create_table_projection(kind || size, (kind || size)::regclass, $${"put": "n = e.data->>'N'"}$$, batch_size => size, paused => true))
FROM unnest('{indexed,partial,guarded}'::text[]) kind, unnest('{1,9}'::int[]) size;

-- The same goes for an index that only a partition has.
CREATE TABLE parted1 (id text PRIMARY KEY, n text) PARTITION BY LIST (id);
CREATE TABLE parted9 (LIKE parted1 INCLUDING ALL) PARTITION BY LIST (id);
CREATE TABLE part1 PARTITION OF parted1 DEFAULT;
CREATE TABLE part9 PARTITION OF parted9 DEFAULT;
CREATE INDEX ON part1 ((n::int));
CREATE INDEX ON part9 ((n::int));

-- An index whose creation has failed is not in force.
CREATE TABLE unready1 AS SELECT 'x' AS id, 'x' AS n;
ALTER TABLE unready1 ADD PRIMARY KEY (id);
CREATE INDEX CONCURRENTLY ON unready1 ((n::int));
SELECT count(create_table_projection(name, name::regclass, $${"put": "n = e.data->>'N'"}$$, keep_rows => true,
									 batch_size => right(name, 1)::int, paused => true))
FROM unnest('{parted1,parted9,unready1}'::text[]) name;

CALL catch_up();
SELECT data->'j' FROM es.mt_doc_json1 UNION ALL SELECT data->'j' FROM es.mt_doc_json9;
SELECT data->'sign' FROM es.mt_doc_zero1 UNION ALL SELECT data->'sign' FROM es.mt_doc_zero9;
SELECT data->'list' FROM es.mt_doc_bounds1 UNION ALL SELECT data->'list' FROM es.mt_doc_bounds9;
SELECT data->'nested' FROM es.mt_doc_nested1 UNION ALL SELECT data->'nested' FROM es.mt_doc_nested9;
SELECT data FROM es.mt_doc_null1 UNION ALL SELECT data FROM es.mt_doc_null9;
TABLE spelt1 UNION ALL TABLE spelt9;
TABLE letters;

\i :top/sql/include/teardown.psql
