# Commands that need a database free of sessions, or the extension gone, work
# while the workers are idle, busy or backing off.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server('projection_daemon.poll_interval = 20ms');

# The server gives up on sessions after five seconds, and waits for a barrier for ever.
sub succeeds
{
	my ($command, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(error_of("SET statement_timeout = '20s'; $command"), q{}, $name);
}

# Leaves a worker of the database inside a batch.
sub make_busy
{
	my ($db) = @_;

	return in_database $db => sub {
		stall('audit', '(SELECT coalesce(max(seq_id), 0) + 2 FROM es.mt_events)');
		append_events(3);
		await_stall();
	};
}

sub is_served
{
	my ($db, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return in_database $db => sub {
		clear_traps();
		append_events(1);
		exact('audit', $name);
	};
}

# Returns a writer whose events have begun to arrive.
sub put_under_load
{
	my ($db) = @_;

	return in_database $db => sub {
		my $before = sql('SELECT count(*) FROM audit');
		my $writer = start_writer();

		await("count(*) > $before + 10 FROM audit");
		return $writer;
	};
}

sql('CREATE ROLE stranger');
new_database('app');
in_database app => sub { new_store(); subscribe('Audit') };
is_served('app', 'a new database is served');

my $unrelated = 'CREATE DATABASE unrelated; DROP DATABASE unrelated';
succeeds($unrelated, 'an unrelated database is dropped while workers are idle');
make_busy('app');
succeeds($unrelated, 'and while one is busy');

my $busy_pid = q{SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'};
my $pid = in_database app => sub { sql('SELECT pid FROM shards') };
for my $command ('DROP DATABASE app', 'ALTER DATABASE app RENAME TO mine', 'CREATE DATABASE mine TEMPLATE app')
{
	refuses("SET ROLE stranger; $command", qr/must be owner|permission denied/, "$command needs its rights");
}
becomes($busy_pid, $pid, 'a command without its rights disturbs no worker');

in_database app => sub {
	sql('DELETE FROM trap; ALTER TABLE audit RENAME TO away;' . append_sql(1));
	becomes('SELECT agent_status FROM shards', 'Paused', 'a shard backs off');
};
succeeds($unrelated, 'an unrelated database is dropped meanwhile');
in_database app => sub { sql('ALTER TABLE away RENAME TO audit') };

make_busy('app');
succeeds('CREATE DATABASE copy TEMPLATE app', 'a busy database serves as a template');
is_served('app', 'workers return to the template');
is_served('copy', 'the copy runs by itself, from the same position');

make_busy('copy');
succeeds('ALTER DATABASE copy RENAME TO renamed', 'a busy database is renamed');
is_served('renamed', 'workers follow the new name');

make_busy('renamed');
succeeds(q{SET allow_in_place_tablespaces = on; CREATE TABLESPACE other LOCATION ''; ALTER DATABASE renamed SET TABLESPACE other},
	'a busy database moves to another tablespace');
is_served('renamed', 'workers return after the move');

make_busy('renamed');
succeeds('DROP DATABASE renamed', 'a busy database is dropped');

sql('CREATE DATABASE forced TEMPLATE app');
my $writer = put_under_load('forced');
succeeds('DROP DATABASE forced WITH (FORCE)', 'a database under load is dropped by force');
$writer->kill_kill;

$writer = put_under_load('app');
refuses('DROP DATABASE app', qr/There is 1 other session/, 'a drop fails on the writer alone: its appends bring no worker back');
$writer->kill_kill;

in_database app => sub {
	my $drop = 'SET client_min_messages = error; BEGIN; DROP EXTENSION projection_daemon CASCADE';

	exact('audit', 'workers return after the failed drop');
	make_busy('app');
	succeeds("$drop; ROLLBACK", 'the extension is dropped beside a batch, and the drop rolled back');
	is_served('app', 'workers go on after the rollback');

	$writer = put_under_load('app');
	succeeds("$drop; COMMIT", 'the extension is dropped under load');
	$writer->kill_kill;
	becomes(q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND datname = 'app'},
		q{}, 'its workers leave');
	is_sql(q{SELECT count(*) = (SELECT last_seq_id FROM es.mt_event_progression WHERE name = 'Audit:All') FROM audit},
		't', 'the read model and its position stay, and agree');

	sql(q{
		CREATE EXTENSION projection_daemon;
		SELECT attach_store('es', gap_grace => '100ms');
		CREATE FUNCTION audit(e event) RETURNS void LANGUAGE sql AS
			'INSERT INTO audit (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id)';
		SELECT create_subscription('Audit', 'audit', start_from => 'existing')});
	is_served('app', 'a new installation takes over at that position');
};

done_testing();
