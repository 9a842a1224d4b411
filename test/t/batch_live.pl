# A live event's batch stores the mark itself, and batches grow when appends come fast.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

my $MARK_ROW = q{SELECT last_seq_id FROM es.mt_event_progression WHERE name = 'HighWaterMark'};

# Leaves subscriptions caught up at event 1.
sub caught_up
{
	my (@names) = @_;

	new_store();
	subscribe($_) for @names;
	append_events(1);
	settle();
	return;
}

# Commits so many appends, one right after the other.
sub drip
{
	my ($count) = @_;

	return sql(qq{
		DO \$\$ BEGIN
			FOR i IN 1 .. $count LOOP
				PERFORM append('s' || i, 'noted', '{}');
				COMMIT;
			END LOOP;
		END \$\$});
}

scenario 'a lone event takes one transaction id' => sub {
	my $writers = q{
		SELECT count(DISTINCT xmin::text) FROM (
			SELECT xmin FROM audit WHERE seq_id = (SELECT max(seq_id) FROM audit)
			UNION ALL SELECT xmin FROM projection_daemon.mark_state
			UNION ALL SELECT xmin FROM es.mt_event_progression) AS w};
	my $found;

	caught_up('Audit');

	# On a busy machine another task can come between.
	for my $seq_id (2 .. 20)
	{
		append_events(1);
		await("max(seq_id) = $seq_id FROM audit");
		last if ($found = sql($writers)) eq '1';
	}
	is($found, '1', 'for its effect, the position, the mark and the HighWaterMark row');
};

scenario 'its fault is still narrowed down' => sub {
	caught_up('Audit');
	set_trap('audit', 3);
	append_events(3);
	becomes(letters('Audit'), '3', 'to a dead letter');
	is_sql(shard('Audit:All', 'agent_status, errors_total'), 'Running|1', 'which is the only error');
};

scenario 'a shard that pauses on it' => sub {
	new_store();
	subscribe('Audit', q{on_error => 'pause'});
	append_events(1);
	settle();
	stop_polling();
	set_trap('audit', 2);
	my $offset = log_offset();
	append_events(1);
	await('errors_total >= 3 FROM shards');
	unlike(log_since($offset), qr/is running again/, 'does not seem to recover before the mark is stored');
};

scenario 'a progression table that is swapped while a batch waits for it' => sub {
	caught_up('Audit');
	stop_polling();
	append_events(1);
	settle();
	my $migration = begin_transaction(q{
		ALTER TABLE es.mt_event_progression RENAME TO retired;
		CREATE TABLE es.mt_event_progression (LIKE es.retired INCLUDING ALL);
		INSERT INTO es.mt_event_progression TABLE es.retired});
	append_events(1);
	await(q{count(*) > 0 FROM pg_locks WHERE NOT granted});
	end_transaction($migration, 'COMMIT');
	becomes(progression('Audit'), 'Audit:All=3', 'gets the position');
	exact('audit', 'and no event comes twice');
};

scenario 'a handler that waits does not hold the mark' => sub {
	new_store();
	subscribe('Audit', q{event_types => '{noted}'});
	subscribe('Other', q{event_types => '{other}'});
	settle();
	my $gate = close_gate('audit', 1);
	append_events(1);
	await_gate();
	becomes($MARK_ROW, '1', 'which is stored without it');
	sql(q{SELECT append('s', 'other', '{}')});
	becomes(delivered('other'), '2', 'and other shards go on');
	end_transaction($gate);
	becomes(delivered('audit'), '1', 'then it does');
	is_sql('SELECT mark FROM projection_daemon.mark_state', '2', 'and leaves the higher mark');
};

scenario 'an event that is replaced under a mark which is not stored yet' => sub {
	caught_up('Audit');
	stop_polling();
	my $gate = close_gate('audit', 2);
	my $offset = log_offset();
	append_events(1);
	await_gate();
	sql('UPDATE es.mt_events SET id = gen_random_uuid() WHERE seq_id = 2; ALTER SEQUENCE es.mt_events_sequence RESTART 3');
	end_transaction($gate);
	becomes(delivered('audit'), '1 2', 'is applied once');
	like(log_since($offset), qr/was reset during the batch/, 'by a second batch');
};

scenario 'appends that come fast' => sub {
	caught_up('Audit');
	stop_polling();
	drip(1500);
	becomes('SELECT count(*), count(DISTINCT seq_id) FROM audit', '1501|1501', 'are all delivered, without a poll');
	becomes($MARK_ROW, '1501', 'and shown');
};

scenario 'a handler that waits meanwhile' => sub {
	caught_up(qw(Audit Other));
	stop_polling();
	my $gate = close_gate('audit', 700);
	drip(1500);
	becomes('SELECT count(*) FROM other', '1501', 'keeps no other waiting');
	end_transaction($gate);
	exact('audit', 'and gets each event once');
};

scenario 'a progression table with a trigger' => sub {
	caught_up('Audit');
	sql(q{
		CREATE TABLE moves (name text, position bigint);
		CREATE FUNCTION note_move() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN INSERT INTO public.moves VALUES (NEW.name, NEW.last_seq_id); RETURN NULL; END $$;
		CREATE TRIGGER note_move AFTER UPDATE ON es.mt_event_progression FOR EACH ROW EXECUTE FUNCTION note_move()});
	append_events(1);
	becomes(q{SELECT DISTINCT name FROM moves WHERE position = 2 ORDER BY 1}, "Audit:All\nHighWaterMark", 'has it fired');
};

done_testing();
