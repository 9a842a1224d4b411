\set seed random(0, 1000000000)
SELECT torture.append_some(:client_id, :seed);
