# What an operator sees of a shard that is slow, blocked or held.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

my $problems = q{SELECT string_agg(concat_ws(' ', severity, code, projection, tenant), ', ') FROM health()};

# Runs the one remedy that health() has for a code.
sub paste_remedy
{
	my ($code) = @_;

	return sql(sql("SELECT remedy FROM health() WHERE code = '$code'"));
}

scenario 'a held mark is reported with its holder, and the remedy frees it' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	my $slow = begin_transaction(append_sql(1, 'a', 'slow'));
	append_events(1, $_) for qw(a b);

	becomes($problems, 'warning mark_held a', 'for that tenant alone');
	is_sql('SELECT detail FROM health()', qq{the mark is held at 0 by "$slow->{pid}"}, 'with its pid');
	paste_remedy('mark_held');
	becomes(delivered('audit', 'a'), '2', 'the event behind it is delivered');
	becomes($problems, q{}, 'and all is well');
};

scenario 'a prepared transaction that holds the mark is reported by its name' => sub {
	new_store();
	subscribe('Audit');
	sql('BEGIN;' . append_sql(1, undef, 'slow') . q{PREPARE TRANSACTION 'it''s late'});
	append_events(1);

	becomes('SELECT code, detail FROM health()', q{mark_held|the mark is held at 0 by "prepared it's late"}, 'as the holder');
	paste_remedy('mark_held');
	becomes(delivered('audit'), '1 2', 'the remedy commits it');
};

scenario 'a blocked batch shows its process, its shard and who blocks it' => sub {
	new_store();
	subscribe('Audit');
	my $gate = close_gate('audit', 1);
	append_events(1);
	await_gate();

	is_sql(
		'SELECT backend_type, query FROM shards JOIN pg_stat_activity USING (pid)',
		'projection_daemon worker|shard Audit:All of store es',
		'pg_stat_activity names the shard');
	is_sql(shard('Audit:All', 'lag, waiting_for'), "1|a lock of process $gate->{pid}", 'shards names the blocker');
	is_sql($problems, q{}, 'a young event is no problem yet');

	sql(q{UPDATE es.mt_events SET timestamp = now() - interval '90 s'});
	is_sql(shard('Audit:All', 'lag_seconds BETWEEN 90 AND 200'), 't', 'the lag is the age of the next event');
	is_sql($problems, 'warning shard_lagging Audit', 'an old one is a problem');
	like(paste_remedy('shard_lagging'), qr/process $gate->{pid}$/, 'whose remedy says why');

	end_transaction($gate);
	becomes(shard('Audit:All', 'lag, lag_seconds, pid, waiting_for, eta'), '0|0|||00:00:00', 'at rest, none of it shows');
	is_sql($problems, q{}, 'and all is well');
};

scenario 'an open control call shows as what a shard waits for' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	my $waiting = q{SELECT tenant, pid, waiting_for FROM shards WHERE lag > 0 ORDER BY 1};
	my $reason = 'the end of a transaction that has called a control function';

	my $one = begin_transaction(q{SELECT resume('Audit', 'a')});
	append_events(1, $_) for qw(a b);
	becomes($waiting, "a||$reason: $one->{pid}", 'for one tenant');
	end_transaction($one);
	settle();

	my $all = begin_transaction(q{SELECT resume('Audit')});
	append_events(1, $_) for qw(a b);
	becomes($waiting, "a||$reason: $all->{pid}\nb||$reason: $all->{pid}", 'for all');
	end_transaction($all);
	exact('audit', 'then they go on');
};

scenario 'a backlog has a rate and an estimate' => sub {
	new_store();
	subscribe('Audit', 'batch_size => 2');
	my $gate = close_gate('audit', 5);
	append_events(10);
	await_gate();
	is_sql(shard('Audit:All', 'lag, rate > 0, abs(extract(epoch FROM eta) - lag / rate) <= 0.001'),
		'6|t|t', 'the estimate is the lag over the rate');
};

scenario 'catch_up shows as the runner, and reports its progress' => sub {
	new_store();
	subscribe('Audit', 'batch_size => 1', 'paused => true');
	my $gate = close_gate('audit', 2);
	append_events(3);
	local $ENV{PGOPTIONS} = '-c client_min_messages=notice';
	my $call = launch(q{CALL catch_up('Audit')});
	await_gate();

	is_sql('SELECT backend_type FROM shards JOIN pg_stat_activity USING (pid)', 'client backend', 'with its pid');
	await(q{query_start < now() - interval '2 s' FROM shards JOIN pg_stat_activity USING (pid)});
	end_transaction($gate);
	like($call->(), qr/NOTICE: +shard "Audit:All" is at 2 of 3/, 'after two seconds');
};

done_testing();
