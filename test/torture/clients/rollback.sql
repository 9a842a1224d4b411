\set seed random(0, 1000000000)
BEGIN;
SELECT torture.append_some(:client_id, :seed);
ROLLBACK;
