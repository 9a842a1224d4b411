# The node number, the status and the failure columns in Marten's progression rows.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

sub row
{
	my ($name, $columns) = @_;

	return "SELECT $columns FROM es.mt_event_progression WHERE name = '$name'";
}

my $nodes = q{SELECT string_agg(name || '=' || coalesce(running_on_node::text, 'none'), ' ' ORDER BY name COLLATE "C")
	FROM es.mt_event_progression};
my $failure = 'failure_category, failure_event_sequence, failure_event_type, failure_event_tenant_id';

scenario 'a row follows its agent through start, failure, recovery and a new number' => sub {
	configure('projection_daemon.node_number', 7);
	new_store();
	subscribe('Audit', q{on_error => 'pause'});
	becomes(row('Audit:All', 'last_seq_id, agent_status, running_on_node, heartbeat IS NOT NULL'),
		'0|Running|7|t', 'the row exists before the first event');

	set_trap('audit', 2);
	append_events(3);
	becomes(row('Audit:All', "last_seq_id, agent_status, running_on_node, pause_reason ~ 'division by zero', $failure"),
		'1|Paused|7|t|ApplyEvent|2|noted|*DEFAULT*', 'a failure fills the failure columns');
	clear_traps();
	becomes(row('Audit:All', "last_seq_id, agent_status, running_on_node, pause_reason, $failure"),
		'3|Running|7|||||', 'recovery clears them');
	becomes($nodes, 'Audit:All=7 HighWaterMark=7', 'the mark row is stamped too');

	configure('projection_daemon.node_number', 8);
	becomes($nodes, 'Audit:All=8 HighWaterMark=8', 'a reload reaches idle rows');
	becomes('SELECT running_on_node FROM shards UNION ALL SELECT running_on_node FROM high_water', "8\n8", 'and the views');

	sql(q{SELECT pause('Audit')});
	becomes(row('Audit:All', 'agent_status, running_on_node'), 'Stopped|8', 'a stopped agent keeps its node');
	sql(q{SELECT resume('Audit')});
	configure('projection_daemon.node_number', 0);
	becomes($nodes, 'Audit:All=none HighWaterMark=none', '0 is stored as NULL');
};

scenario "each tenant's rows are stamped, also without heartbeats" => sub {
	configure('projection_daemon.heartbeat_interval', 0);
	configure('projection_daemon.node_number', 7);
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	append_events(1, 'a');
	my $of_tenants = "$nodes WHERE name <> 'HighWaterMark'";
	becomes($of_tenants, 'Audit:All:a=7 Audit:All:b=7 HighWaterMark:a=7', 'at the start');
	configure('projection_daemon.node_number', 8);
	becomes($of_tenants, 'Audit:All:a=8 Audit:All:b=8 HighWaterMark:a=8', 'after a reload');
};

scenario 'a heartbeat skips a locked row' => sub {
	configure('projection_daemon.heartbeat_interval', '100ms');
	new_store();
	subscribe($_) for qw(Audit Other);
	await(q{count(heartbeat) = 2 FROM es.mt_event_progression WHERE name IN ('Audit:All', 'Other:All')});
	my $holder = begin_transaction(row('Audit:All', '1') . ' FOR UPDATE');
	my $locked_at = sql('SELECT clock_timestamp()');
	becomes(row('Other:All', "heartbeat > '$locked_at'::timestamptz + '400ms'"), 't', 'other rows keep beating');
	is_sql("SELECT count(*) FROM pg_stat_activity WHERE $holder->{pid} = ANY (pg_blocking_pids(pid))", '0', 'nobody waits');
	end_transaction($holder);
	becomes(row('Audit:All', "heartbeat > '$locked_at'"), 't', 'the row beats again once it is free');
};

scenario 'a store without the columns for it shows node and heartbeat all the same' => sub {
	configure('projection_daemon.heartbeat_interval', '100ms');
	new_store();
	sql('ALTER TABLE es.mt_event_progression DROP heartbeat, DROP running_on_node');
	subscribe('Audit');
	await('heartbeat IS NOT NULL FROM shards');

	configure('projection_daemon.node_number', '12');
	becomes('SELECT running_on_node FROM shards', '12', 'the node');
	my $now = sql('SELECT now()');
	becomes("SELECT heartbeat > timestamptz '$now' + '1 s' FROM shards", 't', 'and a heartbeat that goes on');
};

done_testing();
