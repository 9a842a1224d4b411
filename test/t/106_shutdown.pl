# Each kind of shutdown, and enabled = off, stop the workers; delivery stays exact.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use ServerLog qw(log_lines);
use Test::More;
use Workload qw(create_audited_store append_events hold_handlers set_setting);

my $node = start_node('main');
create_audited_store($node, batch_size => 2);

my $workers = q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker'};
my $next_but_two = '(SELECT last_value + 3 FROM mt_events_sequence)';

for my $mode (qw(smart fast immediate))
{
	my $sleepers = hold_handlers($node, $next_but_two);
	append_events($node, 6);
	eventually($node, $sleepers, '1', 'a batch is under way');
	ok($node->stop($mode, fail_ok => 1), "a $mode shutdown does not wait for it");
	$node->start;
	$node->safe_psql('postgres', 'DELETE FROM hold');
	is_exact($node, 'audit', 'public', "delivery is exact after a $mode shutdown");
}
is($node->safe_psql('postgres', 'SELECT count(*) FROM projection_daemon.dead_letters'), '0', 'no shutdown is blamed on an event');
is(scalar(log_lines($node, qr/not properly shut down/)), 1, 'only the immediate one needs recovery');
ok($node->stop('smart', fail_ok => 1), 'a smart shutdown does not wait for idle workers');
$node->start;

set_setting($node, enabled => 'off');
eventually($node, $workers, '0', 'enabled = off sends the workers away');

# No worker is there to wait out gap_grace at this hole, so that is not the reason.
$node->safe_psql('postgres', q{SELECT nextval('mt_events_sequence')});
append_events($node, 3);
for my $when ('after a reload', 'after a restart')
{
	is($node->safe_psql('postgres', q{SELECT projection_daemon.wait_for_non_stale(timeout => '300ms', raise => false)}),
		'f', "nothing is delivered $when");
	like($node->safe_psql('postgres', 'SELECT waiting_for FROM projection_daemon.shards'), qr/enabled|disabled/, 'shards says why');
	like($node->safe_psql('postgres', q{SELECT remedy FROM projection_daemon.health() WHERE code = 'disabled'}),
		qr/projection_daemon\.enabled/, 'health() gives the remedy');
	$node->restart;
}
set_setting($node, enabled => 'on');
is_exact($node, 'audit', 'public', 'enabled = on brings them back without an append');

done_testing();
