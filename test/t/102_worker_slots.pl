# With too few background worker slots, databases take turns and the shortage shows.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use ServerLog qw(log_lines);
use Test::More;
use Workload qw(create_audited_store append_events hold_handlers);

# The two launchers, ours and that of logical replication, leave one slot.
my $node = start_node('main', "max_worker_processes = 3\nprojection_daemon.poll_interval = 20ms");
my @databases = map { "db$_" } 1 .. 5;

for my $db (@databases)
{
	$node->safe_psql('postgres', "CREATE DATABASE $db");
	create_audited_store($node, db => $db);
}
for my $turn (1, 2)
{
	append_events($node, 5, db => $_) for @databases;
	is_exact($node, 'audit', 'public', "$_ gets turn $turn", $_) for @databases;
}

my $sleepers = hold_handlers($node, 11, 'db1');
append_events($node, 1, db => 'db1');
eventually($node, $sleepers, '1', 'a batch occupies the only slot');
append_events($node, 1, db => 'db2');
eventually($node, q{SELECT waiting_for ~ 'worker slot' FROM projection_daemon.shards}, 't', 'shards shows the shortage', 'db2');
like($node->safe_psql('db2', q{SELECT remedy FROM projection_daemon.health() WHERE code = 'no_worker_slot'}),
	qr/max_worker_processes/, 'health() names the setting');

$node->safe_psql('db1', 'DELETE FROM hold');
is_exact($node, 'audit', 'public', 'the waiting database is served once the slot is free', 'db2');
eventually($node, q{SELECT waiting_for FROM projection_daemon.shards}, q{}, 'and waits for nothing', 'db2');
is(scalar(log_lines($node, qr/(?:LOG|WARNING): .*worker slot/)), 1, 'the log has one line about it');

done_testing();
