# Workers, catch_up, rewind and a .NET daemon meet on one shard: one of them wins.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

# A worker stands at the start of a batch of events 3 to 6, until the returned gate opens.
sub slow_batch
{
	new_store();
	subscribe('Audit');
	append_events(2);
	settle();
	my $gate = close_gate('audit', 3);
	append_events(4);
	await_gate();
	return $gate;
}

scenario 'catch_up during a slow batch' => sub {
	my $gate = slow_batch();
	my $catch_up = launch(q{CALL catch_up('Audit')});
	await_waiting();
	end_transaction($gate);
	is($catch_up->(), q{}, 'it waits for the batch');
	is_sql(delivered('audit'), '1 2 3 4 5 6', 'and applies nothing twice');
};

scenario 'rewind during a slow batch' => sub {
	my $gate = slow_batch();
	my $rewind = launch(q{SELECT previous_seq_id FROM rewind('Audit', 1)});
	await_waiting();
	end_transaction($gate);
	my $previous = $rewind->();
	like($previous, qr/^[2-6]$/, 'it waits for the batch');
	settle();
	is_sql(delivered('audit'), join(q{ }, 1 .. $previous, 2 .. 6), 'whose effects match the position that it found');
};

scenario 'pause during a slow batch' => sub {
	my $gate = slow_batch();
	my $pause = launch(q{SELECT FROM pause('Audit'); SELECT max(seq_id) FROM audit});
	await_waiting();
	end_transaction($gate);
	my $applied = $pause->();
	subscribe('Witness');
	append_events(1);
	settle();
	is_sql(shard('Audit:All', 'last_seq_id, (SELECT max(seq_id) FROM audit)'),
		"$applied|$applied", 'nothing is applied after it returns');
};

# A projection whose effects all roll back, unlike a subscription's.
sub project
{
	sql(q{
		CREATE TABLE kept (seq_id bigint);
		CREATE FUNCTION keep(e event) RETURNS void LANGUAGE sql AS 'INSERT INTO kept VALUES (e.seq_id)';
		SELECT create_projection('Kept', 'keep', '{kept}')});
	return;
}

my $rivals = q{SELECT string_agg(DISTINCT projection, ' ' ORDER BY projection) FROM health() WHERE code = 'rival_daemon'};
my $paused = q{SELECT string_agg(projection, ' ') FROM health() WHERE code = 'shard_paused' AND detail ~ 'another daemon'};

# What Marten's agent writes as it starts or stops.  Its node number may be ours, or missing.
sub stamp
{
	my ($status) = @_;
	return sql(
		qq{UPDATE es.mt_event_progression SET agent_status = '$status',
			heartbeat = date_trunc('second', clock_timestamp()) + interval '1.000123 s' WHERE name ~ ':All'});
}

# Marten's statement for a page that begins at an outdated position.
sub lose_race
{
	my ($name) = @_;
	return error_of(
		qq{PREPARE swap (bigint, varchar, bigint) AS
			UPDATE es.mt_event_progression SET last_seq_id = \$1 WHERE name = \$2 AND last_seq_id = \$3;
		EXECUTE swap (2, '$name:All', 1)});
}

sub two_shards
{
	new_store();
	subscribe('Audit');
	project();
	append_events(2);
	settle();
	return;
}

scenario q{a rival's stamp on the row} => sub {
	two_shards();
	stamp('Stopped');
	is_sql($rivals, q{}, 'an agent that has stopped is no rival');
	stamp('Running');
	configure('projection_daemon.heartbeat_interval', '20ms');
	my $before = sql(q{SELECT clock_timestamp() + interval '0.1 s'});
	await(qq{(SELECT heartbeat > '$before' FROM es.mt_event_progression WHERE name = 'HighWaterMark')});
	is_sql($rivals, 'Audit Kept', 'one that runs is reported without any race, and our heartbeats keep its stamp');

	append_events(1);
	becomes('SELECT count(*) FROM kept', 3, 'a projection goes on');
	becomes($paused, 'Audit', 'a subscription stops, and says why');
	await(q{(SELECT errors_total > 1 FROM shards WHERE projection = 'Audit')});
	is_sql(delivered('audit'), '1 2', 'it does not go on by itself');
	is_sql($rivals, 'Audit Kept', 'and both are still reported');
	sql(q{SELECT resume('Audit')});
	exact('audit', 'resume() starts it');
};

scenario 'a stamp from before the take-over' => sub {
	two_shards();
	sql(q{SELECT pause('Audit')});
	stamp('Running');
	append_events(1);
	sql(q{SELECT pause('Audit'); SELECT resume('Audit')});
	becomes($paused, 'Audit', 'stops a subscription that is resumed too early');
	is_sql(delivered('audit'), '1 2', 'before its first event');
};

scenario 'a rival that writes no stamp, and always loses' => sub {
	two_shards();
	is(lose_race('Other'), q{}, 'is left alone on a row that is not ours');
	like(lose_race($_), qr/runs shard "$_:All", and has moved its position/, "cannot commit its page of $_") for qw(Audit Kept);
	is_sql($rivals, 'Audit Kept', 'is reported');
	append_events(1);
	becomes($paused, 'Audit', 'and stops a subscription');
	becomes('SELECT count(*) FROM kept', 3, 'but no projection');
	sql(q{SELECT resume('Audit')});
	exact('audit', 'until it is resumed');
};

scenario 'a rival that still has an old position in memory' => sub {
	two_shards();
	sql(q{SELECT pause('Audit'); SELECT drop_projection('Kept', keep_progress => true)});
	like(lose_race('Audit'), qr/has moved its position/, 'cannot commit after a pause');
	like(lose_race('Kept'), qr/has moved its position/, 'nor after a hand-back');
	sql(q{SELECT resume('Audit')});
	append_events(1);
	exact('audit', 'and is not held against the shard when it is resumed');
};

# What Marten's daemon commits for a page: the guarded move of the row, and the effects.
my $rival_page = q{
	WITH moved AS (UPDATE es.mt_event_progression SET last_seq_id = 5 WHERE name = 'Audit:All' AND last_seq_id = 2 RETURNING 1)
	INSERT INTO audit (tenant_id, seq_id, shard) SELECT '*DEFAULT*', generate_series(3, 5), 'rival' FROM moved};

scenario 'a rival that moves the row first wins' => sub {
	new_store();
	subscribe('Audit');
	append_events(2);
	settle();
	my $rival = begin_transaction($rival_page);
	append_events(4);
	await(q{EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND wait_event_type = 'Lock')
		OR EXISTS (SELECT FROM shards WHERE errors_total > 0)});
	end_transaction($rival);
	becomes($paused, 'Audit', 'the subscription stops');
	sql(q{SELECT resume('Audit')});
	exact('audit', "the worker's effects roll back with its position");
	is_sql(delivered(q{audit WHERE shard = 'rival'}), '3 4 5', "the rival's stay");
	is_sql(shard('Audit:All', 'last_conflict_at IS NOT NULL, dead_letters'), 't|0', 'the conflict shows, and blames no event');
	is_sql(q{SELECT projection FROM health() WHERE code = 'rival_daemon'}, 'Audit', 'also in health()');
};

scenario 'a daemon that went ahead before the take-over is no rival' => sub {
	new_store();
	subscribe('Audit');
	append_events(2);
	settle();
	sql(q{SELECT pause('Audit')});
	append_events(4);
	sql($rival_page);
	sql(q{SELECT resume('Audit')});
	exact('audit', 'the shard goes on from its position');
	is_sql(q{SELECT count(*) FROM health() WHERE code = 'rival_daemon'}, 0, 'without a warning');
};

scenario 'a rival that arrives during a slow batch' => sub {
	my $gate = slow_batch();
	my $rival = launch($rival_page);
	await(q{EXISTS (SELECT FROM audit WHERE shard = 'rival')
		OR EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'launched' AND wait_event_type = 'Lock')});
	end_transaction($gate);
	is($rival->(), q{}, 'gets an answer');
	await(q{EXISTS (SELECT FROM shards WHERE last_seq_id = 6 OR last_conflict_at IS NOT NULL)});
	sql(q{SELECT resume('Audit')});
	exact('audit', 'and one of the two applies each event');
};

scenario "Marten's own rewind deletes the row of a stopped shard" => sub {
	new_store();
	subscribe('Audit', q{on_error => 'dead_letter'});
	set_trap('audit', 3);
	sql(append_sql(1) . 'BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(2));
	settle();
	sql(q{
		SELECT pause('Audit');
		DELETE FROM trap;
		DELETE FROM audit;
		DELETE FROM es.mt_event_progression WHERE name = 'Audit:All';
		SELECT insert_event(2, 'late');
		SELECT resume('Audit')});
	settle();
	sql(q{SELECT retry_dead_letters('Audit')});
	is_sql(delivered('audit'), '1 2 3 4', 'neither an old hole nor an old letter delivers an event twice');
};

done_testing();
