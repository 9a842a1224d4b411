-- Sets up subscriber number :node of replica.sql.

SET client_min_messages = warning;
ALTER SYSTEM SET projection_daemon.node_number = :node;
SELECT pg_reload_conf() \gset

:outbox;
CREATE SUBSCRIPTION node_:node CONNECTION :'publisher' PUBLICATION node_:node;
CREATE EXTENSION projection_daemon;
SELECT projection_daemon.attach_table('outbox',
	'seq_id = id, tenant_id = tenant, stream_id = account, type = kind, data = payload') \gset

CREATE TABLE balances (tenant_id text, id text, balance numeric DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT projection_daemon.create_table_projection('Balances', 'balances',
	$${"deposited": "balance = balance + (e.data->'amount')::numeric"}$$) \gset
