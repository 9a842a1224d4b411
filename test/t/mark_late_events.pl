# Numbers drawn in one transaction and inserted in another, as by Marten's Rich mode.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();
my $draw = q{SELECT nextval('es.mt_events_sequence');};

# A store with event 1 delivered.  The tests that must not wait give it an hour's grace.
sub running_store
{
	my (%options) = @_;

	new_store(%options);
	subscribe('Audit');
	append_events(1);
	settle();
	return;
}

sub holds_at_one
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_sql(q{SELECT wait_for_non_stale(timeout => '400ms', raise => false); SELECT mark FROM high_water},
		"f\n1", $name);
}

for my $case ([ committed => $draw ], [ prepared => "BEGIN; $draw PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';" ])
{
	scenario "a number drawn by a $case->[0] transaction that wrote no event is waited for" => sub {
		running_store(gap_grace => '1h');
		sql($case->[1] . append_sql(1));
		holds_at_one('the mark stands before the loose number');
		like(sql('SELECT reason FROM high_water'), qr/gap_grace/, 'and says why');
		sql(q{SELECT insert_event(2, 'rich')});
		becomes(delivered('audit'), '1 2 3', 'filling the hole ends the wait, in order');
	};
}

scenario 'a loose number is given up after gap_grace, not before' => sub {
	running_store(gap_grace => '700ms');
	sql('ALTER TABLE audit ADD at timestamptz DEFAULT clock_timestamp()');
	my $drawn_at = sql('SELECT clock_timestamp()');
	sql($draw . append_sql(1));
	becomes("SELECT at >= '$drawn_at'::timestamptz + '700ms' FROM audit WHERE seq_id = 3", 't', 'the next event follows');
};

for my $case ([ committed => $draw ], [ aborted => "BEGIN; $draw ROLLBACK;" ])
{
	scenario "an event that lands after its $case->[0] draw was passed is delivered late, once" => sub {
		running_store();
		subscribe('Behind');
		subscribe('Stopped', 'paused => true');
		sql($case->[1] . append_sql(1));
		settle();
		is_sql(delivered('audit'), '1 3', 'the hole is passed');

		# One shard is live when it lands, one has passed the hole and stands, one has not reached it.
		sql(q{SELECT pause('Behind')});
		sql(q{BEGIN; SELECT insert_event(2, 'late');} . append_sql(1, undef, 'late') . 'COMMIT');
		sql(q{SELECT resume('Behind'), resume('Stopped')});
		append_events(1);
		settle();
		is_sql(delivered('audit'), '1 3 2 4 5', "a live shard gets it ahead of its stream's next event");
		is_sql(delivered('behind'), '1 3 2 4 5', 'so does one that was stopped meanwhile');
		is_sql(delivered('stopped'), '1 2 3 4 5', 'one that had not passed the hole gets it in order');
	};
}

scenario 'a late event needs no later append, and survives a restart' => sub {
	running_store();
	sql($draw x 3 . append_sql(1));
	settle();
	sql(q{SELECT insert_event(3, 'late')});
	becomes(delivered('audit'), '1 5 3', 'one in the middle of a range is delivered');
	$node->restart;
	sql(q{SELECT insert_event(2, 'later'), insert_event(4, 'later')});
	settle();
	is_sql(delivered('audit'), '1 5 3 2 4', 'so are those on either side, before a wait returns');
};

scenario 'a late event is folded once, and can be a dead letter' => sub {
	running_store();
	sql(q{SELECT create_subscription('Audit', 'audit', on_error => 'dead_letter', replace => true)});
	sql(q{
		CREATE TABLE totals (id text PRIMARY KEY, total int NOT NULL DEFAULT 0);
		SELECT create_table_projection('Totals', 'totals', '{"noted": "total = total + 1"}')});
	sql($draw . append_sql(1));
	settle();
	set_trap('audit', 2);
	sql(q{SELECT insert_event(2)});
	append_events(1);
	settle();
	is_sql('TABLE totals', 's|4', 'the fold counts it once');
	is_sql(letters('Audit'), '2', 'a handler that fails on it leaves one letter');
	is_sql(delivered('audit'), '1 3 4', 'and goes on');
};

scenario 'a rewind forgets the holes above its floor' => sub {
	running_store();
	sql($draw . append_sql(1) . $draw . append_sql(1));
	settle();
	sql(q{
		SELECT pause('Audit');
		SELECT rewind('Audit', 3);
		SELECT insert_event(2, 'late'), insert_event(4, 'late');
		SELECT resume('Audit')});
	settle();
	is_sql(delivered('audit'), '1 3 5 2 4 5', 'a late event on either side of the floor comes once');
};

scenario 'a tombstone in a hole is no event' => sub {
	running_store(gap_grace => '1h');
	sql($draw . append_sql(1));
	sql(q{
		BEGIN;
		SELECT insert_event(2, 'mt_tombstone');
		UPDATE es.mt_events SET type = 'tombstone', timestamp = '-infinity' WHERE seq_id = 2;
		COMMIT});
	settle();
	is_sql(delivered('audit'), '1 3', 'it ends the wait and is not delivered');
};

scenario 'a shard remembers its newest thousand holes' => sub {
	running_store();
	sql(q{SELECT nextval('es.mt_events_sequence'), append('s', 'noted', '{}') FROM generate_series(1, 1100)});
	settle();
	is_sql('SELECT count(*), min(first_seq_id), max(last_seq_id) FROM shard_hole', '1000|202|2200', 'the oldest go');
	is_sql(q{SELECT bool_and(expires_at - now() BETWEEN '55min' AND '65min') FROM shard_hole}, 't', 'the rest last an hour');
};

scenario 'a rolled-back append is passed at once' => sub {
	running_store(gap_grace => '1h');
	sql('BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(1));
	becomes(delivered('audit'), '1 3', 'after a rollback');
	sql('BEGIN; SAVEPOINT p;' . append_sql(1) . 'ROLLBACK TO p;' . append_sql(1) . 'COMMIT');
	becomes(delivered('audit'), '1 3 5', 'after a rollback to a savepoint');
};

scenario 'a quick store waits at no hole and remembers none' => sub {
	running_store(gap_grace => '1h', append_mode => 'quick');
	sql($draw . append_sql(1));
	becomes(delivered('audit'), '1 3', 'a number drawn and abandoned is passed');
	is_sql('SELECT count(*) FROM shard_hole', '0', 'for good');
};

scenario 'a rich store waits at every hole' => sub {
	running_store(gap_grace => '1h', append_mode => 'rich');
	sql("BEGIN; $draw ROLLBACK;" . append_sql(1));
	holds_at_one('also at one left by a rollback');
	sql(q{SELECT attach_store('es', append_mode => 'rich', gap_grace => '10ms')});
	becomes(delivered('audit'), '1 3', 'a shorter gap_grace applies to the wait in progress');
};

scenario 'a hole from before a server start is waited for' => sub {
	running_store(gap_grace => '1h');
	sql($draw . append_sql(1));
	$node->restart;
	holds_at_one('though the server has forgotten who drew it');
	sql(q{SELECT insert_event(2, 'rich')});
	becomes(delivered('audit'), '1 2 3', 'its event arrives in order');
};

scenario 'a rewind watches no hole that the mark passed over an hour ago' => sub {
	new_store();
	subscribe('Audit');
	my $hole = 'BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(1);
	sql($hole);
	settle();

	# The history has pairs of a number and a time in microseconds.
	sql(q{UPDATE mark_state SET history[2] = history[2] - 2 * 3600e6});
	sql($hole);
	settle();
	sql(q{SELECT rewind('Audit')});
	settle();
	is_sql('SELECT first_seq_id FROM shard_hole', '3', 'only the recent one');
};

done_testing();
