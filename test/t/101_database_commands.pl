# Commands that need a database free of sessions, or the extension gone, work
# while the workers are idle, busy or backing off.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use Test::More;
use Workload qw(create_audited_store append_events start_writer hold_handlers);

my $node = start_node('main', 'projection_daemon.poll_interval = 20ms');

# The server gives up on sessions after five seconds, and waits for a barrier for ever.
sub succeeds
{
	my ($command, $name, $db) = @_;
	my (undef, undef, $error) = $node->psql($db // 'postgres', "SET statement_timeout = '20s'; $command");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is($error, q{}, $name);
}

sub worker_pids
{
	my ($db) = @_;
	return "SELECT pid FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND datname = '$db'";
}

# Leaves a worker of the database inside a batch.
sub make_busy
{
	my ($db) = @_;
	my $sleepers = hold_handlers($node, '(SELECT coalesce(max(seq_id), 0) + 2 FROM mt_events)', $db);

	append_events($node, 3, db => $db);
	$node->poll_query_until('postgres', "$sleepers AND datname = '$db'", '1') or die "no batch began in $db";
}

sub is_served
{
	my ($db, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$node->safe_psql($db, 'DELETE FROM hold');
	append_events($node, 1, db => $db);
	return is_exact($node, 'audit', 'public', $name, $db);
}

$node->safe_psql('postgres', 'CREATE DATABASE app; CREATE ROLE stranger');
create_audited_store($node, db => 'app');
append_events($node, 1, db => 'app');
is_exact($node, 'audit', 'public', 'a new database is served', 'app');

my $unrelated = 'CREATE DATABASE unrelated; DROP DATABASE unrelated';
succeeds($unrelated, 'an unrelated database is dropped while workers are idle');
make_busy('app');
succeeds($unrelated, 'and while one is busy');

my $busy_pid = q{SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'};
my $pid = $node->safe_psql('postgres', $busy_pid);
for my $command ('DROP DATABASE app', 'ALTER DATABASE app RENAME TO mine', 'CREATE DATABASE mine TEMPLATE app')
{
	like(($node->psql('postgres', "SET ROLE stranger; $command"))[2], qr/must be owner|permission denied/,
		"$command needs its rights");
}
eventually($node, $busy_pid, $pid, 'a command without its rights disturbs no worker');

$node->safe_psql('app', 'DELETE FROM hold; ALTER TABLE audit RENAME TO away');
append_events($node, 1, db => 'app');
eventually($node, 'SELECT agent_status FROM projection_daemon.shards', 'Paused', 'a shard backs off', 'app');
succeeds($unrelated, 'an unrelated database is dropped meanwhile');
$node->safe_psql('app', 'ALTER TABLE away RENAME TO audit');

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

$node->safe_psql('postgres', 'CREATE DATABASE forced TEMPLATE app');
my $writer = start_writer($node, 'forced');
eventually($node, q{SELECT count(*) > 20 FROM audit}, 't', 'a writer keeps the workers awake', 'forced');
succeeds('DROP DATABASE forced WITH (FORCE)', 'a database under load is dropped by force');
$writer->kill_kill;

$writer = start_writer($node, 'app');
eventually($node, q{SELECT count(*) > 20 FROM audit}, 't', 'a writer is connected', 'app');
like(($node->psql('postgres', 'DROP DATABASE app'))[2], qr/There is 1 other session/,
	'a drop fails on the writer alone: its appends bring no worker back');
$writer->kill_kill;
is_exact($node, 'audit', 'public', 'workers return after the failed drop', 'app');

make_busy('app');
succeeds('SET client_min_messages = error; BEGIN; DROP EXTENSION projection_daemon CASCADE; ROLLBACK',
	'the extension is dropped beside a batch, and the drop rolled back', 'app');
is_served('app', 'workers go on after the rollback');

$writer = start_writer($node, 'app');
eventually($node, 'SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ $$^SELECT projection_daemon.append\(.writer$$',
	't', 'a writer appends');
succeeds('SET client_min_messages = error; DROP EXTENSION projection_daemon CASCADE', 'the extension is dropped under load', 'app');
$writer->kill_kill;
eventually($node, worker_pids('app'), q{}, 'its workers leave');
is($node->safe_psql('app', q{SELECT count(*) = (SELECT last_seq_id FROM mt_event_progression WHERE name = 'Audit:All') FROM audit}),
	't', 'the read model and its position stay, and agree');

$node->safe_psql(
	'app', q{
	CREATE EXTENSION projection_daemon;
	SELECT projection_daemon.attach_store('public', gap_grace => '100ms');
	CREATE FUNCTION audit(e projection_daemon.event) RETURNS void LANGUAGE sql AS
		'INSERT INTO audit (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id)';
	SELECT projection_daemon.create_subscription('Audit', 'audit', start_from => 'existing')});
is_served('app', 'a new installation takes over at that position');

done_testing();
