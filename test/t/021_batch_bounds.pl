# When a batch ends, and when it need not.

use strict;
use warnings;

use Scenario;
use Test::More;

start_server();

my %waits = (
	'a migration of the events table' => 'LOCK es.mt_events',
	'DDL on a table that the handler writes' => 'LOCK audit IN SHARE MODE',
	'an update of a row that the handler has changed' => 'UPDATE tally SET n = n');

# A batch that went on would stand at the second gate, with its locks.
for my $waiter (sort keys %waits)
{
	scenario "a batch ends for $waiter" => sub {
		new_store();
		subscribe('Audit');
		sql('CREATE TABLE tally AS SELECT 0 AS n');
		set_trap('audit', 1, 'UPDATE tally SET n = n + 1');
		my $gate = close_gate('audit', 1);
		my $second_gate = begin_transaction('SELECT pg_advisory_xact_lock(2)');
		set_trap('audit', 2, 'SELECT pg_advisory_xact_lock_shared(2)');
		append_events(10);
		await_gate();

		my $statement = launch("BEGIN; $waits{$waiter}; SELECT count(*) FROM audit");
		await_waiting();
		end_transaction($gate);
		is($statement->(), '1', 'after the event in hand');
		end_transaction($second_gate);
		exact('audit', 'and the next one goes on from there');
	};
}

scenario 'a fold that writes once is bounded by its rows, not by the events that it has read' => sub {
	configure('projection_daemon.batch_memory', '64kB');
	new_store();
	sql(q{SELECT count(append('s' || i % 3, 'noted', jsonb_build_object('Text', repeat('x', 1000))))
		FROM generate_series(1, 300) i});
	sql(qq{
		CREATE TABLE $_ (id text PRIMARY KEY, bytes int DEFAULT 0, first xid8 DEFAULT pg_current_xact_id(), last xid8);})
	  for qw(once each);
	sql('CREATE UNIQUE INDEX ON each (bytes, id)');
	sql(qq{
		SELECT create_table_projection('$_', '$_', paused => true,
			rules => \$\${"noted": "bytes = bytes + length(e.data->>'Text'), last = pg_current_xact_id()"}\$\$)})
	  for qw(once each);
	sql('CALL catch_up()');

	is_sql('SELECT sum(bytes), bool_and(first = last) FROM once', '300000|t', 'so it takes them in one batch');
	is_sql('SELECT sum(bytes), bool_or(first = last) FROM each', '300000|f', 'unlike one that writes each event');
};

done_testing();
