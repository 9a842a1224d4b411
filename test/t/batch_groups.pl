# Shards of a lane share a transaction, and one in trouble leaves it.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

my @NAMES = qw(A B C);

# How many transactions wrote the recorders' rows for an event.
sub commits
{
	my ($seq_id, @tables) = @_;

	return 'SELECT count(DISTINCT xmin::text) FROM ('
	  . join(' UNION ALL ', map { "SELECT xmin FROM $_ WHERE seq_id = $seq_id" } @tables) . ') AS r';
}

# Appends until the recorders take an event in one transaction.  A busy machine can part them for a while.
sub share_again
{
	my ($name, @tables) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	for (1 .. 50)
	{
		append_events(1);
		settle();
		return pass($name) if sql(commits('(SELECT max(seq_id) FROM es.mt_events)', @tables)) eq '1';
	}
	return fail($name);
}

sub three_in_step
{
	new_store();
	subscribe($_) for @NAMES;
	share_again('they share a commit', @NAMES);
	sql(q{SELECT append('s', 'noted', '{}') FROM generate_series((SELECT max(seq_id) FROM es.mt_events) + 1, 60)});
	settle();
	return;
}

scenario 'eighty shards that all take an event need a few transaction ids' => sub {
	new_store();
	recorder('audit');
	sql(q{SELECT create_subscription('S' || n, 'audit') FROM generate_series(1, 80) n});
	for (1 .. 20)
	{
		append_events(1);
		settle();
	}
	is_sql('SELECT count(*), count(DISTINCT (shard, seq_id)) FROM audit', '1600|1600', 'each gets each event once');
	is_sql('SELECT min(n) FROM (SELECT count(DISTINCT xmin::text) AS n FROM audit GROUP BY seq_id) AS c',
		'3', 'one for each 32 shards, and no subtransaction has any');
};

scenario 'a shard that fails' => sub {
	three_in_step();
	set_trap('b', 61);
	append_events(2);
	exact($_, "$_ is not undone") for qw(a c);
	is_sql(letters('B'), '61', 'the event is its dead letter');
	is_sql('SELECT sum(dead_letters), sum(errors_total) FROM shards WHERE projection <> $$B$$', '0|0', 'and nobody else is blamed');
	share_again('it joins again', @NAMES);
};

scenario 'a shard that is blocked' => sub {
	three_in_step();
	my $gate = close_gate('b', 61);
	for my $seq_id (61, 62)
	{
		append_events(1);
		becomes("SELECT (SELECT max(seq_id) FROM a), (SELECT max(seq_id) FROM c)", "$seq_id|$seq_id", 'the others go on');
	}
	await_gate();
	end_transaction($gate);
	exact($_, "$_ has each event once") for @NAMES;
	is_sql('SELECT sum(errors_total) FROM shards', '0', 'leaving is no failure');
	share_again('it joins again', @NAMES);
};

for my $case (
	[ 'is slow', 'SELECT pg_sleep(0.1) FROM generate_series(1, 6000)' ],
	[
		'traps the cancel',
		'DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(0.2); EXIT; EXCEPTION WHEN query_canceled THEN EXIT; END; END LOOP; PERFORM pg_sleep(600); END $$'
	])
{
	scenario "a shard that $case->[0]" => sub {
		three_in_step();
		set_trap('b', 61, $case->[1]);
		append_events(1);
		becomes('SELECT (SELECT max(seq_id) FROM a), (SELECT max(seq_id) FROM c)', '61|61', 'the others do not wait');
		is_sql('SELECT max(seq_id) FROM b', '60', 'while it is still at work');
		clear_traps();
		restart_workers();
		exact($_, "$_ has each event once") for @NAMES;
	};
}

scenario 'a call that cannot be interrupted has until its timeout' => sub {
	three_in_step();
	set_trap('b', 61, q{COPY (SELECT) TO PROGRAM 'trap "" INT; sleep 3'});
	append_events(1);
	settle();
	is_sql('SELECT sum(errors_total) FROM shards', 0, 'no worker is ended');
	exact('b', 'and the event is applied once');
};

scenario 'a deferred constraint fails one shard' => sub {
	three_in_step();
	sql('CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
	set_trap('b', 61, 'INSERT INTO once VALUES (1), (1)');
	append_events(1);
	exact($_, "$_ is not undone") for qw(a c);
	is_sql('SELECT projection, seq_id, sqlstate FROM dead_letters', 'B|61|23505', 'and is its dead letter');
};

scenario 'a shard that ends its worker' => sub {
	three_in_step();
	set_trap('b', 61, 'SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600)');
	append_events(1);
	becomes(shard('B:All', 'agent_status'), 'Paused', 'is paused');
	becomes('SELECT (SELECT max(seq_id) FROM a), (SELECT max(seq_id) FROM c)', '61|61', 'the others go on');
	is_sql(q{SELECT sum(errors_total) FROM shards WHERE projection <> 'B'}, '0', 'without blame');
};

scenario 'each runs as its owner, with its settings' => sub {
	new_store();
	sql(q{
		CREATE TABLE who (shard text, role text, zone text, seq_id bigint);
		CREATE FUNCTION who(e event) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO who VALUES (current_shard(), current_user, current_setting('timezone'), e.seq_id);
			PERFORM set_config('timezone', 'Asia/Tokyo', false);
		END $$;
		CREATE ROLE ann; CREATE ROLE bob;
		GRANT INSERT ON who TO ann, bob;
		GRANT USAGE ON SCHEMA es, projection_daemon TO ann, bob;
		GRANT SELECT ON es.mt_events TO ann, bob;
		SET ROLE ann; SET timezone = 'Europe/Oslo'; SELECT create_subscription('Ann', 'who', event_types => '{noted}');
		SET ROLE bob; SET timezone = 'America/Lima'; SELECT create_subscription('Bob', 'who');
		RESET ROLE; RESET timezone;
		CREATE VIEW who_ann AS SELECT xmin, seq_id FROM who WHERE role = 'ann';
		CREATE VIEW who_bob AS SELECT xmin, seq_id FROM who WHERE role = 'bob'});
	share_again('in one transaction', qw(who_ann who_bob));
	is_sql(
		'SELECT DISTINCT shard, role, zone FROM who ORDER BY 1',
		"Ann:All|ann|Europe/Oslo\nBob:All|bob|America/Lima",
		'nothing leaks from one to the next');
	sql(q{SELECT drop_projection(name) FROM projections; DROP OWNED BY ann, bob; DROP ROLE ann, bob});
};

scenario 'backlogs share a read, each from its own position' => sub {
	new_store();
	sql(q{SELECT count(append('s' || n % 3000, 'k' || n % 3, '{}')) FROM generate_series(1, 30000) n});
	sql(join q{}, map { qq{
		CREATE TABLE t$_ (id text PRIMARY KEY, n int DEFAULT 0, last bigint);
		SELECT create_table_projection('T$_', 't$_', '{"k$_": "n = n + 1, last = e.seq_id"}', start_sequence => 3000 * $_, paused => true);} } 0 .. 2);
	sql('SELECT resume(name) FROM projections');
	settle();
	is_sql("SELECT sum(n), max(last) FROM t$_", (10_000 - 1000 * $_) . '|' . (30_000 - (3 - $_) % 3), "T$_ has its events") for 0 .. 2;
};

scenario 'a handler updates a row that a fold of its group has loaded' => sub {
	new_store();
	sql(q{
		CREATE TABLE totals (id text PRIMARY KEY, n int DEFAULT 0);
		CREATE FUNCTION bonus(e event) RETURNS void LANGUAGE sql AS $$ UPDATE totals SET n = n + 100 $$;
		INSERT INTO totals VALUES ('s', 0);
		SELECT create_table_projection('A', 'totals', '{"noted": "n = n + 1"}', keep_rows => true);
		SELECT create_subscription('B', 'bonus')});
	for (1 .. 5)
	{
		append_events(1);
		settle();
	}
	is_sql('SELECT n FROM totals', '505', 'no update is lost');
};

scenario 'a cursor that a handler leaves open' => sub {
	new_store();
	subscribe($_) for qw(A B);
	sql(q{
		CREATE TABLE found (statement text);
		INSERT INTO trap SELECT handler, NULL, n, $a$DO $$ DECLARE c refcursor; BEGIN
			INSERT INTO found SELECT statement FROM pg_cursors WHERE statement = 'SELECT 42';
			OPEN c FOR SELECT 42; END $$ $a$ FROM generate_series(1, 50) n, unnest('{a, b}'::text[]) handler});
	share_again('they share a commit', qw(a b));
	is_sql('SELECT count(*) FROM found', '0', 'but no cursors');
};

done_testing();
