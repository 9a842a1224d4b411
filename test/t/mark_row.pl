# What the HighWaterMark rows tell .NET, beside holes.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

my $draw = q{SELECT nextval('es.mt_events_sequence');};
my $row = progression('HighWaterMark');
my $dotnet_shard = q{INSERT INTO es.mt_event_progression (name, last_seq_id) VALUES ('Theirs:All', 1);};

sub running_store
{
	my (%options) = @_;

	new_store(%options);
	subscribe('Audit');
	append_events(1, $options{tenants} && 'a');
	settle();
	return;
}

sub roll_back
{
	my ($tenant) = @_;
	return sql('BEGIN;' . append_sql(1, $tenant) . 'ROLLBACK');
}

scenario q{a tenant's row names an event} => sub {
	running_store(tenants => ['a']);
	roll_back('a');
	becomes(shard('Audit:All:a', 'last_seq_id'), 2, 'our shard passes a number that was rolled back');
	is_sql($row, 'HighWaterMark:a=1', 'the row does not');
	append_events(1, 'a');
	becomes($row, 'HighWaterMark:a=3', 'until an event follows');
};

scenario 'so does the row of a store on which an old daemon may run' => sub {
	running_store(append_mode => 'quick');
	sql($dotnet_shard . 'ALTER TABLE es.mt_event_progression DROP failure_category');
	roll_back();
	becomes(shard('Audit:All', 'last_seq_id'), 2, 'our shard passes a number that was rolled back');
	is_sql($row, 'HighWaterMark=1', 'the row does not');
	sql(q{DELETE FROM es.mt_event_progression WHERE name = 'Theirs:All'});
	becomes($row, 'HighWaterMark=2', q{unless there is no such daemon: Marten's wait needs the number});
};

scenario 'a later Marten gets the number too' => sub {
	running_store(append_mode => 'quick');
	sql($dotnet_shard);
	roll_back();
	becomes($row, 'HighWaterMark=2', 'as from its own daemon');
};

for my $ending ('COMMIT', 'ROLLBACK')
{
	scenario "the row waits for a transaction that may bring a loose number: $ending" => sub {
		running_store();
		sql($draw . append_sql(1));
		my $slow = begin_transaction('SELECT 1');
		becomes(delivered('audit'), '1 3', 'our shard goes on after gap_grace');
		await("xact_start < now() - interval '3.5 s' FROM pg_stat_activity WHERE pid = $slow->{pid}");
		is_sql($row, 'HighWaterMark=1', 'the row stays');
		restart_workers();
		end_transaction($slow, "SELECT insert_event(2, 'rich'); $ending");
		becomes($row, 'HighWaterMark=3', 'until it has ended');
	};
}

scenario 'and for one that is prepared' => sub {
	running_store();
	sql($draw . append_sql(1));
	becomes(delivered('audit'), '1 3', 'our shard goes on');
	sql(q{BEGIN; SELECT insert_event(2, 'rich'); PREPARE TRANSACTION 'late'});
	await(q{prepared < now() - interval '3.5 s' FROM pg_prepared_xacts});
	is_sql($row, 'HighWaterMark=1', 'the row stays');
	sql(q{ROLLBACK PREPARED 'late'});
	becomes($row, 'HighWaterMark=3', 'until it has ended');
};

scenario 'but not for one that has been idle since before the hole' => sub {
	my $idle = begin_transaction('SELECT 1');
	running_store();
	stop_polling();
	roll_back();
	append_events(1);
	becomes($row, 'HighWaterMark=3', 'the row passes the hole without a poll');
	end_transaction($idle);
};

scenario 'an unbroken run is published with the mark' => sub {
	running_store();
	append_events(500);
	becomes('SELECT mark FROM projection_daemon.mark_state', 501, 'the mark jumps');
	is_sql($row, 'HighWaterMark=501', 'and so does the row');
};

done_testing();
