# The state that one role's code leaves in a process never reaches another role's
# code.  A dblink connection stands for all state that a library keeps.

use strict;
use warnings;

use DaemonTest qw(start_node eventually);
use Test::More;

my $node = start_node('main', 'projection_daemon.max_workers = 2');
plan skip_all => 'dblink is not installed'
  if !$node->safe_psql('postgres', q{SELECT count(*) FROM pg_available_extensions WHERE name = 'dblink'});
$node->safe_psql('postgres', 'CREATE ROLE ann; CREATE ROLE bob; CREATE ROLE keeper');

my $setup = <<'SQL';
CREATE EXTENSION projection_daemon;
CREATE EXTENSION dblink;
GRANT CREATE ON SCHEMA public TO PUBLIC;
GRANT EXECUTE ON FUNCTION dblink_connect_u(text, text) TO PUBLIC;
ALTER DEFAULT PRIVILEGES FOR ROLE keeper GRANT SELECT ON TABLES TO PUBLIC;
CREATE TABLE seen (role text DEFAULT current_user, pid int DEFAULT pg_backend_pid(), seq_id bigint, others text[]);
GRANT INSERT ON seen TO PUBLIC;

-- Keeps a connection under the role's name, and returns those of other roles.  All roles
-- share these expressions, which PL/pgSQL prepares once for a transaction.
CREATE FUNCTION connect() RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
	names text[] := coalesce(public.dblink_get_connections(), '{}');
	result text;
BEGIN
	IF current_user <> ALL (names) THEN
		result := public.dblink_connect_u(current_user, $c$CONNINFO$c$);
	END IF;
	RETURN array_remove(names, current_user::text);
END $$;
CREATE FUNCTION stable_connect() RETURNS text[] STABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.connect(); END';
CREATE FUNCTION linked(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
	'BEGIN INSERT INTO public.seen (seq_id, others) VALUES (e.seq_id, public.connect()); END';
CREATE FUNCTION plain(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
	$$ BEGIN INSERT INTO public.seen (seq_id, others) VALUES (e.seq_id, '{}'); END $$;
CREATE FUNCTION careless(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
	'BEGIN PERFORM public.linked(e); EXCEPTION WHEN OTHERS THEN NULL; END';

SET ROLE keeper;
SELECT create_store('public', stream_identity => 'text');
RESET ROLE;
SQL
my $conninfo = $node->connstr('postgres') . ' user=' . $node->safe_psql('postgres', 'SELECT current_user');
$setup =~ s/CONNINFO/$conninfo/;

my $db;
my $summary = 'SELECT role, count(*), count(DISTINCT seq_id), sum(cardinality(others)) FROM seen GROUP BY 1 ORDER BY 1';

sub sql
{
	my ($text) = @_;

	return $node->safe_psql($db, $text);
}

sub error_of
{
	my ($text) = @_;

	return ($node->psql($db, $text))[2];
}

# Each scenario has a database to itself, and so new workers and all the slots.
sub scenario
{
	my ($name, $sql) = @_;

	$node->safe_psql('postgres', "DROP DATABASE $db") if defined $db;
	$db = $name;
	$node->safe_psql('postgres', "CREATE DATABASE $db; ALTER DATABASE $db SET search_path = public, projection_daemon");
	sql($setup . $sql);
	return;
}

sub subscribe
{
	my ($role, $handler, $options) = @_;

	return "SET ROLE $role; SELECT create_subscription('$role', '$handler'" . ($options // q{}) . '); RESET ROLE;';
}

# Appends events one at a time, each after the one before has been applied.
sub deliver
{
	my ($count, @types) = @_;

	@types = ('noted') if !@types;
	sql(join(q{}, map { "SELECT append('s', '$_', '{}'); SELECT wait_for_non_stale(timeout => '60s');" } @types) x $count);
	return;
}

sub restart_with_workers
{
	my ($count) = @_;

	$node->append_conf('postgresql.conf', "projection_daemon.max_workers = $count");
	$node->restart;
	return;
}

# A worker for each role.
scenario('groups', subscribe('ann', 'linked') . subscribe('bob', 'careless'));
deliver(20);
is(sql($summary), "ann|20|20|0\nbob|20|20|0", 'shards that are woken together share no state, even if one catches every error');
is(sql('SELECT sum(errors_total) FROM shards'), '0', 'and finding the right worker is no failure');

scenario('turns', subscribe('ann', 'linked', q{, event_types => '{a}'}) . subscribe('bob', 'linked', q{, event_types => '{b}'}));
deliver(30, 'a', 'b');
is(sql($summary), "ann|30|30|0\nbob|30|30|0", 'nor do roles that take turns');
cmp_ok(sql('SELECT count(DISTINCT pid) FROM seen'), '<=', 6, 'and they keep their workers, rather than start one for each event');

scenario(
	'three_roles',
	join(q{}, map { subscribe($_, 'linked') } qw(ann bob keeper))
	  . q{SELECT count(append('s', 'noted', '{}')) FROM generate_series(1, 3000)});
deliver(10);
is(sql($summary), join("\n", map { "$_|3010|3010|0" } qw(ann bob keeper)), 'three roles share two workers');

scenario(
	'composite', subscribe('ann', 'linked') . subscribe('bob', 'plain') . q{
	SELECT create_composite('Both', '{ann,bob}')});
deliver(3);
is(sql($summary), "ann|3|3|0\nbob|3|3|0", 'a composite of two owners runs if only one member keeps state');
sql(q{CREATE OR REPLACE FUNCTION plain(e event) RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM public.careless(e); END';
	SELECT append('s', 'noted', '{}')});
my $paused = q{SELECT DISTINCT sqlstate, pause_reason ~ 'cannot use function dblink_get_connections.*session state' FROM shards};
eventually($node, $paused, '42501|t', 'it pauses, and names the cause, if both do', $db);
is(sql($summary), "ann|3|3|0\nbob|3|3|0", 'with the event applied by neither');

scenario(
	'upcaster', subscribe('ann', 'plain') . q{
	SET ROLE keeper; SELECT create_upcaster('noted', 'known', data => 'to_jsonb(public.stable_connect())')});
deliver(3);
is(sql($summary), 'ann|3|3|0', q{an upcaster may keep state in another role's batch});
sql(q{CREATE OR REPLACE FUNCTION plain(e event) RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM public.linked(e); END';
	SELECT append('s', 'noted', '{}')});
eventually($node, $paused, '42501|t', 'but the handler cannot reach it', $db);

scenario(
	'map', q{
	SET ROLE keeper;
	CREATE TABLE log (n bigserial PRIMARY KEY);
	SELECT attach_table('log', 'seq_id = n, data = jsonb_build_object(''others'', public.stable_connect())');
	SET ROLE ann;
	SELECT create_subscription('ann', 'linked', store => (SELECT store FROM stores WHERE store <> 'public'));
	RESET ROLE;
	INSERT INTO log DEFAULT VALUES});
eventually($node, $paused, '42501|t', 'nor that of a map', $db);

# Fewer workers than roles.
restart_with_workers(1);
scenario('one_owner', subscribe('ann', 'linked') . q{SET ROLE ann; SELECT create_subscription('second', 'linked')});
deliver(20);
is(sql('SELECT count(*), count(DISTINCT pid) FROM seen'), '40|1', 'one owner stays in one process');

scenario(
	'stateless', q{
	CREATE SEQUENCE counter;
	GRANT ALL ON counter TO PUBLIC;
	CREATE FUNCTION leave(e event) RETURNS void LANGUAGE sql AS $$ SELECT nextval('counter'), setseed(0.5), plain(e) $$;
	CREATE FUNCTION look(e event) RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		found text[] := '{}';
		drawn float8 := random();
	BEGIN
		PERFORM setseed(0.5);
		IF drawn = random() THEN found := found || 'seed'::text; END IF;
		BEGIN
			found := found || currval('counter')::text;
		EXCEPTION WHEN object_not_in_prerequisite_state THEN NULL;
		END;
		INSERT INTO seen (seq_id, others) VALUES (e.seq_id, found);
	END $$;} . subscribe('ann', 'leave') . subscribe('bob', 'look', q{, after => '{ann}'}));
deliver(5);
is(sql('SELECT count(DISTINCT pid) FROM seen'), '1', 'so do several whose code is SQL and PL/pgSQL');
is(sql($summary), "ann|5|5|0\nbob|5|5|0", 'and currval and the random seed do not pass between them');

scenario(
	'trigger', subscribe('ann', 'linked') . q{
	SET ROLE bob;
	CREATE TABLE totals (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO public.seen (seq_id, others) VALUES (NEW.n, public.connect()); RETURN NULL; END';
	CREATE TRIGGER note AFTER INSERT OR UPDATE ON totals FOR EACH ROW EXECUTE FUNCTION note();
	SELECT create_table_projection('bob', 'totals', rules => '{"*": "n = n + 1"}'::text)});
deliver(5);
is(sql($summary), "ann|5|5|0\nbob|5|5|0", q{one worker serves two roles in turn, also for a target's trigger});

scenario(
	'rebuild', subscribe('ann', 'linked') . q{
	SET ROLE bob;
	CREATE TABLE totals (id text PRIMARY KEY, others int NOT NULL DEFAULT 0);
	SELECT create_table_projection('bob', 'totals', rules => '{"*": "others = others + cardinality(stable_connect())"}'::text)});
deliver(3);
sql(q{SELECT pause('bob'); SELECT append('s', 'noted', '{}'); UPDATE totals SET others = -1});
eventually($node, q{SELECT count(*) FROM seen}, '4', q{the worker is another role's when a rebuild begins}, $db);
sql(q{SELECT rebuild('bob', online => true)});
eventually($node, 'SELECT others FROM totals', '0', 'and the rebuild gets a process of its own', $db);

scenario(
	'foreign_table', qq{
	CREATE EXTENSION postgres_fdw;
	CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '${\ $node->host}', port '${\ $node->port}', dbname 'postgres');
	CREATE USER MAPPING FOR PUBLIC SERVER self OPTIONS (user '${\ sql('SELECT current_user')}', password_required 'false');
	CREATE FOREIGN TABLE remote (datname name) SERVER self OPTIONS (schema_name 'pg_catalog', table_name 'pg_database');
	GRANT SELECT ON remote TO PUBLIC;
	CREATE FUNCTION fetches(e event) RETURNS void LANGUAGE sql AS 'SELECT count(*), plain(e) FROM remote';}
	  . subscribe('ann', 'fetches') . subscribe('bob', 'fetches'));
deliver(3);
is(sql('SELECT count(*), count(DISTINCT pid) = count(DISTINCT (pid, role)) FROM seen'), '6|t', 'two roles do not share the connection of a foreign table');

scenario(
	'starving', q{
	CREATE FUNCTION slow(e event) RETURNS void LANGUAGE sql AS 'SELECT linked(e), pg_sleep(0.05)';}
	  . subscribe('ann', 'slow', q{, event_types => '{a}'})
	  . subscribe('bob', 'linked', q{, event_types => '{b}'})
	  . q{SELECT count(append('s', 'a', '{}')) FROM generate_series(1, 5000)});
eventually($node, q{SELECT count(*) > 0 FROM seen}, 't', 'one role has minutes of work', $db);
sql(q{SELECT append('s', 'b', '{}')});
eventually($node, q{SELECT count(*) FILTER (WHERE role = 'bob'), count(*) < 5000 FROM seen}, '1|t', 'and the other gets its turn meanwhile', $db);

# The caller's own session.
scenario('caller', subscribe('ann', 'linked') . subscribe('bob', 'plain') . q{SELECT pause('ann'); SELECT pause('bob')});
my $append = q{SELECT append('s', 'noted', '{}');};
is(error_of("$append CALL catch_up('ann'); $append CALL catch_up('ann')"), q{}, q{a superuser's session runs another role's code that keeps state});
is(error_of(q{SELECT connect(); CALL catch_up('bob')}), q{}, 'a session with state runs code that cannot reach it');
like(
	error_of("$append SELECT connect(); CALL catch_up('ann')"),
	qr/code of role "ann" cannot use function dblink_get_connections/,
	'but not code that can');
like(
	error_of(q{SET ROLE keeper; CALL catch_up('ann')}),
	qr/leave session state to role "keeper"/,
	q{the store's owner does not get the state of a role whose rights it lacks});
is(error_of(q{SET ROLE ann; SELECT connect(); CALL catch_up('ann')}), q{}, 'a role runs its own code in its own session');
is(sql($summary), "ann|3|3|0\nbob|2|2|0", 'what was refused has not been applied');

sql(q{CREATE OR REPLACE FUNCTION plain(e event) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'not yet'; END $$;
	CALL catch_up('bob');
	CREATE OR REPLACE FUNCTION plain(e event) RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM public.careless(e); END'});
like(
	error_of(q{BEGIN; SELECT connect(); SELECT retry_dead_letters('bob'); COMMIT}),
	qr/code of role "bob" cannot use/,
	'a retry is refused too, even if the handler catches that');
sql(q{SELECT retry_dead_letters('bob')});
is(sql($summary), "ann|3|3|0\nbob|3|3|0", 'and works in a new session');

done_testing();
