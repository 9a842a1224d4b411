\set seed random(0, 1000000000)
\set pause random(0, 150)
BEGIN;
SELECT torture.append_some(:client_id, :seed);
PREPARE TRANSACTION 'writer :client_id';
\sleep :pause ms
COMMIT PREPARED 'writer :client_id';
