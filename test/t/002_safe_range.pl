# The ways in which "wait for the writers of the table, then read up to the value of
# the sequence" loses events or stalls, and what happens here instead.

use strict;
use warnings;

use Scenario;
use Test::More;

start_server();

scenario 'a number drawn before the table is locked is waited for' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	my $slow = begin_transaction(q{SELECT nextval('es.mt_events_sequence')});
	append_events(1);
	becomes('SELECT mark, blocked_by FROM high_water', "0|{$slow->{pid}}", 'the mark waits');
	is_sql("SELECT count(*) FROM pg_locks WHERE pid = $slow->{pid} AND relation = 'es.mt_events'::regclass",
		'0', 'for a transaction with no lock on the table');
	end_transaction($slow, q{SELECT insert_event(1, 'slow'); COMMIT});
	becomes(delivered('audit'), '1 2', 'whose event comes first');
};

for my $case (
	[ 'CACHE 20', 'CACHE 1', qr/CACHE 1/ ],
	[ 'CYCLE', 'NO CYCLE', qr/NO CYCLE/ ],
	[ 'INCREMENT -1', 'INCREMENT 1', qr/INCREMENT/ ],
	[ 'SET UNLOGGED', 'SET LOGGED', qr/SET LOGGED/ ])
{
	my ($unsafe, $safe, $remedy) = @{$case};

	scenario "a sequence with $unsafe is refused" => sub {
		new_store();
		subscribe('Audit');
		append_events(2);
		settle();
		sql("ALTER SEQUENCE es.mt_events_sequence $unsafe");
		becomes(q{SELECT severity FROM health() WHERE code = 'unsafe_sequence'}, 'error', 'health() reports it');
		like(sql(q{SELECT remedy FROM health() WHERE code = 'unsafe_sequence'}), $remedy, 'with the remedy');
		refuses(q{SELECT attach_store('es')}, $remedy, 'attaching is refused with the remedy');

		sql("ALTER SEQUENCE es.mt_events_sequence $safe");
		append_events(1);
		becomes(delivered('audit'), '1 2 3', 'once mended, work goes on');
	};
}

scenario 'the mark never passes numbers that a session has cached' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	sql('ALTER SEQUENCE es.mt_events_sequence CACHE 20');
	my $cacher = begin_transaction(append_sql(1, undef, 'cached') . 'COMMIT; BEGIN');
	append_events(1);
	becomes('SELECT highest_committed, mark <= 1, reason IS NOT NULL FROM high_water',
		'21|t|t', 'high_water says why it stands');
	end_transaction($cacher, append_sql(1, undef, 'cached') . 'COMMIT');
	sql('ALTER SEQUENCE es.mt_events_sequence CACHE 1');
	becomes(delivered('audit'), '1 2 21', 'no event is lost');
};

scenario 'an insert straight into a partition is waited for' => sub {
	new_store(tenants => ['a'], append_mode => 'quick');
	subscribe('Audit');
	my $slow = begin_transaction(q{
		INSERT INTO es.mt_streams_a (tenant_id, id, version) VALUES ('a', 'slow', 1);
		INSERT INTO es.mt_events_a (seq_id, id, stream_id, version, data, type, timestamp, tenant_id)
		VALUES (nextval('es.mt_events_sequence_a'), gen_random_uuid(), 'slow', 1, '{}', 'noted', now(), 'a')});
	append_events(1, 'a');
	becomes('SELECT mark, blocked_by FROM high_water', "0|{$slow->{pid}}", 'the mark waits');
	end_transaction($slow);
	becomes(delivered('audit'), '1 2', 'and its event comes first');
};

scenario 'a default isolation level of REPEATABLE READ hides no awaited event' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	subscribe('Manual', 'paused => true');
	configure('default_transaction_isolation', 'repeatable read');
	restart_workers();
	set_trap('audit', 1, q{DO $$ BEGIN ASSERT current_setting('transaction_isolation') = 'read committed'; END $$});
	my $slow = begin_transaction(append_sql(1, undef, 'slow'));
	append_events(1);
	await('blocked_by IS NOT NULL FROM high_water');
	end_transaction($slow);
	becomes(delivered('audit'), '1 2', 'workers run at READ COMMITTED');
	sql(q{CALL catch_up('Manual')});
	is_sql(delivered('manual'), '1 2', 'catch_up misses nothing either');
};

scenario 'waiting for a long writer holds back neither vacuum nor other writers' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	my $slow = begin_transaction(append_sql(1, undef, 'slow'));
	append_events(1);
	becomes('SELECT mark, blocked_by FROM high_water', "1|{$slow->{pid}}", 'the mark waits');
	becomes(
		q{SELECT bool_and(backend_xid IS NULL AND backend_xmin IS NULL
			AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid))
		FROM pg_stat_activity a WHERE backend_type = 'projection_daemon worker'},
		't', 'the workers hold no xid, snapshot or lock meanwhile');
	is(append_events(1), '1', 'other appends go on');
	end_transaction($slow);
	exact('audit', 'and all are delivered');
};

scenario 'an open insert that brings its own number is waited for' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	my $import = begin_transaction(q{SELECT insert_event(1, 'imported')});
	sql(q{SELECT setval('es.mt_events_sequence', 1)});
	append_events(1);
	becomes('SELECT mark, blocked_by FROM high_water', "0|{$import->{pid}}", 'its lock on the table holds the mark');
	end_transaction($import);
	becomes(delivered('audit'), '1 2', 'and its event comes first');
};

scenario 'events that arrive without the sequence, as under logical replication' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	sql('SET session_replication_role = replica; SELECT insert_event(n) FROM unnest(ARRAY[1, 2, 5]) n');
	becomes(delivered('audit'), '1 2', 'an unbroken run is delivered');
	becomes(q{SELECT mark, highest_committed, reason ~ 'sequence' FROM high_water},
		'2|5|t', 'a hole above the sequence stops the mark, with the reason');
	like(sql(q{SELECT remedy FROM health() WHERE code = 'lagging_sequence'}), qr/setval/, 'health() has the remedy');
	sql(q{SELECT setval('es.mt_events_sequence', 5)});
	becomes(delivered('audit'), '1 2 5', 'which releases the rest');
};

for my $statement (q{SELECT setval('es.mt_events_sequence', 2)}, 'ALTER SEQUENCE es.mt_events_sequence RESTART')
{
	scenario "a sequence set back under its events is reported: $statement" => sub {
		new_store();
		subscribe('Audit');
		append_events(5);
		settle();
		sql($statement);
		becomes(q{SELECT count(*) > 0 FROM health() WHERE code IN ('lagging_sequence', 'position_above_mark')},
			't', 'health() reports it');
		sql(q{SELECT setval('es.mt_events_sequence', 5)});
		append_events(1);
		becomes(delivered('audit'), '1 2 3 4 5 6', 'once mended, nothing is delivered twice');
	};
}

scenario 'a backlog is applied in bounded transactions, past a bad event' => sub {
	new_store();
	append_events(100);
	recorder('audit');
	set_trap('audit', 55);
	sql(q{
		ALTER TABLE audit ADD xact xid8 DEFAULT pg_current_xact_id();
		SELECT create_subscription('Audit', 'audit', batch_size => 10, on_error => 'dead_letter')});
	settle();
	is_sql('SELECT max(events) <= 10, sum(events) FROM (SELECT count(*) AS events FROM audit GROUP BY xact) batches',
		't|99', 'no transaction exceeds batch_size');
	is_sql(letters('Audit'), '55', 'the bad event is a dead letter');

	sql(q{UPDATE es.mt_events SET data = '{}' WHERE seq_id = 1; DELETE FROM es.mt_events WHERE seq_id = 2});
	append_events(1);
	settle();
	is_sql('SELECT count(*), max(seq_id) FROM audit', '100|101', 'updating or deleting an event delivers nothing');
};

done_testing();
