# Two hundred databases share four workers, and one without the extension is left alone.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use List::Util qw(max);
use Test::More;
use Workload qw(create_audited_store append_events start_writer set_setting);

my $node = start_node('main', "autovacuum = off\nprojection_daemon.poll_interval = 20ms\nprojection_daemon.heartbeat_interval = 100ms");
my @databases = map { "db$_" } 1 .. 200;

$node->safe_psql('postgres', 'CREATE DATABASE bystander; CREATE DATABASE model');
create_audited_store($node, db => 'model');
$node->restart;

# The bystander is looked at once after the start.
my $activity = q{SELECT xact_commit + xact_rollback, blks_hit + blks_read FROM pg_stat_database WHERE datname = 'bystander'};
$node->poll_query_until('postgres', q{SELECT xact_commit > 0 FROM pg_stat_database WHERE datname = 'bystander'});
eventually($node, q{SELECT count(*) FROM pg_stat_activity WHERE datname = 'bystander'}, '0', 'no worker stays without the extension');
my $before = $node->safe_psql('postgres', $activity);
for (1 .. 10)
{
	my $heartbeat = $node->safe_psql('model', 'SELECT now()');
	$node->poll_query_until('model', "SELECT heartbeat > '$heartbeat' FROM projection_daemon.shards") or die 'no heartbeat';
}
is($node->safe_psql('postgres', $activity), $before, 'none visits it during ten heartbeats of another');

# From here on only a wake-up brings a worker.
set_setting($node, poll_interval => '1h');
set_setting($node, heartbeat_interval => '0');
$node->safe_psql('postgres', join q{}, map { "CREATE DATABASE $_ TEMPLATE model STRATEGY file_copy;" } @databases);

sub in_each_database
{
	my ($query) = @_;
	return split /\n/, $node->safe_psql('postgres', join q{}, map { "\\connect $_\n$query;\n" } @databases);
}

my @writers = map { start_writer($node, $_) } @databases[ 0 .. 3 ];
my @running = in_each_database(
	q{SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker')
	  FROM projection_daemon.append('s', 'noted', '{}')});
is(max(@running), 4, 'four workers serve them, and no more');

my @served = in_each_database(
	q{SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
	  SELECT count(*) FROM audit JOIN mt_events USING (seq_id) WHERE stream_id = 's'});
is_deeply(\@served, [ ('t', 1) x @databases ], 'each gets its event once, though four of them never fall idle');
$_->kill_kill for @writers;
is_exact($node, 'audit', 'public', 'a busy one is exact', 'db1');

append_events($node, 1, db => 'db100');
is_exact($node, 'audit', 'public', 'an append alone brings a worker to its database', 'db100');

done_testing();
