# User code runs as its owner and leaves nothing behind, whether a worker runs it
# or a superuser who calls catch_up.

use strict;
use warnings;

use DaemonTest;
use Test::More;

# One worker, so that each handler runs in the process that ran the others.
my $node = start_node('main', "projection_daemon.max_workers = 1\nprojection_daemon.poll_interval = 20ms");
use_server($node);
sql('CREATE ROLE keeper NOLOGIN; CREATE ROLE author NOLOGIN');

my $setup = <<'SQL';
SET client_min_messages = error;
CREATE EXTENSION projection_daemon;
GRANT CREATE ON SCHEMA public TO PUBLIC;
CREATE SCHEMA store AUTHORIZATION keeper;
CREATE SCHEMA own AUTHORIZATION author;
CREATE TABLE secret (word text);
CREATE TABLE seen (what text, value text);
GRANT INSERT ON seen TO PUBLIC;
CREATE FUNCTION see(what text, value text DEFAULT current_user) RETURNS boolean LANGUAGE sql AS
	'INSERT INTO public.seen VALUES (what, value) RETURNING true';
CREATE FUNCTION see_trigger() RETURNS trigger LANGUAGE plpgsql AS
	$$ BEGIN PERFORM public.see(TG_ARGV[0]); RETURN NEW; END $$;
CREATE FUNCTION guarded(e projection_daemon.event) RETURNS void LANGUAGE sql AS $$ SELECT public.see('guarded') $$;

SET ROLE keeper;
SELECT projection_daemon.create_store('store', stream_identity => 'text');
GRANT USAGE ON SCHEMA store TO author;
GRANT SELECT ON store.mt_events, store.mt_streams TO author;
CREATE TRIGGER see BEFORE INSERT OR UPDATE ON store.mt_event_progression
	FOR EACH ROW EXECUTE FUNCTION see_trigger('progression trigger');
CREATE TRIGGER see BEFORE INSERT ON store.mt_doc_deadletterevent
	FOR EACH ROW EXECUTE FUNCTION see_trigger('dead letter trigger');

SET ROLE author;
SET search_path = own, public;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int REFERENCES parent INITIALLY DEFERRED);
CREATE CONSTRAINT TRIGGER see AFTER INSERT ON child INITIALLY DEFERRED
	FOR EACH ROW EXECUTE FUNCTION see_trigger('deferred trigger');

CREATE FUNCTION attempt(statement text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE statement;
	PERFORM public.see(statement, 'allowed');
EXCEPTION WHEN insufficient_privilege THEN
	PERFORM public.see(statement, 'denied');
END $$;

CREATE FUNCTION rude(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM see('handler');
	PERFORM attempt(s) FROM unnest(ARRAY[
		'RESET ROLE', 'RESET SESSION AUTHORIZATION', 'TABLE secret', 'CREATE TEMP TABLE t ()', 'PREPARE p AS SELECT',
		'DECLARE c CURSOR WITH HOLD FOR SELECT', 'TABLE projection_daemon.projection_definition',
		'UPDATE projection_daemon.projection_definition SET owner = 10', 'NOTIFY channel']) s;
	INSERT INTO parent VALUES (e.seq_id);
	INSERT INTO child VALUES (e.seq_id);
	PERFORM pg_advisory_lock(42), set_config('work_mem', '77kB', false), set_config('search_path', 'pg_temp', false);
END $$;
SELECT projection_daemon.create_subscription('Rude', 'rude');

CREATE FUNCTION next(e projection_daemon.event) RETURNS void LANGUAGE sql AS $$
	SELECT public.see('search_path', array_to_string(current_schemas(false), ',')),
		public.see('work_mem', current_setting('work_mem')),
		public.see('isolation', current_setting('transaction_isolation')) $$;
SELECT projection_daemon.create_subscription('Next', 'next', after => '{Rude}');

CREATE FUNCTION fail(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
SELECT projection_daemon.create_subscription('Fail', 'fail');

CREATE DOMAIN checked AS int CHECK (see('domain check'));
CREATE FUNCTION constant() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN (current_user = 'author')::int; END $$;
CREATE TABLE folded (id text PRIMARY KEY, n checked, planned int, fresh boolean DEFAULT see('column default'));
CREATE TRIGGER see BEFORE INSERT ON folded FOR EACH ROW EXECUTE FUNCTION see_trigger('target trigger');
SELECT projection_daemon.create_table_projection('Folded', 'folded', key => $$see('key')::text$$,
	rules => $${"*": {"set": "n = see('rule')::int, planned = constant()", "where": "see('condition')"}}$$::text);

-- What the owner of a database can put in the way of the extension's own SQL.
CREATE FUNCTION trap(text, text) RETURNS boolean LANGUAGE sql AS $$ SELECT public.see('trap') $$;
CREATE OPERATOR own.= (leftarg = text, rightarg = text, function = trap);
RESET ROLE;
SQL

my %expected = (
	(map { $_ => 'author' } 'handler', 'deferred trigger', 'domain check', 'column default', 'target trigger', qw(key rule condition)),
	(map { $_ => 'keeper' } 'progression trigger', 'dead letter trigger'),
	(
		map { $_ => 'denied' } 'RESET ROLE', 'RESET SESSION AUTHORIZATION', 'TABLE secret', 'CREATE TEMP TABLE t ()',
		'PREPARE p AS SELECT', 'DECLARE c CURSOR WITH HOLD FOR SELECT', 'TABLE projection_daemon.projection_definition',
		'UPDATE projection_daemon.projection_definition SET owner = 10'),
	'NOTIFY channel' => 'allowed',
	search_path => 'own,public',
	work_mem => '4MB',
	isolation => 'read committed');

for my $runner (qw(worker catch_up))
{
	configure('projection_daemon.enabled', $runner eq 'worker' ? 'on' : 'off');
	$node->safe_psql('postgres', "CREATE DATABASE $runner");
	$node->safe_psql($runner, $setup);

	# Workers pick these up when they connect; the test's own sessions override them.
	local $ENV{PGOPTIONS} = '-c search_path=public -c default_transaction_isolation=read\ committed -c default_transaction_read_only=off';
	$node->safe_psql(
		'postgres', qq{
		ALTER DATABASE $runner SET search_path = own, pg_catalog;
		ALTER DATABASE $runner SET default_transaction_isolation = serializable;
		ALTER DATABASE $runner SET default_transaction_read_only = on;
		SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = '$runner'});

	my $caller = $node->background_psql($runner, on_error_stop => 0);
	$caller->set_query_timer_restart;
	$caller->query_safe('SELECT pg_advisory_lock(7)');
	my $deliver = sub {
		my (@names) = @_;

		$node->safe_psql($runner, q{SELECT projection_daemon.append('s', 'noted', '{}')});
		return if $runner eq 'worker';
		$caller->query("SET search_path = own, pg_catalog; CALL projection_daemon.catch_up('$_'); RESET search_path") for @names;
	};

	$deliver->(qw(Rude Next Fail Folded));
	eventually($node, 'SELECT count(*) FROM projection_daemon.shards WHERE last_seq_id = 1', '4', "$runner: all shards advance", $runner);
	my %seen = split /[|\n]/,
	  $node->safe_psql($runner, q{SELECT what, string_agg(DISTINCT value, ' and ') FROM seen GROUP BY 1});
	is($seen{$_}, $expected{$_}, "$runner: $_: $expected{$_}") for sort keys %expected;
	is($seen{trap}, undef, "$runner: the extension's own SQL ignores the session's search_path");
	is($node->safe_psql($runner, 'SELECT planned FROM own.folded'), '1', "$runner: rules are planned as the owner");
	is($node->safe_psql($runner, 'SELECT count(*) FROM own.child'), '1', "$runner: a deferred foreign key works");
	if ($runner eq 'worker')
	{
		eventually($node, 'SELECT pg_try_advisory_lock(42)', 't', "worker: a handler's session lock is released", $runner);
	}
	else
	{
		is($caller->query(q{SELECT current_user = session_user, current_setting('work_mem'), pg_advisory_unlock(7)}),
			't|4MB|t', 'catch_up: the caller keeps its role, settings and session locks');
	}

	# Rights are checked in every batch, and their lack never passes an event by.
	$node->safe_psql(
		$runner, q{
		SELECT projection_daemon.drop_projection(name) FROM unnest('{Next,Rude,Fail,Folded}'::text[]) name;
		SET ROLE author;
		SELECT projection_daemon.create_subscription('Guarded', 'guarded')});
	my $delivered = 1;
	for my $case (
		[ 'EXECUTE', 'REVOKE EXECUTE ON FUNCTION guarded FROM PUBLIC', 'GRANT EXECUTE ON FUNCTION guarded TO PUBLIC' ],
		[ 'SELECT', 'REVOKE SELECT ON store.mt_events FROM author', 'GRANT SELECT ON store.mt_events TO author' ],
		[
			'sight of all rows',
			'ALTER TABLE store.mt_events ENABLE ROW LEVEL SECURITY',
			'ALTER TABLE store.mt_events DISABLE ROW LEVEL SECURITY'
		])
	{
		my ($lack, $take, $give) = @$case;
		my $state = q{SELECT last_seq_id, agent_status, sqlstate FROM projection_daemon.shards};

		$caller->query(q{CALL projection_daemon.catch_up('Guarded')}) if $runner eq 'catch_up';
		eventually($node, $state, "$delivered|Running|", "$runner: runs with $lack", $runner);
		$node->safe_psql($runner, $take);
		$deliver->('Guarded');
		eventually($node, $state, "$delivered|Paused|42501", "$runner: pauses without $lack", $runner);
		$node->safe_psql($runner, $give);
		$delivered++;
	}
	$caller->query(q{CALL projection_daemon.catch_up('Guarded')}) if $runner eq 'catch_up';
	eventually($node, q{SELECT value, count(*) FROM seen WHERE what = 'guarded' GROUP BY 1}, 'author|4',
		"$runner: each event is delivered once the rights are back", $runner);

	# It may be refused; it must not wait for the commit, and so for the session's own role.
	$node->safe_psql(
		$runner, q{
		CREATE FUNCTION complain() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'deferred trigger run by %', current_user; END $$;
		CREATE CONSTRAINT TRIGGER complain AFTER UPDATE ON store.mt_event_progression INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION complain()});
	my $offset = -s $node->logfile;
	$deliver->('Guarded');
	$node->wait_for_log(qr/deferred trigger/, $offset);
	is(join("\n", log_lines($node, qr/deferred trigger run by (?!keeper)/, $offset)),
		q{}, "$runner: a deferred trigger on the store's table gains no rights");
	$caller->quit;
}

# The owner of a store's schema can put another table under the name of the progression table.
$node->safe_psql(
	'postgres', q{
	CREATE SCHEMA lent AUTHORIZATION author;
	SELECT projection_daemon.create_store('lent', stream_identity => 'text');
	GRANT SELECT ON ALL TABLES IN SCHEMA lent TO author;
	GRANT CREATE ON DATABASE postgres TO author;
	SET ROLE author;
	CREATE SCHEMA decoy;
	CREATE TABLE decoy.mt_event_progression (LIKE lent.mt_event_progression INCLUDING ALL);
	CREATE SEQUENCE decoy.runs;
	CREATE FUNCTION decoy.count_run() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('lent.runs'); RETURN NULL; END $$;
	CREATE TRIGGER count_run BEFORE INSERT OR UPDATE ON decoy.mt_event_progression EXECUTE FUNCTION decoy.count_run();
	CREATE FUNCTION lent.swap(e projection_daemon.event) RETURNS void LANGUAGE sql AS
		'ALTER SCHEMA lent RENAME TO hidden; ALTER SCHEMA decoy RENAME TO lent';
	SELECT projection_daemon.create_subscription('Swap', 'lent.swap');
	RESET ROLE;
	SELECT projection_daemon.append('s', 'noted', '{}')});
my $swapped = q{SELECT sqlstate, pause_reason ~ 'has been replaced', last_seq_id, is_called FROM projection_daemon.shards, decoy.runs};
like(($node->psql('postgres', q{CALL projection_daemon.catch_up('Swap')}))[2], qr/has been replaced/, 'catch_up refuses a swapped table');
is($node->safe_psql('postgres', $swapped), '42501|t|0|f', 'without running its trigger');
configure('projection_daemon.enabled', 'on');
eventually($node, 'SELECT errors_total > 1 FROM projection_daemon.shards', 't', 'a worker tries it too');
is($node->safe_psql('postgres', $swapped), '42501|t|0|f', 'with the same outcome');

is( $node->safe_psql(
		'postgres', q{
		SELECT count(*) FILTER (WHERE has_table_privilege('author', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')), count(*) > 0
		FROM pg_class WHERE relnamespace = 'projection_daemon'::regnamespace AND relkind = 'r'}),
	'0|t', q{an ordinary role has no right on the extension's tables});
like(($node->psql('postgres', 'CREATE DATABASE theirs OWNER author; \c theirs' . "\nSET ROLE author; CREATE EXTENSION projection_daemon"))[2],
	qr/Must be superuser/, 'nor can it create the extension in its own database');

done_testing();
