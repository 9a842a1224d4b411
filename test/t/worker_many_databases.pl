# Forty databases share four workers, and one without the extension is left alone.

use strict;
use warnings;

use DaemonTest;
use List::Util qw(max);
use Test::More;

my $node = start_server("autovacuum = off\nprojection_daemon.poll_interval = 20ms\nprojection_daemon.heartbeat_interval = 100ms");
my @databases = map { "db$_" } 1 .. 40;

sql('CREATE DATABASE bystander');
new_database('model');
in_database model => sub { new_store(); subscribe('Audit') };
$node->restart;

# The bystander is looked at once after the start.
my $activity = q{SELECT xact_commit + xact_rollback, blks_hit + blks_read FROM pg_stat_database WHERE datname = 'bystander'};
await(q{xact_commit > 0 FROM pg_stat_database WHERE datname = 'bystander'});
becomes(q{SELECT count(*) FROM pg_stat_activity WHERE datname = 'bystander'}, '0', 'no worker stays without the extension');
my $before = sql($activity);

in_database model => sub { await("heartbeat > '" . sql('SELECT now()') . q{' FROM shards}) for 1 .. 10 };
is_sql($activity, $before, 'none visits it during ten heartbeats of another');

# From here on only a wake-up brings a worker.
configure('projection_daemon.poll_interval', '1h');
configure('projection_daemon.heartbeat_interval', '0');
sql("CREATE DATABASE $_ TEMPLATE model STRATEGY file_copy") for @databases;

sub in_each_database
{
	my ($query) = @_;

	return split /\n/, $node->safe_psql('postgres', join q{}, map { "\\connect $_\n$query;\n" } @databases);
}

my @writers = map { in_database($_, \&start_writer) } @databases[ 0 .. 3 ];
my @running = in_each_database(
	q{SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker')
	  FROM append('s', 'noted', '{}')});
is(max(@running), 4, 'four workers serve them, and no more');

my @served = in_each_database(
	q{SELECT wait_for_non_stale(timeout => '30s');
	  SELECT count(*) FROM audit JOIN es.mt_events USING (seq_id) WHERE stream_id = 's'});
is_deeply(\@served, [ ('t', 1) x @databases ], 'each gets its event once, though four of them never fall idle');

$_->kill_kill for @writers;
is_exact($node, 'audit', 'es', 'a busy one is exact', 'db1');

in_database db20 => sub { append_events(1) };
is_exact($node, 'audit', 'es', 'an append alone brings a worker to its database', 'db20');

done_testing();
