-- preview(), and what becomes of payloads that a rule does not expect.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'conjoined');
CREATE TABLE balances (tenant_id text, id text, owner text, balance numeric NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Balances', 'balances', $${
	"opened": "owner = e.data->>'Owner'",
	"paid": "balance = balance + (e.data->'Amount')::numeric",
	"tipped": {"set": "balance = balance + (e.data->>'Amount')::numeric", "insert": false},
	"closed": "DELETE"
}$$, on_error => 'dead_letter', paused => true);
SELECT count(append('s', t, d::jsonb, 'a')) FROM (VALUES
	('tipped', '{"Amount": 1}'),	-- no row yet
	('opened', '{"owner": "x"}'),	-- another casing is a missing key: NULL
	('paid', '{"Amount": 5}'),
	('paid', '{}'),					-- NULL, which NOT NULL refuses
	('paid', '{"Amount": "5"}'),	-- -> does not read a string as a number
	('tipped', '{"Amount": "5"}'),	-- ->> does
	('tipped', '{"Amount": null}'),	-- and reads JSON null as NULL
	('tipped', '{"Amount": "five"}'),
	('viewed', '{}'),
	('closed', '{}'),
	('paid', '{"Amount": 1}')) v(t, d);
SELECT append('s', 'paid', '{"Amount": 70}', 'b');

-- The row after each event, and the error where one fails.  Nothing is written.
SELECT * FROM preview('Balances', 's', 'a');
SELECT (SELECT count(*) FROM balances), (SELECT count(*) FROM letters), (SELECT last_seq_id FROM shards);

-- The dead letters are those failures, and name the rule.
CALL catch_up();
SELECT seq_id, sqlstate, message, context FROM dead_letters ORDER BY seq_id;
SELECT * FROM balances ORDER BY 1;

-- It starts from nothing, whatever the table holds, and works in a read-only transaction.
BEGIN READ ONLY;
SELECT * FROM preview('Balances', 's', 'b');
ROLLBACK;

-- Documents, and a key that is not the stream.
CREATE FUNCTION tally(state jsonb, e event) RETURNS jsonb LANGUAGE sql
	RETURN jsonb_build_object('Count', coalesce((state->'Count')::int, 0) + 1);
SELECT create_document_projection('Tally', 'tally', key => 'e.type', event_types => '{opened,tipped}', paused => true);
SELECT seq_id, outcome, "row" FROM preview('Tally', 's', 'a') WHERE outcome <> 'ignored';

-- A handler has no row to show; a stream must exist.
SELECT create_subscription('Audit', 'note', paused => true);
SELECT * FROM preview('Audit', 's', 'a') :refused
SELECT * FROM preview('Balances', 'nothing', 'a') :refused
SELECT * FROM preview('Nothing', 's', 'a') :refused

\i :top/sql/include/teardown.psql
