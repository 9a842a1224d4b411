# rewind() with the workers running.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

# Two tenants with five events each, of which 2 and 4 are dead letters of two subscriptions.
sub tenants_with_letters
{
	new_store(tenants => [qw(a b)]);
	for my $name (qw(Audit Other))
	{
		subscribe($name, q{on_error => 'dead_letter'});
		set_trap(lc $name, $_) for 2, 4;
	}
	sql(append_sql(5, 'a') . append_sql(5, 'b'));
	settle();
	sql('DELETE FROM trap; DELETE FROM audit');
	return;
}

for my $case (
	[ 0, 'Audit:All:b|5|0|2', 'Audit:All:a=5', 'a:2 a:4', '1 2 3 4 5' ],
	[ 3, 'Audit:All:b|5|3|1', 'Audit:All:a=5 Audit:All:b=3', 'a:2 a:4 b:2', '4 5' ])
{
	my ($floor, $result, $rows, $letters, $again) = @{$case};

	scenario "one tenant is rewound to $floor" => sub {
		tenants_with_letters();
		my $session = begin_transaction(q{});
		is($session->query_safe("SELECT * FROM rewind('Audit', $floor, tenant => 'b')"), $result, 'one shard is reported');
		is($session->query_safe(progression('Audit')), $rows, 'one row is touched');
		end_transaction($session);
		settle();
		is_sql(delivered('audit', 'b'), $again, 'the agent goes on by itself');
		is_sql(delivered('audit', 'a'), q{}, 'the other tenant gets nothing again');
		is_sql(letters('Audit'), $letters, "only that tenant's letters above the floor go");
		is_sql(letters('Other'), 'a:2 a:4 b:2 b:4', "another projection's letters stay");
		is_sql('SELECT bool_or(replay) FROM audit', 'f', 'is_replay() is false');
	};
}

scenario 'a time replays from the first event at or after it' => sub {
	new_store();
	subscribe('Audit');
	append_events(3);
	settle();
	for my $case (
		[ '10, 11, 12', 9, '1 2 3' ],
		[ '10, 11, 12', 11, '2 3' ],
		[ '10, 11, 12', 13, q{} ],
		[ '12, 10, 11', 11, '1 2 3' ],
		[ '10, 12, 11', 12, '2 3' ],
		[ '12, 11, 10', 13, q{} ])
	{
		my ($hours, $hour, $expected) = @{$case};

		sql(qq{
			DELETE FROM audit;
			UPDATE es.mt_events SET timestamp = make_timestamptz(2020, 1, 1, (ARRAY[$hours])[seq_id], 0, 0);
			SELECT rewind('Audit', to_time => make_timestamptz(2020, 1, 1, $hour, 0, 0))});
		settle();
		is_sql(delivered('audit'), $expected, "events at hours $hours, rewound to $hour");
	}
};

scenario 'a rewind forward releases a shard that is paused on an event' => sub {
	new_store();
	subscribe('Audit', q{on_error => 'pause'});
	set_trap('audit', 2);
	append_events(4);
	becomes(shard('Audit:All', 'agent_status, last_seq_id'), 'Paused|1', 'the shard pauses');
	sql(q{SELECT rewind('Audit', 3)});
	becomes(shard('Audit:All', 'agent_status, last_seq_id, pause_reason'), 'Running|4|', 'and runs again');
	is_sql(delivered('audit'), '1 4', 'from the floor');
};

scenario "an open rewind holds its own tenant's agent only" => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	append_events(2, 'a');
	settle();
	my $rewind = begin_transaction(q{SELECT rewind('Audit:All:a', 1)});
	sql(append_sql(1, 'a') . append_sql(1, 'b'));
	becomes(delivered('audit', 'b'), '1', 'the other tenant is served');
	is_sql(delivered('audit', 'a'), '1 2', 'the rewound one waits');
	end_transaction($rewind);
	becomes(delivered('audit', 'a'), '1 2 2 3', 'for the commit');
};

done_testing();
