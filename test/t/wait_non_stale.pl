# wait_for_non_stale() returns once the events are applied, and refuses to wait in vain.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

# A wait that is not refused at once outlasts the test's patience.
my $wait = q{SELECT wait_for_non_stale('Audit', timeout => '1h')};

scenario 'a caller reads its own appends' => sub {
	new_store();
	subscribe('Audit');
	my $round = append_sql(1) . "$wait; SELECT count(*) FROM audit;";
	is_sql($round x 50, join("\n", map { "1\nt\n$_" } 1 .. 50), 'every time');
};

scenario 'a wait ends with the events that were committed before it' => sub {
	new_store();
	subscribe('Audit', 'batch_size => 1');
	my $gate = close_gate('audit', 2);
	set_trap('audit', 3, 'TABLE missing');
	append_events(2);
	await_gate();
	is_sql(q{SELECT wait_for_non_stale('Audit', sequence => 1)}, 't', 'or with a given number');
	my $waiter = launch($wait);
	await_waiting();
	append_events(1);
	end_transaction($gate);
	is($waiter->(), 't', 'a later event that fails does not hold it');
};

scenario 'a timeout names the shard and the reason' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit', q{on_error => 'pause'});
	set_trap('audit', 1, undef, 'a');
	append_events(1, 'a');
	await(q{agent_status = 'Paused' FROM shards WHERE tenant = 'a'});
	refuses(q{SELECT wait_for_non_stale(timeout => '100ms')}, qr/Audit:All:a(?s:.*)division by zero/, 'a failing handler');
	is_sql(q{SELECT wait_for_non_stale(timeout => '100ms', raise => false)}, 'f', 'or returns false');
	is_sql(q{SELECT wait_for_non_stale('Audit', 'b')}, 't', 'another tenant is not stale');

	begin_transaction(append_sql(1, 'b', 'slow'));
	append_events(1, 'b');
	await(q{blocked_by IS NOT NULL FROM high_water WHERE tenant = 'b'});
	refuses(q{SELECT wait_for_non_stale('Audit', 'b', timeout => '100ms')}, qr/Audit:All:b(?s:.*)still open/, 'a held mark');
};

scenario 'a wait that cannot work is refused at once' => sub {
	new_store();
	subscribe('Audit');
	refuses('BEGIN;' . append_sql(1) . $wait, qr/written/, 'the caller has appended');
	refuses("BEGIN; INSERT INTO trap DEFAULT VALUES; $wait", qr/written/, 'the caller has written');
	refuses("BEGIN ISOLATION LEVEL $_; $wait", qr/READ COMMITTED/, "the caller is at $_") for 'REPEATABLE READ', 'SERIALIZABLE';

	my $gate = close_gate('audit', 2);
	sql('CREATE TABLE busy ()');
	set_trap('audit', 2, 'LOCK busy');
	append_events(1);
	await_gate();
	my $blocker = launch("BEGIN; LOCK busy IN SHARE MODE; $wait");
	await_waiting();
	end_transaction($gate);
	like($blocker->(), qr/ERROR.*holds a lock/, 'the caller blocks a worker');

	settle();
	sql(q{SELECT pause('Audit');} . append_sql(1));
	refuses($wait, qr/stopped(?s:.*)resume/i, 'the named shard is stopped');
	is_sql('SELECT wait_for_non_stale()', 't', 'without a name a stopped shard is left out');
};

scenario 'a wait ends when its shard is stopped, or on a cancel' => sub {
	new_store();
	subscribe('Audit', q{on_error => 'pause'});
	set_trap('audit', 1);
	append_events(1);
	refuses("SET statement_timeout = '100ms'; $wait", qr/57014/, 'a statement timeout');
	my $waiter = launch($wait);
	await_waiting();
	sql(q{SELECT pause('Audit')});
	like($waiter->(), qr/ERROR.*stopped/s, 'a pause');
};

scenario 'a handler cannot wait for itself' => sub {
	new_store();
	subscribe('Audit');
	set_trap('audit', 1, $wait);
	append_events(1);
	becomes(shard('Audit:All', q{errors_total > 0 AND sqlstate IS DISTINCT FROM '57014'}), 't', 'it fails before its timeout');
};

done_testing();
