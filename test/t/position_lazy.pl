# A shard that an event does not concern records its position later, and nobody waits for that.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

my $OTHER = q{SELECT append('s', 'other', '{}')};

# Keeps the workers from recording a position.
sub freeze_position
{
	my ($name) = @_;

	settle();
	return begin_transaction("SELECT FROM es.mt_event_progression WHERE name = '$name:All' FOR UPDATE");
}

scenario 'the progression rows follow without a poll' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	stop_polling();
	append_events(3);
	becomes(progression('Rare'), 'Rare:All=3', 'after the last event');

	my $version = 'SELECT xmin FROM projection_daemon.shard_state';
	my $before = sql($version);
	append_events(1);
	becomes(progression('Rare'), 'Rare:All=4', 'and again');
	is_sql($version, $before, 'which writes nothing else');
	sql($OTHER);
	becomes(delivered('rare'), '5', 'its own event comes');
	is_sql(shard('Rare:All', 'last_conflict_at IS NULL, errors_total'), 't|0', 'and its own move is no rival');
};

scenario 'under steady load they move in steps' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	sql(q{
		CREATE TABLE sightings (position bigint);
		CREATE PROCEDURE drip() LANGUAGE plpgsql AS $$
		BEGIN
			FOR i IN 1 .. 2000 LOOP
				PERFORM append('s', 'noted', '{}');
				INSERT INTO sightings SELECT last_seq_id FROM es.mt_event_progression WHERE name = 'Rare:All';
				COMMIT;
				EXIT WHEN (SELECT count(DISTINCT position) > 3 FROM sightings);
				PERFORM pg_sleep(0.005);
			END LOOP;
		END $$});
	sql('CALL drip()');
	is_sql('SELECT count(DISTINCT position), count(*) > 20 FROM sightings', '4|t', 'far fewer than the events');
};

scenario 'waits, views and followers use the position that it has in effect' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	subscribe('Next', q{after => '{Rare}'});
	my $holder = freeze_position('Rare');
	append_events(2);
	becomes(delivered('next'), '1 2', 'a follower goes on');
	is_sql(q{SELECT wait_for_non_stale('Rare', raise => false)}, 't', 'a wait ends');
	is_sql(shard('Rare:All', 'last_seq_id, lag'), '2|0', 'the view shows no lag');
	is_sql(progression('Rare'), 'Rare:All=0', 'while the row is behind');

	sql($OTHER);
	append_events(1);
	await('mark = 4 FROM high_water');
	is_sql(q{SELECT wait_for_non_stale('Rare', timeout => '50ms', raise => false)}, 'f', 'but not past an event that it takes');
	is_sql('SELECT max(seq_id) FROM next', '2', 'nor does the follower');
	end_transaction($holder);
	exact('next', 'then all goes on');
	is_sql(delivered('rare'), '3', 'with that event');
};

scenario 'a changed definition starts from the position in effect' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	settle();
	append_events(2);
	settle();
	sql(q{SELECT create_subscription('Rare', 'rare', replace => true)});
	append_events(1);
	becomes(delivered('rare'), '3', 'what a wait called applied is not applied later');
};

scenario 'so does a new upcaster' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	append_events(2);
	sql(q{SELECT wait_for_non_stale(); SELECT create_upcaster('noted', 'other')});
	append_events(1);
	becomes(delivered('rare'), '3', 'it applies to the events after it');
};

scenario 'another writer is still told from a lazy position' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	sql($OTHER);
	settle();
	append_events(3);
	becomes(progression('Rare'), 'Rare:All=4', 'the position is recorded');
	append_events(2);
	sql(q{UPDATE es.mt_event_progression SET last_seq_id = 9, last_updated = '2020-01-01' WHERE name = 'Rare:All'});
	append_events(4);
	becomes(shard('Rare:All', 'last_conflict_at IS NOT NULL'), 't', 'its move is noticed');
};

scenario 'a late event in a range that was passed lazily' => sub {
	new_store(append_mode => 'rich');
	subscribe('Rare', q{event_types => '{noted}'});
	sql(qq{SELECT nextval('es.mt_events_sequence'); $OTHER});
	becomes(progression('Rare'), 'Rare:All=2', 'the hole is passed');
	stop_polling();
	sql('SELECT insert_event(1)');
	becomes(delivered('rare'), '1', 'and its event delivered');
};

scenario 'an old snapshot does not make positions dearer to find' => sub {
	new_store();
	subscribe('Audit', 'paused => true');
	my $reader = begin_transaction('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM es.mt_streams');
	sql(q{SELECT create_subscription('Audit', 'audit', paused => true, batch_size => 1, replace => true)});
	append_events(2000);
	sql('CALL catch_up()');

	my $blocks = q{
		SELECT pg_stat_force_next_flush() \g /dev/null
		SELECT heap_blks_hit FROM pg_statio_all_tables WHERE relname = 'shard_state'};
	my $before = sql($blocks);
	append_events(100);
	sql('CALL catch_up()');
	cmp_ok(sql($blocks) - $before, '<', 3000, 'a batch reads a few pages, not all that hold old versions');
	exact('audit', 'and finds the right one');
};

scenario 'no position is in effect while the definition is being changed' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	settle();
	my $change = begin_transaction(q{SELECT create_subscription('Rare', 'rare', replace => true)});
	append_events(1);
	await('mark = 1 FROM high_water');
	is_sql(q{SELECT wait_for_non_stale('Rare', timeout => '50ms', raise => false)}, 'f', 'a wait goes on');
	end_transaction($change);
	exact('rare', 'until the new definition has taken the event');
};

scenario 'a row that is deleted after a hole was passed' => sub {
	new_store(append_mode => 'rich');
	subscribe('Rare', q{event_types => '{noted}'});
	becomes(progression('Rare'), 'Rare:All=0', 'the shard starts');
	sql(qq{SELECT nextval('es.mt_events_sequence'); $OTHER});
	becomes(progression('Rare'), 'Rare:All=2', 'and passes the hole');
	sql(q{BEGIN; DELETE FROM es.mt_event_progression WHERE name = 'Rare:All'; SELECT insert_event(1); COMMIT});
	append_events(1);
	becomes(delivered('rare'), '1 3', 'the late event comes once');
};

scenario 'a lazy shard between two others' => sub {
	new_store(tenancy => 'conjoined');
	recorder('head');
	sql(q{SELECT create_projection('Head', 'head', tables => '{head}', on_error => 'pause')});
	subscribe('Rare', q{event_types => '{other}', after => '{Head}', paused => true});
	append_events(3, 't');
	settle('Head');
	set_trap('head', 1);
	sql(q{SELECT rebuild('Head', tenant => 't'); SELECT resume('Rare')});
	is_sql(shard('Rare:All', 'last_seq_id'), '0', 'does not overtake the rebuild of a tenant');
};

scenario 'a shard without events joins again' => sub {
	my $commits = q{SELECT count(DISTINCT xmin::text) FROM es.mt_event_progression WHERE name ~ ':All'};
	my $seq_id = 1;

	new_store();
	configure('projection_daemon.heartbeat_interval', '0');
	subscribe($_, q{event_types => '{other}'}) for qw(One Two);
	await(q{count(*) = 2 FROM es.mt_event_progression WHERE name ~ ':All'});
	my $holder = freeze_position('One');
	append_events(1);
	becomes(progression('Two'), 'Two:All=1', 'the other is not held up by its locked row');
	end_transaction($holder);
	while ($seq_id++ < 10)
	{
		append_events(1);
		await("count(*) = 2 FROM es.mt_event_progression WHERE last_seq_id = $seq_id AND name ~ ':All'");
		last if sql($commits) eq '1';
	}
	is_sql($commits, '1', 'later they share a commit');
};

scenario 'an event of a type that is upcast to one which it takes' => sub {
	new_store();
	subscribe('Rare', q{event_types => '{other}'});
	sql(qq{$OTHER; SELECT append('s', 'unrelated', '{}')});
	settle();
	sql(q{SELECT create_upcaster('noted', 'other')});
	for my $seq_id (3 .. 5)
	{
		append_events(1);
		becomes(delivered('rare'), join(q{ }, 1, 3 .. $seq_id), 'reaches it by itself');
	}
};

done_testing();
