package Scenario;

# The vocabulary of tests that drive the workers of one server.  Each scenario
# starts from an empty database, makes a store in schema "es", and registers
# handlers that record every delivery and can be told to misbehave on an event.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use Exporter 'import';
use IPC::Run;
use LastingSession;
use Test::More;
use Time::HiRes qw(time usleep);

our @EXPORT = qw(
  start_server scenario configure
  sql is_sql becomes refuses await
  new_store append_events append_sql
  recorder subscribe set_trap clear_traps close_gate await_gate
  delivered shard progression letters settle exact
  begin_transaction end_transaction launch await_waiting
  stop_polling restart_workers log_offset log_since);

my ($node, $client);
my (@sessions, @launched);

my $FIXTURE = q{
	CREATE TABLE trap (handler text, tenant_id text, seq_id bigint, action text);

	-- Writes an event under a number of the caller's choice, as Marten's Rich mode and imports do.
	CREATE FUNCTION insert_event(seq bigint, stream text DEFAULT 's', tenant text DEFAULT '*DEFAULT*')
	RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		next_version bigint;
	BEGIN
		UPDATE es.mt_streams SET version = version + 1 WHERE id = stream AND tenant_id = tenant
		RETURNING version INTO next_version;
		IF NOT FOUND THEN
			INSERT INTO es.mt_streams (id, tenant_id, version) VALUES (stream, tenant, 1)
			RETURNING version INTO next_version;
		END IF;
		INSERT INTO es.mt_events (seq_id, id, stream_id, version, data, type, timestamp, tenant_id)
		VALUES (seq, gen_random_uuid(), stream, next_version, '{"Amount": 1}', 'noted', clock_timestamp(), tenant);
	END $$};

sub start_server
{
	my ($conf) = @_;

	$node = start_node(
		'main', q{
		search_path = 'public, projection_daemon'
		client_min_messages = warning
		max_prepared_transactions = 2
		projection_daemon.poll_interval = 100ms
		} . ($conf // q{}) . "\n");
	$client = LastingSession->new($node, _patience());
	return $node;
}

# Runs a subtest on an empty database.  If it dies, the later ones still run.
sub scenario
{
	my ($name, $body) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return subtest $name => sub {
		sql($FIXTURE);
		eval { $body->(); 1 } or fail("died: $@");
		diag(sql('SELECT to_jsonb(s) FROM shards s UNION ALL SELECT to_jsonb(h) FROM high_water h'))
		  unless Test::More->builder->is_passing;
		_clean_up();
	};
}

sub _clean_up
{
	$_->{run}->kill_kill for grep { !$_->{ended} } splice @sessions;
	$_->kill_kill for splice @launched;
	sql("ROLLBACK PREPARED $_") for split /\n/, sql('SELECT quote_literal(gid) FROM pg_prepared_xacts');
	clear_traps();

	# detach_store() alone would keep the progress, which it refuses while events are parked.
	sql(q{
		DO $$
		DECLARE
			p record;
		BEGIN
			WHILE EXISTS (TABLE projections) LOOP
				FOR p IN SELECT * FROM projections WHERE composite IS NULL LOOP
					BEGIN
						PERFORM drop_projection(p.name, p.version, keep_progress => false, store => p.store);
					EXCEPTION WHEN dependent_objects_still_exist THEN
						NULL; -- its followers go first
					END;
				END LOOP;
			END LOOP;
		END $$;
		SELECT detach_store(store) FROM stores;
		DROP SCHEMA IF EXISTS es, public CASCADE;
		CREATE SCHEMA public;
		GRANT USAGE ON SCHEMA public TO PUBLIC;
		ALTER SYSTEM RESET ALL;
		SELECT pg_reload_conf()});
	$client->quit;
	return;
}

# Changes a setting until the end of the scenario.
sub configure
{
	my ($setting, $value) = @_;

	sql("ALTER SYSTEM SET $setting = '$value'; SELECT pg_reload_conf()");
	await("current_setting('$setting') = '$value'");
	return;
}

#
# Queries and assertions
#

sub sql
{
	my ($query) = @_;
	my ($status, $out, $err) = $client->psql('postgres', $query);

	die "$err\nin: $query\n" if $status;
	return $out;
}

sub _patience
{
	return $ENV{PG_TEST_TIMEOUT_DEFAULT} // 60;
}

sub is_sql
{
	my ($query, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(sql($query), $expected, $name);
}

# Passes once the query returns $expected.
sub becomes
{
	my ($query, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually($client, $query, $expected, $name);
}

# Passes if the statement raises an error whose verbose text matches.
sub refuses
{
	my ($query, $pattern, $name) = @_;
	my (undef, undef, $err) = $node->psql('postgres', "\\set VERBOSITY verbose\n$query", timeout => _patience());

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($err =~ s/^LOCATION:.*//mgr, qr/ERROR: (?s:.*)$pattern/, $name);
}

# Waits for a step of the set-up: "condition [FROM ...]" must become true.
sub await
{
	my ($condition) = @_;
	my $deadline = time + _patience();

	until (sql("SELECT $condition") eq 't')
	{
		die "never true: $condition\n" if time > $deadline;
		usleep(10_000);
	}
	return;
}

#
# Stores and events
#

# Options: tenancy, tenants (which implies a partitioned store), append_mode, gap_grace.
sub new_store
{
	my (%option) = @_;
	my $tenancy = $option{tenancy} // ($option{tenants} ? 'partitioned' : 'single');
	my $mode = $option{append_mode} // 'auto';
	my $grace = $option{gap_grace} // '100ms';

	sql(qq{
		SELECT create_store('es', tenancy => '$tenancy', stream_identity => 'text');
		SELECT attach_store('es', append_mode => '$mode', gap_grace => '$grace');}
		  . join(q{}, map { "SELECT create_tenant('$_');" } @{ $option{tenants} // [] }));
	return;
}

# The statement that appends $count events, each with an Amount of 1.
sub append_sql
{
	my ($count, $tenant, $stream) = @_;

	$tenant = _literal($tenant);
	$stream //= 's';
	return qq{SELECT count(append('$stream', 'noted', '{"Amount": 1}', tenant => $tenant))
		FROM generate_series(1, $count);};
}

sub append_events
{
	my (@what) = @_;

	return sql(append_sql(@what));
}

sub _literal
{
	my ($value) = @_;

	return defined $value ? "'$value'" : 'NULL';
}

#
# Handlers
#

# Creates a keyless table and a handler of that name, which adds a row for each
# delivery and then runs whatever set_trap() has laid on the event.
sub recorder
{
	my ($name) = @_;

	sql(qq{
		CREATE TABLE $name (n bigserial, tenant_id text, seq_id bigint, shard text, replay boolean);
		CREATE FUNCTION $name(e event) RETURNS void LANGUAGE plpgsql AS \$\$
		DECLARE
			statement text;
		BEGIN
			INSERT INTO $name (tenant_id, seq_id, shard, replay)
			VALUES (e.tenant_id, e.seq_id, current_shard(), is_replay());
			FOR statement IN
				SELECT action FROM trap
				WHERE handler = '$name' AND seq_id = e.seq_id AND coalesce(tenant_id = e.tenant_id, true)
			LOOP
				EXECUTE statement;
			END LOOP;
		END \$\$});
	return;
}

# Registers subscription "Name" on a new recorder "name".
sub subscribe
{
	my ($name, @options) = @_;

	recorder(lc $name);
	sql('SELECT create_subscription(' . join(', ', "'$name'", lc "'$name'", @options) . ')');
	return;
}

# Makes a recorder run a statement on an event; by default one that blames the event.
sub set_trap
{
	my ($handler, $seq_id, $action, $tenant) = @_;

	$action //= 'SELECT 1 / 0';
	$tenant = _literal($tenant);
	sql("INSERT INTO trap VALUES ('$handler', $tenant, $seq_id, \$trap\$$action\$trap\$)");
	return;
}

sub clear_traps
{
	return sql('DELETE FROM trap');
}

# Makes a recorder stand still on an event until the returned transaction ends.
sub close_gate
{
	my ($handler, $seq_id, $tenant) = @_;
	my $keeper = begin_transaction('SELECT pg_advisory_xact_lock(1)');

	set_trap($handler, $seq_id, 'SELECT pg_advisory_xact_lock_shared(1)', $tenant);
	return $keeper;
}

sub await_gate
{
	return await(q{EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted)});
}

#
# Queries for is_sql() and becomes()
#

# The numbers that a recorder was given, in the order of delivery.
sub delivered
{
	my ($table, $tenant) = @_;

	return "SELECT string_agg(seq_id::text, ' ' ORDER BY n) FROM $table"
	  . (defined $tenant ? " WHERE tenant_id = '$tenant'" : q{});
}

sub shard
{
	my ($identity, $columns) = @_;

	return "SELECT $columns FROM shards WHERE shard = '$identity'";
}

# The progression rows of a name, as "identity=position ...".
sub progression
{
	my ($name) = @_;

	return qq{SELECT string_agg(name || '=' || last_seq_id, ' ' ORDER BY name COLLATE "C")
		FROM es.mt_event_progression WHERE split_part(name, ':', 1) = '$name'};
}

# A projection's dead letters, as "[tenant:]number ...".
sub letters
{
	my ($name) = @_;

	return qq{SELECT string_agg(concat_ws(':', nullif(tenant, '*DEFAULT*'), seq_id), ' ' ORDER BY tenant, seq_id)
		FROM dead_letters WHERE projection = '$name'};
}

# Waits until all that is committed is applied, by one projection or shard or by all.
sub settle
{
	my ($name) = @_;

	return sql(sprintf q{SELECT wait_for_non_stale(%s, timeout => '%ds')}, _literal($name), _patience() / 2);
}

# Passes if, once the shards have settled, a recorder holds each event exactly once.
sub exact
{
	my ($table, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	settle();
	return is_exact($client, $table, 'es', $name);
}

#
# Other sessions
#

# Returns a session, with its {pid}, that has run the statements and stays in the transaction.
sub begin_transaction
{
	my ($statements, $db) = @_;
	my $session = $node->background_psql($db // 'postgres');

	push @sessions, $session;
	$session->set_query_timer_restart;
	$session->{pid} = $session->query_safe('SELECT pg_backend_pid()');
	$session->query_safe("BEGIN; $statements");
	return $session;
}

sub end_transaction
{
	my ($session, $statements) = @_;

	$session->query_safe($statements // 'COMMIT');
	$session->quit;
	$session->{ended} = 1;
	return;
}

# Starts a statement; the returned function waits for it and gives its output and errors.
sub launch
{
	my ($statement) = @_;
	my $output = q{};
	my $run = IPC::Run::start(
		[ 'psql', '-XAtq', '-d', $node->connstr('postgres') . ' application_name=launched', '-c', $statement ],
		'<', \undef, '>&', \$output, IPC::Run::timeout(_patience()));

	push @launched, $run;
	return sub { $run->finish; chomp $output; return $output };
}

# Waits until so many launched statements are waiting, for a lock or otherwise.
sub await_waiting
{
	my ($count) = @_;

	$count //= 1;
	return await(
		qq{count(*) = $count FROM pg_stat_activity
		WHERE application_name = 'launched' AND state = 'active' AND wait_event_type IN ('Lock', 'Extension')});
}

#
# The server
#

# From here on, only a wake-up brings a delivery.
sub stop_polling
{
	configure('projection_daemon.poll_interval', '10min');
	configure('projection_daemon.heartbeat_interval', '0');
	await(q{bool_and(state = 'idle' AND state_change < now() - interval '1.5 s') FROM pg_stat_activity
		WHERE backend_type = 'projection_daemon worker'});
	return;
}

# Terminates the workers and waits until they have gone.
sub restart_workers
{
	return sql(q{SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity
		WHERE backend_type = 'projection_daemon worker'});
}

sub log_offset
{
	return -s $node->logfile;
}

sub log_since
{
	my ($offset) = @_;

	return PostgreSQL::Test::Utils::slurp_file($node->logfile, $offset);
}

1;
