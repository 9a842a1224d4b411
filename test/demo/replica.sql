-- The tour of "make demo-replica".  The variables publisher, first and second are connection strings.

\set outbox 'CREATE TABLE outbox (id bigserial, tenant text, account text, kind text, payload jsonb, PRIMARY KEY (id, tenant))'

\echo 'The application writes to a server that does not have the extension, and only publishes its outbox.'
\connect :publisher
:outbox;
INSERT INTO outbox (tenant, account, kind, payload)
VALUES ('acme', 'payroll', 'deposited', '{"amount": 70}'), ('zenith', 'sales', 'deposited', '{"amount": 25}');
CREATE PUBLICATION node_1 FOR TABLE outbox WHERE (tenant < 'm');
CREATE PUBLICATION node_2 FOR TABLE outbox WHERE (tenant >= 'm');

\echo 'Two servers subscribe, each to half of the tenants, and run the same projection.'
\set node 1
\connect :first
\ir subscriber.sql
\set node 2
\connect :second
\ir subscriber.sql

\echo 'The application rolls one append back, commits the next, and notes its number.'
\connect :publisher
BEGIN;
INSERT INTO outbox (tenant, account, kind, payload) VALUES ('zenith', 'sales', 'deposited', '{"amount": 1000}');
ROLLBACK;
INSERT INTO outbox (tenant, account, kind, payload) VALUES ('zenith', 'sales', 'deposited', '{"amount": 17}')
RETURNING id AS written \gset

\echo 'It waits for number' :written 'on the second subscriber, and reads its own write.\n'
\connect :second
SELECT projection_daemon.wait_for_non_stale(sequence => :written, timeout => '1min') \gset
SELECT running_on_node AS node, b.* FROM balances b, projection_daemon.shards;

\echo 'The first subscriber has the other tenant.\n'
\connect :first
SELECT projection_daemon.wait_for_non_stale(timeout => '1min') \gset
SELECT running_on_node AS node, b.* FROM balances b, projection_daemon.shards;
