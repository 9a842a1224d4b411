package DaemonTest;

# The fixture library of the TAP tests.
#
# start_server() makes a server the current one, and most functions here work on
# its database "postgres".  A test makes a store in schema "es", and registers
# handlers that record every delivery and can be told to misbehave on an event.
# The functions in the last section take their server as an argument instead.

use strict;
use warnings;

use Exporter 'import';
use IPC::Run;
use LastingSession;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;
use Time::HiRes qw(time usleep);

our @EXPORT = qw(
  server_conf start_server use_server install new_database in_database scenario configure
  sql error_of is_sql becomes refuses await
  new_store append_events append_sql load_events start_writer
  recorder subscribe set_trap clear_traps close_gate await_gate stall await_stall
  delivered shard progression letters settle exact
  begin_transaction end_transaction launch await_waiting
  stop_polling stop_workers restart_workers log_offset log_since
  start_node create_audit eventually is_exact log_lines log_faults);

# The {node} and the {db} that the functions work on, and the {client} that runs their queries.
my %current;
my (@nodes, @sessions, @launched);

# PostgreSQL::Test::Cluster stops its servers in a way that loses their coverage counters.
END
{
	local $? = $?;
	$_->stop('fast', fail_ok => 1) for ($ENV{BUILD} // q{}) eq 'coverage' ? @nodes : ();
}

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

#
# Servers, databases and scenarios
#

# The settings that the functions here rely on, followed by the caller's.
sub server_conf
{
	my ($conf) = @_;

	return q{
		shared_preload_libraries = 'projection_daemon'
		search_path = 'public, projection_daemon'
		client_min_messages = warning
		max_prepared_transactions = 2
		projection_daemon.poll_interval = 100ms
		} . ($conf // q{}) . "\n";
}

# Starts a server and makes it the current one.  Options: name, and those of the node's init().
sub start_server
{
	my ($conf, %init) = @_;
	my $name = delete $init{name} // 'main';

	use_server(start_node($name, server_conf($conf), %init));
	sql($FIXTURE);
	return $current{node};
}

# Makes a running server the current one.  This also ends the session in which the queries have run.
sub use_server
{
	my ($node) = @_;

	$current{client}->quit if $current{client};
	%current = (node => $node, db => 'postgres', client => LastingSession->new($node, _patience()));
	return;
}

# Installs the extension and the fixture into the current database.
sub install
{
	return sql("CREATE EXTENSION projection_daemon; $FIXTURE");
}

sub new_database
{
	my ($db) = @_;

	sql("CREATE DATABASE $db");
	return in_database($db, \&install);
}

# Runs code with another database of the current server as the current one.  No session stays there.
sub in_database
{
	my ($db, $body) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 2;
	local @current{qw(db client)} = ($db, $current{node});
	return $body->();
}

# Runs a subtest on an empty database.  If it dies, the later ones still run.
sub scenario
{
	my ($name, $body) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return subtest $name => sub {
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
				FOR p IN SELECT DISTINCT coalesce(composite, name) AS name, version, store FROM projections LOOP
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
	sql($FIXTURE);
	$current{client}->quit;
	return;
}

# Changes a setting of the server, until the end of the scenario if there is one.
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
	my ($status, $out, $err) = $current{client}->psql($current{db}, $query);

	die "$err\nin: $query\n" if $status;
	return $out;
}

# The errors and warnings of statements that run in a session of their own.
sub error_of
{
	my ($query) = @_;

	return ($current{node}->psql($current{db}, $query, timeout => _patience()))[2];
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
	return eventually($current{client}, $query, $expected, $name, $current{db});
}

# Passes if the statement raises an error whose verbose text matches.
sub refuses
{
	my ($query, $pattern, $name) = @_;
	my $err = error_of("\\set VERBOSITY verbose\n$query");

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

# Inserts a backlog with one statement, as a new stream.  Options: tenant, type, and data, an SQL expression over i.
sub load_events
{
	my ($count, %option) = @_;
	my $tenant = $option{tenant} // '*DEFAULT*';
	my $sequence = 'es.mt_events_sequence' . ($option{tenant} ? "_$tenant" : q{});
	my $type = $option{type} // 'noted';
	my $data = $option{data} // q{'{}'};

	return sql(qq{
		WITH stream AS (
			INSERT INTO es.mt_streams (id, tenant_id, version) VALUES (gen_random_uuid(), '$tenant', $count) RETURNING id)
		INSERT INTO es.mt_events (seq_id, id, stream_id, version, type, data, "timestamp", tenant_id)
		SELECT nextval('$sequence'), lpad(to_hex(i), 32, '0')::uuid, stream.id, i, '$type', $data, now(), '$tenant'
		FROM stream, generate_series(1, $count) i});
}

# Appends about a hundred events a second to stream "writer", until kill_kill() is called on the result.
sub start_writer
{
	my $file = PostgreSQL::Test::Utils::tempdir() . '/writer.sql';

	append_to_file($file, "SELECT append('writer', 'noted', '{}');\n");
	return IPC::Run::start([ qw(pgbench --no-vacuum --rate=100 --time=120), "--file=$file", _connstr() ], '>&' => \my $ignored);
}

sub _connstr
{
	return $current{node}->connstr($current{db});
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

# Like a gate, but it needs no session, so it outlasts a restart and is copied with the database.  clear_traps() ends it.
sub stall
{
	my ($handler, $seq_id) = @_;

	return set_trap($handler, $seq_id, 'DO $$ BEGIN WHILE EXISTS (TABLE trap) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$');
}

sub await_stall
{
	return await(q{EXISTS (SELECT FROM pg_stat_activity
		WHERE backend_type = 'projection_daemon worker' AND datname = current_database() AND wait_event = 'PgSleep')});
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
	return is_exact($current{client}, $table, 'es', $name, $current{db});
}

#
# Other sessions
#

# Returns a session, with its {pid}, that has run the statements and stays in the transaction.
sub begin_transaction
{
	my ($statements, $db) = @_;
	my $session = $current{node}->background_psql($db // $current{db});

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
		[ 'psql', '-XAtq', '-d', _connstr() . ' application_name=launched', '-c', $statement ],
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
# The workers and the log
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

# Switches the workers off and waits until they have gone.
sub stop_workers
{
	configure('projection_daemon.enabled', 'off');
	return await(q{count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker'});
}

# Terminates the workers and waits until they have gone.
sub restart_workers
{
	return sql(q{SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity
		WHERE backend_type = 'projection_daemon worker'});
}

sub log_offset
{
	return -s $current{node}->logfile;
}

sub log_since
{
	my ($offset) = @_;

	return slurp_file($current{node}->logfile, $offset);
}

#
# For any server, whatever its settings and its store
#

# Starts a server that preloads the library, with the extension in "postgres".
sub start_node
{
	my ($name, $conf, %init) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	push @nodes, $node;
	$node->init(%init);
	$node->append_conf('postgresql.conf',
		"shared_preload_libraries = 'projection_daemon'\nlog_statement = none\n" . ($conf // q{}));
	$node->start;
	$node->safe_psql('postgres', 'CREATE EXTENSION projection_daemon');
	return $node;
}

# Creates table $name and a handler $name(event) that fills it.  The table has
# no key, so that an event delivered twice shows; "n" is the delivery order.
sub create_audit
{
	my ($node, $name, $db) = @_;

	$node->safe_psql(
		$db // 'postgres', qq{
		CREATE TABLE $name (n bigserial, tenant_id text, seq_id bigint);
		CREATE FUNCTION $name(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
		\$\$ BEGIN INSERT INTO $name (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id); END \$\$});
	return;
}

# Passes once the query returns $expected; fails with its last result otherwise.
sub eventually
{
	my ($node, $query, $expected, $name, $db) = @_;
	my $deadline = time + _patience();
	my $got;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	while (1)
	{
		my ($status, $out, $err) = $node->psql($db // 'postgres', $query);
		$got = $status ? $err : $out;
		last if $got eq $expected || time > $deadline;
		usleep(20_000);
	}
	return is($got, $expected, $name);
}

# Passes once the audit table holds each event of the store exactly once.
sub is_exact
{
	my ($node, $audit, $store, $name, $db) = @_;
	my $seen = "SELECT tenant_id, seq_id FROM $audit";
	my $events = "SELECT tenant_id, seq_id FROM $store.mt_events WHERE type <> 'tombstone'";

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually(
		$node, qq{
		SELECT format('%s missing, %s extra',
			(SELECT count(*) FROM ($events EXCEPT ALL $seen) m),
			(SELECT count(*) FROM ($seen EXCEPT ALL $events) x))},
		'0 missing, 0 extra', $name, $db);
}

# The lines that match, from $offset on.
sub log_lines
{
	my ($node, $pattern, $offset) = @_;

	return grep { /$pattern/ } split /\n/, slurp_file($node->logfile, $offset);
}

# The lines that tell of a crash, a sanitizer's report, a leaked resource or an
# internal error.  Only tests send signal 9.  Needs %e in log_line_prefix.
sub log_faults
{
	my ($node, $offset) = @_;
	my $crash = qr/terminated by signal (?!9\b)|PANIC:|TRAP:/;
	my $sanitizer = qr/Sanitizer|runtime error:/;
	my $leak = qr/WARNING: .*(?:leak|was not closed|still active|non-empty SPI stack|you don't own a lock)/;

	return log_lines($node, qr/$crash|$sanitizer|$leak|\] XX00\d .*(?:ERROR|FATAL):/, $offset);
}

1;
