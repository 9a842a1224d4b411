-- The publisher of the store "copied".  It does not preload the library, and uses the extension only to append.

\ir common.sql

SELECT create_store('copied', 'conjoined', 'text');
CREATE PUBLICATION events FOR TABLE copied.mt_events, copied.mt_streams;

CREATE FUNCTION pick_writable_store() RETURNS text RETURN 'copied';
CREATE FUNCTION pick_tenant(store text) RETURNS text RETURN pick('{t1,t2}'::text[]);

-- Returns the number of an event that commits after all others.
CREATE FUNCTION append_last() RETURNS bigint LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT append('last', 'deposited', '{"Amount": 2}', 't1');
	SELECT max(seq_id) FROM copied.mt_events $$;

-- Events for the initial copy, which are not stored in the order of their numbers.
SELECT append_one('copied', pick_tenant('copied'), pick_stream(n % 2), type, data)
FROM generate_series(1, 200) n, LATERAL (SELECT * FROM pick_event() WHERE n > 0) e;
UPDATE copied.mt_events SET data = data WHERE seq_id % 3 = 0;
