# Retrying a dead letter applies it once and never moves the position.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

my $retry = q{SELECT outcome FROM retry_dead_letters('Audit')};

sub letter_at_seven
{
	new_store();
	subscribe('Audit', q{on_error => 'dead_letter'});
	set_trap('audit', 7);
	append_events(100);
	settle();
	clear_traps();
	return;
}

# Runs a statement against a retry that stands in the handler, and returns both outputs.
sub race_with_retry
{
	my ($statement) = @_;
	my $gate = close_gate('audit', 7);

	my $first = launch($retry);
	await_gate();
	my $second = launch($statement);
	await_waiting(2);
	end_transaction($gate);
	return [ $first->(), $second->() ];
}

scenario 'a rewind waits for a retry' => sub {
	letter_at_seven();
	is_deeply(race_with_retry(q{SELECT previous_seq_id, dead_letters_deleted FROM rewind('Audit', 5)}),
		[ 'applied', '100|0' ], 'and finds the letter gone');
	settle();
	is_sql('SELECT count(*) FROM audit WHERE seq_id BETWEEN 6 AND 8 GROUP BY seq_id',
		"2\n2\n2", 'the event is delivered as often as its neighbours');
};

scenario 'a retry waits for a rewind' => sub {
	letter_at_seven();
	my $rewind = begin_transaction(q{SELECT rewind('Audit', 5)});
	my $late = launch($retry);
	await_waiting();
	end_transaction($rewind);
	is($late->(), q{}, 'and finds the letter gone');
	settle();
	is_sql('SELECT count(*) FROM audit WHERE seq_id = 7', '1', 'the replay alone applies the event');
};

scenario 'letters are retried in order while the shard runs on' => sub {
	new_store();
	subscribe('Audit', q{on_error => 'dead_letter'});
	set_trap('audit', $_) for 2, 9, 10, 11;
	append_events(11);
	settle();
	sql(q{DELETE FROM trap; SELECT discard_dead_letters('Audit', id => id) FROM dead_letters WHERE seq_id = 11});
	is_sql("BEGIN; $retry; ROLLBACK", "applied\napplied\napplied", 'a retry can be rolled back');
	sql($retry . ';' . append_sql(1));
	settle();
	is_sql(delivered('audit'), '1 3 4 5 6 7 8 2 9 10 12', 'each comes once, and a discarded one never');
};

scenario 'a skipped late event is not retried before its shard has passed it' => sub {
	new_store();
	subscribe('Audit', q{on_error => 'pause'});
	set_trap('audit', 2);
	sql(append_sql(1) . 'BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(1));
	settle();
	sql(q{SELECT insert_event(2, 'late')});
	await(q{failed_seq_id = 2 FROM shards});
	is_sql("BEGIN; SELECT FROM skip_event('Audit', 2); DELETE FROM trap; $retry; COMMIT", 'refused', 'at first it is refused');
	settle();
	is_sql($retry, 'applied', 'later it is applied');
	exact('audit', 'once');
};

done_testing();
