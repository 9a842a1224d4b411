# Each kind of shutdown, and enabled = off, stop the workers; delivery stays exact.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server('projection_daemon.poll_interval = 1s');
new_store();
subscribe('Audit', 'batch_size => 2');

# A smart shutdown would wait for the test's own session.
sub stops
{
	my ($mode, $name) = @_;

	use_server($node);
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return ok($node->stop($mode, fail_ok => 1), $name);
}

for my $mode (qw(smart fast immediate))
{
	stall('audit', '(SELECT last_value + 3 FROM es.mt_events_sequence)');
	append_events(6);
	await_stall();
	stops($mode, "a $mode shutdown does not wait for a batch");

	$node->start;
	clear_traps();
	is_exact($node, 'audit', 'es', "delivery is exact after a $mode shutdown");
}
is_sql('SELECT count(*) FROM dead_letters', '0', 'no shutdown is blamed on an event');
is(scalar(log_lines($node, qr/not properly shut down/)), 1, 'only the immediate one needs recovery');

stops('smart', 'a smart shutdown does not wait for idle workers');
$node->start;

stop_workers();

# No worker is there to wait out gap_grace at this hole, so that is not the reason.
sql(q{SELECT nextval('es.mt_events_sequence');} . append_sql(3));
for my $when ('after a reload', 'after a restart')
{
	is_sql(q{SELECT wait_for_non_stale(timeout => '300ms', raise => false)}, 'f', "with enabled = off, nothing is delivered $when");
	like(sql('SELECT waiting_for FROM shards'), qr/enabled|disabled/, 'shards says why');
	like(sql(q{SELECT remedy FROM health() WHERE code = 'disabled'}), qr/projection_daemon\.enabled/, 'health() gives the remedy');
	$node->restart;
}

configure('projection_daemon.enabled', 'on');
is_exact($node, 'audit', 'es', 'enabled = on brings them back without an append');

done_testing();
