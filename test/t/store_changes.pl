# A store that changes under the workers carries on correctly, or stops with its reason.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();

# What Marten's DeleteAllEventData does, less the progression rows.
my $wipe = 'TRUNCATE es.mt_events, es.mt_streams CASCADE; ALTER SEQUENCE es.mt_events_sequence RESTART;';
my $forget = 'DELETE FROM es.mt_event_progression;';

sub running_store
{
	my (%options) = @_;

	new_store(%options);
	subscribe('Audit');
	append_events(5, $options{tenants} && 'a');
	settle();
	sql('DELETE FROM audit');
	return;
}

# Commits a change in one transaction.  It may deadlock with a worker, which must then be the one to yield.
sub change
{
	my ($statements) = @_;

	return sql("SET deadlock_timeout = '1h'; BEGIN; $statements; COMMIT");
}

scenario 'a migration adds and drops columns' => sub {
	running_store();
	sql(q{
		CREATE TABLE correlations (seq_id bigint, id text);
		CREATE FUNCTION correlate(e event) RETURNS void LANGUAGE sql AS
			'INSERT INTO correlations VALUES (e.seq_id, e.correlation_id)';
		SELECT create_subscription('Correlations', 'correlate', start_from => 'present')});
	change(q{ALTER TABLE es.mt_events ADD correlation_id varchar DEFAULT 'c'});
	append_events(1);
	settle();
	change('ALTER TABLE es.mt_events DROP correlation_id, DROP bdata');
	append_events(1);
	settle();
	is_sql('SELECT * FROM correlations ORDER BY 1', "6|c\n7|", 'events have the columns of the moment');

	change('ALTER TABLE es.mt_events ALTER type TYPE varchar(400)');
	append_events(1);
	becomes(delivered('audit'), '6 7 8', 'a rewritten table is no reset');
};

scenario 'an older Marten drops the status columns' => sub {
	running_store();
	configure('projection_daemon.node_number', 7);
	change('ALTER TABLE es.mt_event_progression ' . join ', ', map { "DROP $_" } qw(
		  mode rebuild_threshold assigned_node heartbeat agent_status pause_reason running_on_node
		  warning_behind_threshold critical_behind_threshold
		  failure_category failure_event_sequence failure_event_type failure_event_tenant_id));
	set_trap('audit', 6, 'TABLE missing');
	append_events(1);
	becomes(shard('Audit:All', 'agent_status, running_on_node, sqlstate'), 'Paused|7|42P01', 'shards has the same facts');
	clear_traps();
	becomes(delivered('audit'), '6', 'and work goes on');
};

scenario 'maintenance that rewrites the events is no reset' => sub {
	running_store();
	for my $maintenance (
		'VACUUM FULL es.mt_events; REINDEX TABLE es.mt_events;',
		'ALTER SEQUENCE es.mt_events_sequence RESTART 7;',
		'DELETE FROM es.mt_events WHERE seq_id >= 5; VACUUM FULL es.mt_events;')
	{
		sql($maintenance . append_sql(1));
		settle();
	}
	is_sql(delivered('audit'), '6 7 8', 'nothing is delivered again');
};

for my $count (2, 8)
{
	scenario "a reset that deletes the progression rows starts afresh, with $count new events" => sub {
		running_store();
		change($wipe . $forget . append_sql($count));
		exact('audit', 'unaided');
		becomes(progression('HighWaterMark'), "HighWaterMark=$count", 'the mark row follows');
	};

	scenario "a reset that keeps the progression rows stops with its reason, with $count new events" => sub {
		running_store();
		change($wipe . append_sql($count));
		becomes(shard('Audit:All', 'agent_status, pause_reason IS NOT NULL'), 'Paused|t', 'the shard pauses');
		like(sql(q{SELECT remedy FROM health() WHERE projection = 'Audit'}), qr/rewind/, 'health() has the remedy');
		is_sql(delivered('audit'), q{}, 'the old position is not applied to the new events');
		sql(q{SELECT rewind('Audit')});
		exact('audit', 'the remedy works');
	};
}

scenario 'a restarted sequence whose last event is gone too cannot be told from a reset' => sub {
	running_store();
	change('ALTER SEQUENCE es.mt_events_sequence RESTART 6; DELETE FROM es.mt_events WHERE seq_id = 5');
	append_events(1);
	becomes(shard('Audit:All', q{agent_status, pause_reason ~ 'reset'}), 'Paused|t', 'the shard stops with that reason');
	sql(q{SELECT rewind('Audit', 5)});
	becomes(delivered('audit'), '6', 'a rewind to its own position lets it go on');
};

scenario 'the old mark is not trusted after a reset' => sub {
	running_store();
	change($wipe . $forget);
	my $slow = begin_transaction(append_sql(1, undef, 'slow'));
	append_events(6);
	becomes('SELECT mark, blocked_by FROM high_water', "0|{$slow->{pid}}", 'an append in flight below it is waited for');
	end_transaction($slow);
	becomes(delivered('audit'), '1 2 3 4 5 6 7', 'and delivered in order');
};

scenario 'a reset while no worker runs is noticed' => sub {
	running_store();
	stop_workers();
	change($wipe . $forget . append_sql(8));
	sql('ALTER SYSTEM RESET projection_daemon.enabled');
	$node->restart;
	exact('audit', 'after a restart');
};

scenario "a reset of a partitioned store leaves the tenants' sequences running" => sub {
	running_store(tenants => [qw(a b)]);
	change($wipe . $forget);
	sql(append_sql(2, 'a') . append_sql(2, 'b'));
	exact('audit', 'new events are delivered');
};

my $remove_tenant = q{
	DELETE FROM es.mt_tenant_partitions WHERE partition_value = 'a';
	DROP TABLE es.mt_events_a, es.mt_streams_a;
	DROP SEQUENCE es.mt_events_sequence_a;};

scenario 'a tenant is removed and added again' => sub {
	running_store(tenants => [qw(a b)]);
	change($remove_tenant . q{
		DELETE FROM es.mt_event_progression WHERE split_part(name, ':', -1) = 'a';
		SELECT create_tenant('a')});
	append_events(3, 'a');
	exact('audit', 'it starts afresh');
	becomes(progression('HighWaterMark') . q{ AND name = 'HighWaterMark:a'}, 'HighWaterMark:a=3', 'with a new mark');
};

my $wipe_by_setval = q{TRUNCATE es.mt_events, es.mt_streams; SELECT setval('es.mt_events_sequence', 1, false);};

for my $case (
	[ 'a store', undef, $wipe ],
	[ 'a store whose sequence keeps its file', undef, $wipe_by_setval ],
	[ 'a tenant', 'a', $remove_tenant . q{SELECT create_tenant('a');} ])
{
	my ($what, $tenant, $reset) = @{$case};

	scenario "$what is reset, and appended to before a worker has noticed" => sub {
		running_store($tenant ? (tenants => [$tenant]) : ());
		sql(q{SELECT attach_store('es', append_mode => 'quick')});
		change($reset . $forget . append_sql(2, $tenant));
		exact('audit', 'the events are not taken for late ones');
	};
}

scenario 'a reset by setval() is noticed while an append is in flight' => sub {
	running_store();
	sql(q{SELECT create_consumer('Feed'); BEGIN; SELECT receive('Feed'); SELECT acknowledge('Feed'); COMMIT});
	stop_workers();
	change($wipe_by_setval . $forget);
	my $slow = begin_transaction(append_sql(2));
	sql('CALL catch_up()');
	end_transaction($slow);
	sql('CALL catch_up()');
	is_sql(q{SELECT array_agg(seq_id) FROM receive('Feed')}, '{1,2}', 'its events are delivered');
};

scenario 'a table without ids or times is reset, and its last row comes again' => sub {
	recorder('ticks');
	sql(q{
		CREATE TABLE log (id bigserial PRIMARY KEY, who text DEFAULT 'a', kind text);
		SELECT attach_table('log', 'seq_id = id, stream_id = who, type = kind, data = to_jsonb(id)');
		SELECT create_subscription('Ticks', 'ticks', event_types => '{tick}')});
	my $rows = q{INSERT INTO log (kind) VALUES ('tick'); INSERT INTO log (kind) VALUES ('tock');};
	change($rows);
	await('last_seq_id = 2 FROM shards');
	change('TRUNCATE log, ticks RESTART IDENTITY;' . $rows);
	refuses(q{SELECT wait_for_non_stale(timeout => '0s')}, qr/timed out/, 'a wait does not succeed');
	is_sql('SELECT * FROM trim_store(NULL)', '1|Ticks:All', 'a trim leaves the event that the shard has not had');
	becomes(q{SELECT pause_reason ~ 'from 1 to 1 cannot be delivered' FROM shards}, 't', 'the shard stops');
	sql(q{SELECT rewind('Ticks')});
	becomes(delivered('ticks'), '1', 'until it is rewound');
};

scenario 'a tenant is added again under its old progression row' => sub {
	running_store(tenants => [qw(a b)]);
	change($remove_tenant . q{SELECT create_tenant('a')});
	sql(append_sql(3, 'a') . append_sql(1, 'b'));
	becomes('SELECT tenant, agent_status, last_seq_id FROM shards ORDER BY 1', "a|Paused|5\nb|Running|1", 'it alone pauses');
	sql(q{SELECT rewind('Audit:All:a')});
	exact('audit', 'until it is rewound');
};

scenario 'a position above the mark is reported' => sub {
	running_store();
	sql(q{UPDATE es.mt_event_progression SET last_seq_id = 1000 WHERE name = 'Audit:All';} . append_sql(1));
	becomes(q{SELECT projection FROM health() WHERE code = 'position_above_mark'}, 'Audit', 'by health()');
	becomes(shard('Audit:All', q{coalesce(pause_reason, waiting_for) ~ 'above'}), 't', 'and by shards');
	sql(q{SELECT rewind('Audit', 5)});
	becomes(delivered('audit'), '6', 'a rewind mends it');
};

scenario 'a mark row written by another is not believed' => sub {
	running_store();
	my $slow = begin_transaction(append_sql(1, undef, 'slow'));
	sql(q{UPDATE es.mt_event_progression SET last_seq_id = 7 WHERE name = 'HighWaterMark';} . append_sql(1));
	becomes('SELECT mark, blocked_by FROM high_water', "5|{$slow->{pid}}", 'the mark waits all the same');
	is_sql(progression('HighWaterMark'), 'HighWaterMark=7', 'and the row is not lowered');
	end_transaction($slow);
	becomes(delivered('audit'), '6 7', 'nothing is lost');
};

scenario 'a table of the store goes missing for a while' => sub {
	running_store();
	append_events(1);
	settle();
	change('ALTER TABLE es.mt_event_progression RENAME TO away');
	sql(q{SELECT insert_event(nextval('es.mt_events_sequence'))});
	becomes(q{SELECT detail ~ 'mt_event_progression' FROM health() WHERE code = 'store_broken'}, 't', 'health() names it');
	change('ALTER TABLE es.away RENAME TO mt_event_progression');
	becomes(delivered('audit'), '6 7', 'work resumes alone');
};

scenario 'the store is dropped and made again' => sub {
	running_store();
	change('DROP SCHEMA es CASCADE');
	becomes(q{SELECT store FROM health() WHERE code = 'store_broken'}, 'es', 'health() reports it');
	new_store();
	append_events(2);
	exact('audit', 'its projections start afresh');
};

# Marten 7 and 8 make an events table without bdata.
for my $case ([ 9 => 'SELECT', 'bigint' ], [ 8 => 'ALTER TABLE es.mt_events DROP bdata', 'integer' ])
{
	my ($marten, $change, $type) = @{$case};

	scenario "a document table for Marten $marten" => sub {
		new_store();
		sql(qq{
			$change;
			CREATE FUNCTION keep(state jsonb, e event) RETURNS jsonb LANGUAGE sql AS 'SELECT e.data';
			SELECT create_document_projection('Last', 'keep')});
		append_events(2);
		settle();
		is_sql('SELECT mt_version, pg_typeof(mt_version) FROM es.mt_doc_last', "2|$type", "has mt_version $type");
	};
}

done_testing();
