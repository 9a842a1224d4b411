# A start position seeds each tenant's row from its own events, once.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();

# Tenant a has 3 events and b has 5; the first at or after noon are a2 and b4.
sub two_tenants
{
	new_store(tenants => [qw(a b)]);
	sql(append_sql(3, 'a') . append_sql(5, 'b') . q{
		UPDATE es.mt_events SET timestamp = '2020-01-01 12:00Z'::timestamptz
			+ (seq_id - CASE tenant_id WHEN 'a' THEN 2 ELSE 4 END) * interval '1h'});
	return;
}

my $noon = q{start_time => '2020-01-01 12:00Z'};
my $by_tenant = q{SELECT string_agg(tenant_id || seq_id, ' ' ORDER BY tenant_id, n) FROM audit};

for my $case (
	[ q{start_from => 'present'}, 3, 5, 'a4 b6 c1 c2' ],
	[ q{start_from => 'inline_to_async'}, 3, 5, 'a4 b6 c1 c2' ],
	[ 'start_sequence => 2', 2, 2, 'a3 a4 b3 b4 b5 b6 c1 c2' ],
	[ $noon, 1, 3, 'a2 a3 a4 b4 b5 b6 c1 c2' ])
{
	my ($start, $floor_a, $floor_b, $expected) = @{$case};

	scenario "$start on a partitioned store" => sub {
		two_tenants();
		recorder('audit');
		my $offset = log_offset();
		my $create = "SELECT FROM create_subscription('Audit', 'audit', $start);";
		is_sql("BEGIN; $create" . progression('Audit') . '; COMMIT',
			"Audit:All:a=$floor_a Audit:All:b=$floor_b", 'the registering transaction seeds both rows');
		settle();
		is_sql('SELECT agent_status, last_seq_id FROM shards ORDER BY tenant', "Running|3\nRunning|5", 'both agents run');
		unlike(log_since($offset), qr/ERROR|WARNING|FATAL/, 'no error is logged');

		# Whatever seeded again would now jump over these events.
		sql(q{SELECT pause('Audit'); SELECT create_tenant('c');} . append_sql(1, 'a') . append_sql(1, 'b') . append_sql(2, 'c'));
		$node->restart;
		sql($create . q{SELECT resume('Audit')});
		settle();
		is_sql($by_tenant, $expected, 'neither a restart nor the same call seeds again, and a new tenant starts at 0');
	};
}

scenario 'every start on a conjoined store' => sub {
	new_store(tenancy => 'conjoined');
	sql(append_sql(4, 'a') . q{UPDATE es.mt_events SET timestamp = '2020-01-01 09:00Z'::timestamptz + seq_id * interval '1h'});
	subscribe('Present', q{start_from => 'present'});
	subscribe('Inline', q{start_from => 'inline_to_async'});
	subscribe('Numbered', 'start_sequence => 1');
	subscribe('Timed', $noon);
	append_events(1, 'a');
	settle();
	is_sql(delivered('present'), '5', 'present');
	is_sql(delivered('inline'), '5', 'inline_to_async');
	is_sql(delivered('numbered'), '2 3 4 5', 'a sequence is exclusive');
	is_sql(delivered('timed'), '3 4 5', 'a time is inclusive');
};

for my $start (qw(present inline_to_async))
{
	scenario "$start waits for the appends in flight" => sub {
		two_tenants();
		recorder('audit');
		my $commits = begin_transaction(append_sql(1, 'a', 'slow'));
		my $aborts = begin_transaction(append_sql(1, 'b', 'slow'));
		my $create = launch("SELECT create_subscription('Audit', 'audit', start_from => '$start')");
		await_waiting();
		end_transaction($commits);
		is_sql('SELECT count(*) FROM projections', '0', 'for the last of them');
		end_transaction($aborts, 'ROLLBACK');
		is($create->(), q{}, 'and then registers');

		sql(append_sql(1, 'a') . append_sql(1, 'b'));
		settle();
		is_sql($by_tenant, 'a5 b7', 'an append in flight counts as earlier');
	};
}

scenario 'the wait for appends in flight blocks no append and can be cancelled' => sub {
	two_tenants();
	recorder('audit');
	begin_transaction(append_sql(1, 'a', 'slow'));
	my $create = launch(q{SELECT create_subscription('Audit', 'audit', start_from => 'present')});
	await_waiting();
	is(append_events(1, 'a'), '1', 'an append goes through');
	sql(q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'launched'});
	like($create->(), qr/canceling statement/, 'a cancel ends the wait');
	is_sql(progression('Audit'), q{}, 'and leaves no row');
};

scenario "a start sequence above a tenant's height does not stall in silence" => sub {
	two_tenants();
	subscribe('Audit', 'start_sequence => 4');
	becomes($by_tenant, 'b5', 'the higher tenant runs');
	becomes(q{SELECT tenant FROM health() WHERE code = 'position_above_mark'}, 'a', 'the lower one is reported');
	append_events(2, 'a');
	becomes($by_tenant, 'a5 b5', 'and runs once its numbers pass the floor');
};

scenario 'an existing row is adopted, and a start only moves it forward' => sub {
	two_tenants();
	sql(q{INSERT INTO es.mt_event_progression (name, last_seq_id) VALUES ('Audit:All:a', 1), ('Audit:All:b', 4)});
	subscribe('Audit', 'start_sequence => 2');
	settle();
	is_sql($by_tenant, 'a3 b5', 'each tenant starts at the higher of the two');
};

done_testing();
