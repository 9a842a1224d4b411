# The shards of two tenants that meet on one key lose no update.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', tenancy => 'partitioned', stream_identity => 'text');
	SELECT create_tenant('a'), create_tenant('b');

	-- Makes a batch stand still after it has read its rows and before it writes them.
	CREATE FUNCTION at_gate(tenant text) RETURNS int LANGUAGE plpgsql AS
		$$ BEGIN PERFORM pg_advisory_xact_lock_shared(1) WHERE tenant = 'a'; RETURN 0; END $$;
	CREATE TABLE shared (id text PRIMARY KEY, total int NOT NULL DEFAULT 0);
	CREATE TABLE separate (tenant_id text, LIKE shared INCLUDING DEFAULTS, PRIMARY KEY (tenant_id, id));
	SELECT count(create_table_projection(name, name::regclass,
		jsonb_build_object('noted', 'total = total + e.data::int + at_gate(e.tenant_id)'), key => 'e.stream_id', paused => true))
	FROM unnest(ARRAY['shared', 'separate']) name;
	SELECT append('s', 'noted', '1', tenant => 'a'), append('s', 'noted', '10', tenant => 'b');
}

teardown
{
	SET client_min_messages = warning;
	DROP EXTENSION projection_daemon CASCADE;
	DROP SCHEMA es CASCADE;
	DROP TABLE shared, separate;
	DROP FUNCTION at_gate;
}

session gate
step existing_row { INSERT INTO shared VALUES ('s', 100); }
step close { BEGIN; SELECT FROM pg_advisory_xact_lock(1); }
step open { COMMIT; }
step totals { SELECT id, total FROM shared UNION ALL SELECT tenant_id || id, total FROM separate ORDER BY 1; }

session a
setup { SET search_path = public, projection_daemon; }
step shared_a { CALL catch_up('shared', tenant => 'a'); }
step separate_a { CALL catch_up('separate', tenant => 'a'); }

session b
setup { SET search_path = public, projection_daemon; }
step shared_b { CALL catch_up('shared', tenant => 'b'); }
step separate_b { CALL catch_up('separate', tenant => 'b'); }

permutation close shared_a shared_b(shared_a) open totals
permutation existing_row close shared_a shared_b(shared_a) open totals

# Where the key holds the tenant, neither waits for the other.
permutation close separate_a separate_b open totals
