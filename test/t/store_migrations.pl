# A migration that runs beside the workers costs no event, and is never their victim.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

sub create_sums
{
	return sql(q{
		CREATE TABLE sums (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
		SELECT create_table_projection('Sums', 'sums', '{"noted": "n = n + 1"}')});
}

sub await_blocked_worker
{
	return await(q{EXISTS (SELECT FROM pg_stat_activity
		WHERE backend_type = 'projection_daemon worker' AND wait_event_type = 'Lock')});
}

scenario 'a target is copied and swapped while an event waits' => sub {
	new_store();
	create_sums();
	append_events(1);
	settle();

	my $migration = begin_transaction('LOCK sums');
	append_events(1);
	await_blocked_worker();
	end_transaction(
		$migration, q{
		CREATE TABLE copy (LIKE sums INCLUDING ALL); INSERT INTO copy TABLE sums;
		ALTER TABLE sums RENAME TO old; ALTER TABLE copy RENAME TO sums; COMMIT});
	becomes(shard('Sums:All', 'agent_status'), 'Paused', 'the shard stops, since the copy may lack rows');
	sql(q{SELECT resume('Sums')});
	settle();
	append_events(1);
	settle();
	is_sql('SELECT sums.n, old.n FROM sums, old', '3|1', 'events go to the new table');
};

scenario 'calls wait behind a rewrite of the events' => sub {
	new_store();
	recorder('audit');
	subscribe('Stopped', 'paused => true');
	append_events(3);

	my $migration = begin_transaction('LOCK es.mt_events');
	my $wait = launch(q{SELECT wait_for_non_stale('Stopped')});
	my $start = launch(q{SELECT create_subscription('Audit', 'audit', start_from => 'present')});
	await_waiting(2);
	end_transaction($migration, 'ALTER TABLE es.mt_events ADD x float8 DEFAULT random(); COMMIT');
	like($wait->(), qr/is stopped/, 'a wait sees the events that are not applied');
	$start->();
	append_events(1);
	settle();
	is_sql(delivered('audit'), '4', 'a start at the present delivers no history');
};

# Puts a partition that is itself partitioned in the place of a tenant's, or of the whole table.
my %nested = (
	a => q{
		DROP TABLE es.mt_events_a;
		ALTER TABLE es.mt_events DROP CONSTRAINT pkey_mt_events_seq_id_tenant_id;
		DROP INDEX es.pk_mt_events_stream_and_version;
		CREATE TABLE es.middle PARTITION OF es.mt_events FOR VALUES IN ('a') PARTITION BY RANGE (seq_id);},
	q{} => q{
		ALTER SEQUENCE es.mt_events_sequence OWNED BY NONE;
		ALTER TABLE es.mt_events RENAME TO flat;
		CREATE TABLE es.mt_events (LIKE es.flat INCLUDING DEFAULTS) PARTITION BY LIST (is_archived);
		CREATE TABLE es.middle PARTITION OF es.mt_events DEFAULT PARTITION BY RANGE (seq_id);});

for my $tenant ('a', undef)
{
	scenario 'a partition is added to a partition of the events' . ($tenant ? ' of a tenant' : q{}) => sub {
		new_store($tenant ? (tenants => [$tenant]) : ());
		sql('BEGIN;' . $nested{ $tenant // q{} } . q{
			CREATE TABLE es.low PARTITION OF es.middle FOR VALUES FROM (1) TO (3);
			CREATE INDEX ON es.mt_events (seq_id); COMMIT});
		subscribe('Audit');
		append_events(2, $tenant);
		settle();
		stop_polling();
		sql('CREATE TABLE es.high PARTITION OF es.middle FOR VALUES FROM (3) TO (100)');
		stop_polling();
		append_events(2, $tenant);
		becomes(delivered('audit'), '1 2 3 4', 'its events are delivered');
		restart_workers();
		append_events(1, $tenant);
		becomes(delivered('audit'), '1 2 3 4 5', 'and a new worker sees no reset');
	};
}

# The worker waits first, so that its own deadlock check would have come and gone.
for my $case (
	[ 'its target', 'LOCK sums', 'Sums' ],
	[ "its handler's table", 'LOCK audit', 'Audit' ],
	[ 'the dead letters', 'LOCK es.mt_doc_deadletterevent', 'Audit' ])
{
	scenario "a worker that waits for $case->[0] gives way in a deadlock" => sub {
		new_store();
		$case->[2] eq 'Sums' ? create_sums() : subscribe('Audit');
		set_trap('audit', 1) if $case->[1] =~ /deadletter/;
		configure('deadlock_timeout', '50ms');

		my $migration = begin_transaction("SET deadlock_timeout = '5s'; $case->[1]");
		append_events(1);
		await(q{EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE backend_type = 'projection_daemon worker' AND waitstart < clock_timestamp() - interval '100 ms')});
		is(($migration->query('LOCK es.mt_events; SELECT 1'))[0], 1, 'the migration gets its lock');
		end_transaction($migration);
		becomes(shard("$case->[2]:All", 'last_seq_id'), 1, 'and the batch is done afterwards');
	};
}

scenario 'a procedure commits and rolls back while it is being replaced' => sub {
	new_store();
	subscribe('Audit');
	sql(q{
		CREATE PROCEDURE inner_step() LANGUAGE plpgsql AS $$
		BEGIN PERFORM append('s', 'noted', '{}'); COMMIT; DISCARD PLANS; ROLLBACK; END $$;
		CREATE PROCEDURE steps() LANGUAGE plpgsql AS $$
		BEGIN FOR i IN 1 .. 8 LOOP CALL inner_step(); END LOOP; END $$});
	sql('CALL steps()');
	exact('audit', 'its events are delivered');
};

done_testing();
