# When a batch ends, and when it need not.

use strict;
use warnings;

use DaemonTest;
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

scenario 'a fold whose rules may keep memory is bounded by its events' => sub {
	configure('projection_daemon.batch_memory', '64kB');
	new_store();
	sql(q{
		SELECT count(append('s', 'noted', jsonb_build_object('Text', repeat('x', 1000)))) FROM generate_series(1, 300);
		CREATE TABLE told (id text PRIMARY KEY, void text, first xid8 DEFAULT pg_current_xact_id(), last xid8);
		SELECT create_table_projection('Told', 'told', paused => true,
			rules => $${"noted": "void = pg_notify('c', e.data::text), last = pg_current_xact_id()"}$$);
		CALL catch_up()});
	is_sql('SELECT first < last FROM told', 't', 'so it takes several batches');
};

scenario 'a fold writes no more rows at once than its timeout allows' => sub {
	new_store();
	sql(q{
		SELECT count(append('s', 'noted', '{}')) FROM generate_series(1, 9000);
		CREATE TABLE numbers (id bigint PRIMARY KEY, note text);
		CREATE TABLE writes (rows bigint);
		CREATE FUNCTION count_rows() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN INSERT INTO writes SELECT count(*) FROM added; RETURN NULL; END';
		CREATE TRIGGER count_rows AFTER INSERT ON numbers REFERENCING NEW TABLE AS added EXECUTE FUNCTION count_rows();
		SELECT create_table_projection('Numbers', 'numbers', '{"noted": "note = NULL"}', 'e.seq_id', timeout => '200ms')});
	becomes('SELECT sum(rows), max(rows) < 4096 FROM writes', '9000|t', 'fewer than a statement could take');
};

# The row is too large for its index, which shows only when it is written.
scenario 'an error in writing is narrowed down once' => sub {
	new_store();
	sql(q{
		SELECT count(append('s' || i, 'noted', jsonb_build_object('Text', CASE i
			WHEN 600 THEN (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n) ELSE 'x' END)))
		FROM generate_series(1, 1000) i;
		CREATE TABLE texts (id text PRIMARY KEY, value text);
		CREATE INDEX ON texts (value);
		CREATE SEQUENCE tries;
		SELECT create_table_projection('Texts', 'texts', paused => true,
			rules => $${"noted": "value = (e.data->>'Text') || left(nextval('tries')::text, 0) || pg_sleep(0.001)"}$$);
		CALL catch_up()});
	is_sql(letters('Texts'), '600', 'to its event');
	cmp_ok(sql('SELECT last_value FROM tries'), '<', 2500, 'and each event is tried about twice at most');
};

scenario 'an array is as long as batch_size says' => sub {
	new_store();
	sql(append_sql(5000) . q{
		CREATE TABLE arrays (events int, sum bigint);
		CREATE FUNCTION measure(events event[]) RETURNS void LANGUAGE sql AS
			'INSERT INTO arrays SELECT count(*), sum(seq_id) FROM unnest(events)';
		SELECT create_subscription('Arrays', 'measure', batch_size => 4500, paused => true);
		CALL catch_up()});
	is_sql('SELECT * FROM arrays ORDER BY 1 DESC', "4500|10127250\n500|2375250", 'beyond the usual chunk');
};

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
