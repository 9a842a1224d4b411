\set seed random(0, 1000000000)
\set pause random(0, 20)
BEGIN;
SELECT torture.read_some(:seed);
\sleep :pause ms
\if :seed % 10 = 0
ROLLBACK;
\else
COMMIT;
\endif
