# A sequence on which no mark can be exact is refused or reported, and loses no event.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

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

scenario 'the steps of an increment are no holes' => sub {
	new_store();
	sql(q{
		ALTER SEQUENCE es.mt_events_sequence INCREMENT 3;
		CREATE TABLE passes (n serial, events int, total bigint, memory bigint);
		CREATE FUNCTION pass(batch event[]) RETURNS void LANGUAGE sql AS $$
			INSERT INTO passes (events, total, memory)
			SELECT count(*), sum(seq_id), (SELECT sum(total_bytes) FROM pg_backend_memory_contexts)
			FROM unnest(batch) $$;
		SELECT create_subscription('Passes', 'pass', batch_size => 1000);
		BEGIN;
		INSERT INTO es.mt_streams (id, version) VALUES ('s', 100000);
		INSERT INTO es.mt_events (seq_id, id, stream_id, version, data, type, timestamp)
		SELECT nextval('es.mt_events_sequence'), gen_random_uuid(), 's', v, '{}', 'noted', now()
		FROM generate_series(1, 100000) v;
		COMMIT});
	settle();

	is_sql('SELECT sum(events), sum(total) FROM passes', '100000|14999950000', 'each event is delivered once');
	is_sql('SELECT count(*) FROM shard_hole', '0', 'no hole is remembered');
	cmp_ok(sql('SELECT max(memory) FILTER (WHERE n > 50) - max(memory) FILTER (WHERE n <= 50) FROM passes'),
		'<', 500_000, 'memory does not grow from pass to pass');

	# An exiting worker reports its statistics.
	restart_workers();
	my $read = sql(q{SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'mt_events'});
	ok($read >= 100_000 && $read < 500_000, 'each event is read a few times at most') or diag("$read rows read");
};

scenario 'a sequence set back over unused numbers is no reset' => sub {
	new_store();
	subscribe('Audit');
	append_events(5);
	settle();
	sql('BEGIN;' . append_sql(2) . 'ROLLBACK');
	becomes(progression('Audit'), 'Audit:All=7', 'the position passes burnt numbers');
	sql(q{SELECT setval('es.mt_events_sequence', 5)});
	becomes(shard('Audit:All', 'agent_status, last_seq_id'), 'Running|5', 'and follows the sequence back');
	append_events(3);
	settle();
	is_sql(delivered('audit'), '1 2 3 4 5 6 7 8', 'so that their events are delivered, and no other');
};

done_testing();
