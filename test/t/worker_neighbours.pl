# A store, tenant or table in trouble keeps no other from its events, and no view from answering.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

scenario 'a store whose tenants cannot be read stops no other' => sub {
	sql(q{SELECT create_store('broken', 'partitioned'); SELECT create_tenant('a')});
	new_store();
	subscribe('Audit', q{store => 'es'});
	sql(q{
		CREATE ROLE registrar;
		ALTER TABLE broken.mt_tenant_partitions OWNER TO registrar;
		SELECT append('s', 'noted', '{}', store => 'es')});
	becomes(delivered('audit'), '1', 'its neighbour is served');
	becomes('SELECT code, store FROM health()', 'store_broken|broken', 'and it is reported');
	sql(q{SELECT detach_store('broken'); DROP SCHEMA broken CASCADE; DROP ROLE registrar});
};

# The sequence counts the slow events, committed or not.
sub create_shared_fold
{
	return sql(q{
		CREATE TABLE counts (id text PRIMARY KEY, n int DEFAULT 0);
		CREATE SEQUENCE applied;
		SELECT create_table_projection('Counts', 'counts', key => 'e.stream_id', rules => $${
			"noted": "n = n + 1",
			"slow": "n = n + 1 + 0 * nextval('applied') + length(pg_sleep(0.01)::text)"}$$)});
}

scenario 'tenants that share keys take turns' => sub {
	new_store(tenants => [qw(a b)]);
	create_shared_fold();
	sql(q{SELECT count(append('big', 'slow', '{}', 'a')) FROM generate_series(1, 5000)});
	await('is_called FROM applied');
	append_events(1, 'b');
	becomes(q{SELECT n FROM counts WHERE id = 's'}, '1', 'a small tenant is served');
	is_sql('SELECT last_value < 2500 FROM applied', 't', 'ahead of most of a backlog');
};

scenario 'a control call that keeps the shared keys shows, and pauses nobody' => sub {
	new_store(tenants => [qw(a b)]);
	create_shared_fold();
	append_events(1, 'b', 'of b');
	settle();

	configure('log_lock_waits', 'on');
	configure('deadlock_timeout', '1ms');
	my $offset = log_offset();
	my $control = begin_transaction(q{SELECT rebuild('Counts', 'b', 'of b')});
	append_events(1, 'a');
	becomes(shard('Counts:All:a', "waiting_for ~ 'control function: $control->{pid}\$'"), 't', 'as what another tenant waits for');
	end_transaction($control);
	becomes(shard('Counts:All:a', 'last_seq_id, errors_total'), '1|0', 'which then goes on');
	unlike(log_since($offset), qr/still waiting/, 'and no worker has waited for the lock');
};

scenario 'a control call that waits shows as what the other tenants wait for' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	my $first = begin_transaction(q{SELECT pause('Audit', 'a')});
	my $second = launch(q{SELECT resume('Audit')});
	await_waiting();
	append_events(1, 'b');

	my $pid = sql(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'launched'});
	becomes(shard('Audit:All:b', 'waiting_for'), "process $pid, whose control function waits for another shard", 'by its pid');
	end_transaction($first);
	$second->();
	exact('audit', 'then they go on');
};

scenario 'health() answers while a target is locked' => sub {
	new_store();
	create_shared_fold();
	my $index_build = begin_transaction('LOCK counts IN SHARE MODE');
	sql(append_sql(1) . q{UPDATE es.mt_events SET timestamp = now() - interval '1 h'});
	becomes(
		q{SET statement_timeout = '20s'; SELECT substring(detail FROM 'waiting for.*') FROM health() WHERE code = 'shard_lagging'},
		"waiting for a lock of process $index_build->{pid}",
		'and names the blocker');
};

scenario 'a shape cannot change under a batch' => sub {
	new_store();
	sql(q{
		CREATE TYPE shape AS (n int);
		SELECT create_document_projection('Doc', shape => 'shape',
			rules => $${"noted": "n = length(pg_advisory_xact_lock_shared(1)::text)"}$$, paused => true)});

	# The second batch of one session finds its rules compiled.
	my $gate = begin_transaction('SELECT');
	my $runner = begin_transaction('COMMIT');
	for (1, 2)
	{
		append_events(1);
		$runner->query_safe('CALL catch_up()');
	}
	append_events(1);
	$gate->query_safe('SELECT pg_advisory_xact_lock(1)');
	$runner->query_until(qr/started/, "\\echo started\nCALL catch_up();\n");
	await_gate();
	refuses(q{SET lock_timeout = '50ms'; ALTER TYPE shape ALTER ATTRIBUTE n TYPE text}, qr/55P03/, 'ALTER TYPE waits');
};

done_testing();
