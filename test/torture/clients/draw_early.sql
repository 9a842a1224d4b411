-- Owns a number while it has no transaction id.
\set seed random(0, 1000000000)
\set pause random(0, 100)
BEGIN;
SELECT torture.draw_number(:seed) AS number \gset
\sleep :pause ms
SELECT torture.append_numbered(:client_id, :seed, :number);
COMMIT;
