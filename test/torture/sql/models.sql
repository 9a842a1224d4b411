-- Every kind of projection, on the store :store.  Nothing here is idempotent, and a
-- "trail" depends on the order of events.

SET search_path = :store, torture, projection_daemon;

SELECT create_upcaster('deposited_v1', 'deposited_v2', $$jsonb_build_object('Sum', (e.data->'Cents')::int / 100)$$, :'store');
SELECT create_upcaster('deposited_v2', 'deposited', $$jsonb_build_object('Amount', e.data->'Sum')$$, :'store');
SELECT weigh_notes(:'store', 1);

-- A subscription of single events.
CREATE TABLE audit (n bigserial, tenant_id text, stream_id text, seq_id bigint);
CREATE FUNCTION audit(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO audit (tenant_id, stream_id, seq_id) VALUES (e.tenant_id, e.stream_id, e.seq_id);
END $$;
SELECT create_subscription('Audit', 'audit', store => :'store');

-- One that writes, then fails on some events until they are retried.
CREATE TABLE flaky (tenant_id text, seq_id bigint);
CREATE FUNCTION flaky(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO flaky VALUES (e.tenant_id, e.seq_id);
	IF is_flaky(e.data) AND NOT EXISTS (SELECT FROM mended) THEN
		RAISE 'not mended yet';
	END IF;
END $$;
SELECT create_subscription('Flaky', 'flaky', store => :'store', on_error => 'dead_letter', batch_size => 7);

-- A table per stream, with deletes.
CREATE TABLE balances (
	tenant_id text, id :identity, balance bigint NOT NULL DEFAULT 0, trail text NOT NULL DEFAULT '',
	PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Balances', 'balances', store => :'store', rules => $${
	"closed": "DELETE",
	"*": "balance = balance + (e.data->'Amount')::int, trail = md5(trail || e.seq_id)"}$$::text);

-- A table whose rows all tenants share.
CREATE TABLE buckets (bucket int PRIMARY KEY, events int NOT NULL DEFAULT 0);
SELECT create_table_projection('Buckets', 'buckets', store => :'store',
	key => $$(e.data->'Amount')::int % 5$$, rules => '{"*": "events = events + 1"}'::text);

-- A rule that fails for good on an amount of 0: a dead letter, or in a rebuild a skipped event.
CREATE TABLE shares (tenant_id text, type text, total bigint NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, type));
SELECT create_table_projection('Shares', 'shares', store => :'store', on_error => 'dead_letter',
	key => 'e.type', rules => $${"*": "total = total + 1000 / (e.data->'Amount')::int"}$$::text);

-- An array handler that follows another projection, and is now and then slow or meets a transient error.
CREATE TABLE totals (tenant_id text, type text, events bigint, PRIMARY KEY (tenant_id, type));
CREATE FUNCTION totals(batch event[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO totals AS t SELECT e.tenant_id, e.type, count(*) FROM unnest(batch) e GROUP BY 1, 2
	ON CONFLICT (tenant_id, type) DO UPDATE SET events = t.events + excluded.events;
	IF random() < 0.01 THEN
		RAISE serialization_failure;
	ELSIF random() < 0.05 THEN
		PERFORM pg_sleep(0.05);
	END IF;
END $$;
SELECT create_projection('Totals', 'totals', '{totals}', store => :'store', after => '{Balances}');

-- Documents by rules over a shape.
CREATE TYPE account AS ("Trail" text);
SELECT create_document_projection('Account', shape => 'account'::regtype, store => :'store',
	target => :'store' || '.mt_doc_account', rules => $${
	"closed": "DELETE",
	"*": "\"Trail\" = md5(coalesce(\"Trail\", '') || e.seq_id)"}$$::text);

-- Documents by a function, two for each event.
CREATE FUNCTION tag(state jsonb, e event) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
	SELECT jsonb_build_object('Sum', coalesce((state->'Sum')::bigint, 0) + (e.data->'Amount')::int) $$;
SELECT create_document_projection('Tag', evolve => 'tag', store => :'store',
	target => :'store' || '.mt_doc_tag', key => 'torture.tags(e.data)');

-- Two that are mostly idle, and so record their positions late.  One follows the other, whose type exists only by upcasting.
CREATE TABLE notes (tenant_id text, id :identity, weight bigint NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Notes', 'notes', store => :'store',
	rules => $${"noted": "weight = weight + (e.data->'Weight')::int"}$$::text);

CREATE TABLE closings (tenant_id text, stream_id text, seq_id bigint);
CREATE FUNCTION closings(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO closings VALUES (e.tenant_id, e.stream_id, e.seq_id);
	-- See check_wait.  Its wait would be refused if this queued for the lock.
	WHILE e.data ? 'Held' AND NOT pg_try_advisory_xact_lock_shared(1) LOOP
		PERFORM pg_sleep(0.005);
	END LOOP;
END $$;
SELECT create_subscription('Closings', 'closings', store => :'store', event_types => '{closed}', after => '{Notes}');

-- A composite.  The second member records what the first has just counted, and then fails on an amount of 0.
CREATE TABLE counts (tenant_id text, id :identity, events int NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
CREATE TABLE stamps (tenant_id text, seq_id bigint, count_seen int);
CREATE FUNCTION stamps(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO stamps VALUES (e.tenant_id, e.seq_id,
		(SELECT events FROM counts WHERE tenant_id = e.tenant_id AND id::text = e.stream_id));
	PERFORM 1 / (e.data->'Amount')::int;
END $$;
BEGIN;
SELECT create_table_projection('Counts', 'counts', store => :'store', on_error => 'dead_letter', rules => '{"*": "events = events + 1"}'::text);
SELECT create_projection('Stamps', 'stamps', '{stamps}', store => :'store', on_error => 'dead_letter');
SELECT create_composite('Pair', '{Counts,Stamps}', store => :'store');
COMMIT;

-- A table and a subscription that park a stream behind an event, until the operator has cured that.
-- The function is declared IMMUTABLE so that the table's rows are kept in memory during a batch.
CREATE TABLE cured (tenant_id text, seq_id bigint);
CREATE FUNCTION if_sound(tenant text, seq bigint, data jsonb) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
	IF is_sick(data) AND (tenant, seq) NOT IN (TABLE cured) THEN
		RAISE 'not cured yet';
	END IF;
	RETURN seq;
END $$;

CREATE TABLE ledgers (tenant_id text, id :identity, trail text NOT NULL DEFAULT '', PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Ledgers', 'ledgers', store => :'store',
	rules => '{"*": "trail = md5(trail || if_sound(e.tenant_id, e.seq_id, e.data))"}'::text);

CREATE TABLE journal (n bigserial, tenant_id text, stream_id text, seq_id bigint);
CREATE FUNCTION journal(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO journal (tenant_id, stream_id, seq_id) VALUES (e.tenant_id, e.stream_id, e.seq_id);
	PERFORM if_sound(e.tenant_id, e.seq_id, e.data);
END $$;
SELECT create_subscription('Journal', 'journal', store => :'store');

SELECT define_rollup(:'store', pick('{1,2,3}'::int[]));

-- A consumer, which parks likewise.  A reader may stop before the last event that it has received.
CREATE TABLE inbox (n bigserial, tenant_id text, stream_id text, seq_id bigint);
SELECT create_consumer('Inbox', 3, store => :'store');
CREATE FUNCTION consume(max_events int, wait interval) RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	e event;
BEGIN
	FOR e IN SELECT * FROM receive('Inbox', max_events, wait, store => current_schema) LOOP
		IF is_sick(e.data) AND (e.tenant_id, e.seq_id) NOT IN (TABLE cured) THEN
			PERFORM reject('Inbox', e.seq_id, 'not cured yet', store => current_schema);
			RETURN true;
		END IF;
		INSERT INTO inbox (tenant_id, stream_id, seq_id) VALUES (e.tenant_id, e.stream_id, e.seq_id);
		IF random() < 0.02 THEN
			PERFORM acknowledge('Inbox', e.seq_id, store => current_schema);
			RETURN true;
		END IF;
	END LOOP;
	IF found THEN
		PERFORM acknowledge('Inbox', store => current_schema);
		RETURN true;
	END IF;
	RETURN false;
END $$;

CREATE FUNCTION drain() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	WHILE consume(1000, '0') LOOP
	END LOOP;
END $$;

\ir views.sql
