-- Owns a number while it has no transaction, often for so long that even an idle shard has passed it.
\set seed random(0, 1000000000)
\set pause random(0, 1000)
SELECT torture.draw_number(:seed) AS number \gset
\sleep :pause ms
SELECT torture.append_numbered(:client_id, :seed, :number);
