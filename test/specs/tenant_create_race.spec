# create_tenant() is idempotent under a race, and neither waits for appends nor blocks them.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', tenancy => 'partitioned', stream_identity => 'text');
	SELECT FROM create_tenant('old');
}

teardown
{
	SET client_min_messages = warning;
	DROP EXTENSION projection_daemon CASCADE;
	DROP SCHEMA es CASCADE;
}

session first
setup { SET search_path = public, projection_daemon; }
step add { BEGIN; SELECT create_tenant('new'); }
step append_open { BEGIN; SELECT append('s', 'noted', '0', tenant => 'old'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
setup { SET search_path = public, projection_daemon; }
step add_same { SELECT create_tenant('new'); }
step add_other { SELECT create_tenant('other'); }
step append_old { SELECT append('s', 'noted', '0', tenant => 'old'); }
step append_new { SELECT append('s', 'noted', '0', tenant => 'new'); }
step tenants
{
	SELECT ARRAY(SELECT partition_value FROM es.mt_tenant_partitions ORDER BY 1) AS tenants,
		(SELECT count(*) FROM pg_inherits WHERE inhparent = 'es.mt_events'::regclass) AS partitions;
}

permutation add add_same commit append_new tenants
permutation add add_same rollback append_new tenants
permutation add add_other commit append_new tenants
permutation add append_old commit
permutation append_open add_same append_new commit
