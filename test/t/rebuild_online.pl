# rebuild(online => true) and verify(), with the workers running.

use strict;
use warnings;

use IPC::Run;
use DaemonTest;
use Test::More;

my $node = start_server('projection_daemon.batch_memory = 1MB');
my $SCRATCH = 'SELECT (SELECT count(*) FROM scratch_state) + (SELECT count(*) FROM scratch_row)';

# Projection "Sums" counts each stream's events in steps of $step, and keeps a
# digest of their order.  A rebuild, but not the live shard, runs into the traps.
sub define
{
	my ($step, @options) = @_;
	my $rule = "n = n + $step, digest = (digest * 31 + e.version) % 1000003, filler = trapped(e.seq_id)";

	return 'SELECT create_table_projection(' . join(', ', q{'Sums', 'sums'}, qq{'{"noted": "$rule"}'}, 'replace => true', @options) . ');';
}

sub set_up
{
	my (%option) = @_;

	new_store(%option);
	sql(q{
		CREATE TABLE sums (tenant_id text, id text, n integer DEFAULT 0, digest bigint DEFAULT 0, filler text,
			PRIMARY KEY (tenant_id, id));
		CREATE FUNCTION spring(seq bigint) RETURNS text LANGUAGE plpgsql AS $$
		BEGIN
			EXECUTE coalesce((SELECT action FROM trap WHERE seq_id = seq), 'SELECT');
			RETURN '';
		END $$;
		CREATE FUNCTION trapped(seq bigint) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			RETURN repeat('x', 2000) || CASE WHEN is_replay() AND seq % 100 = 0 THEN spring(seq) ELSE '' END;
		END $$;} . define(1));
	return;
}

# Appends to so many streams in turn.
sub spread
{
	my ($events, $streams, $tenant) = @_;

	$tenant = defined $tenant ? "'$tenant'" : 'NULL';
	sql("SELECT count(append('s' || n % $streams, 'noted', '{}', $tenant)) FROM generate_series(1, $events) n");
	return settle();
}

sub is_right
{
	my ($step, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	settle();
	is_sql(
		qq{SELECT count(*) FROM sums FULL JOIN (SELECT tenant_id, stream_id AS id, count(*) FROM es.mt_events GROUP BY 1, 2) e
		USING (tenant_id, id) WHERE n IS DISTINCT FROM $step * count}, 0, $name);
	return is_sql(q{SELECT count(*) FROM verify('Sums')}, 0, 'verify agrees');
}

sub start
{
	my (@definition) = @_;

	return sql('BEGIN;' . define(@definition) . q{SELECT rebuild('Sums', online => true); COMMIT});
}

sub finish
{
	return sql(q{SELECT wait_for_rebuild('Sums', timeout => '30s')});
}

# Leaves a rebuild whose rows have all been compared, and that waits to write a row.
sub hold_merge
{
	my (@definition) = @_;
	my $keeper = begin_transaction(q{SELECT FROM sums WHERE id = 's0' FOR UPDATE});

	start(@definition);
	await(q{EXISTS (SELECT FROM shards WHERE waiting_for ~ 'merge')});
	return $keeper;
}

scenario 'the live shard serves, and the rebuild survives a restart' => sub {
	# With less memory a second worker could join in, and reach the gate before the first step has ended.
	configure('projection_daemon.batch_memory', '2MB');
	set_up();
	spread(1500, 1000);
	set_trap('sums', 100, 'SELECT pg_sleep(5)');    # the length of a step
	close_gate('sums', 1500);
	start(2);
	await_gate();
	sql(q{SELECT append('new', 'noted', '{}')});
	becomes(q{SELECT n FROM sums WHERE id = 'new'}, 2, 'a new event is applied meanwhile');
	is_sql(q{SELECT sum(n) FROM sums WHERE id <> 'new'}, 1500, 'the old rows are whole');
	becomes(shard('Sums:All', 'mode, progress > 0 AND progress < 1, eta > interval \'0\''), 'continuous|t|t', 'progress and eta');
	refuses(q{SELECT wait_for_rebuild('Sums', timeout => '1ms')}, qr/57014: timed out/, 'a wait can time out');

	IPC::Run::run([ 'pg_dump', '-d', $node->connstr('postgres') ], '>', \my $dump) or die "pg_dump failed\n";
	unlike($dump, qr/scratch_/, 'a dump has no scratch rows');
	$node->safe_psql('postgres', 'CREATE DATABASE restored');
	$node->safe_psql('restored', $dump);
	is( $node->safe_psql(
			'restored', q{DELETE FROM trap; SELECT resume_after_restore(); SELECT wait_for_rebuild('Sums', timeout => '30s');
			SELECT sum(n) FROM sums}),
		"\nt\n3002",
		'but the rebuild starts again from it');
	$node->safe_psql('postgres', 'DROP DATABASE restored');

	$node->restart;
	is(finish(), 't', 'it ends');
	is_right(2, 'with the new rules applied to all events');
	becomes($SCRATCH, 0, 'no scratch row stays');
};

scenario 'a failure leaves the live rows' => sub {
	set_up();
	spread(200, 10);
	for my $case ([ 'SELECT 1 / 0', qr/22012(?s:.*)event 200 of shard "Sums:All" fails/ ],
		[ q{DO 'BEGIN RAISE disk_full; END'}, qr/53100/ ],
		[ 'SELECT pg_terminate_backend(pg_backend_pid())', qr/workers keep exiting/ ])
	{
		clear_traps();
		set_trap('sums', 200, $case->[0]);
		start(2, q{on_error => 'dead_letter'});
		refuses(q{SELECT wait_for_rebuild('Sums')}, $case->[1], "the wait reports: $case->[0]");
	}
	is_sql(q{SELECT code FROM health()}, 'rebuild_failed', 'so does health()');
	clear_traps();

	sql(q{INSERT INTO sums VALUES ('*DEFAULT*', 'stray');
		CREATE TABLE remarks (tenant_id text, id text, FOREIGN KEY (tenant_id, id) REFERENCES sums ON DELETE CASCADE);
		INSERT INTO remarks VALUES ('*DEFAULT*', 'stray')});
	start(2);
	refuses(q{SELECT wait_for_rebuild('Sums')}, qr/would change table public.remarks/, 'a merge changes no other table');
	sql('DROP TABLE remarks');

	my $keeper = close_gate('sums', 100);
	start(2);
	await_gate();
	sql('DELETE FROM es.mt_events WHERE seq_id = 150');
	end_transaction($keeper);
	refuses(q{SELECT wait_for_rebuild('Sums')}, qr/history is gone/, 'nor does it follow a deletion of events');

	is_sql('SELECT sum(n) FROM sums', 200, 'the rows are as they were');
	becomes($SCRATCH, 0, 'no scratch row stays');

	my $join = q{SELECT create_composite('Both', '{Sums,Audit}')};
	subscribe('Audit');
	settle();
	refuses($join, qr/online rebuild of "Sums" has failed/, 'a composite does not hide the failure');
	is_sql(q{SELECT cancel_rebuild('Sums'); SELECT count(*) FROM health()}, "f\n0", 'a cancel dismisses it');
	is(error_of($join), q{}, 'and then the composite can be made');
};

scenario 'what happens between the comparison and the merge' => sub {
	set_up();
	spread(20, 10);
	my $keeper = hold_merge(2);
	sql(q{SELECT cancel_rebuild('Sums')});
	end_transaction($keeper);
	is_sql("SELECT sum(n), ($SCRATCH) FROM sums", '20|0', 'a cancel leaves the rows, and no scratch');

	my $late = sql(q{SELECT nextval('es.mt_events_sequence')});
	sql(q{SELECT append('s1', 'noted', '{}')});
	settle();
	$keeper = hold_merge(3);
	sql("SELECT insert_event($late, 's2'), append('s3', 'noted', '{}'), append('new', 'noted', '{}')");
	settle();
	end_transaction($keeper);
	finish();
	is_right(3, 'new events and a late one are kept');

	$keeper = hold_merge(4);
	sql(define(5));
	end_transaction($keeper);
	finish();
	is_right(5, 'a replace makes it start again');

	$keeper = hold_merge(6, 'include_archived => false');
	sql(q{SELECT append('s4', 'noted', '{}')});
	settle();
	sql(q{UPDATE es.mt_events SET is_archived = true WHERE stream_id = 's4'});
	end_transaction($keeper);
	finish();
	sql('UPDATE es.mt_events SET is_archived = false');
	is_right(6, 'a row whose stream is archived meanwhile is not left half done');

	sql(q{UPDATE sums SET n = 0 WHERE id = 's0'});
	end_transaction(hold_merge(6), 'TRUNCATE sums; COMMIT');
	finish();
	is_right(6, 'a TRUNCATE makes it start again');

	sql(q{CREATE FUNCTION step() RETURNS integer LANGUAGE plpgsql AS 'BEGIN RETURN 7; END'});
	$keeper = hold_merge('step()');
	sql(q{CREATE OR REPLACE FUNCTION step() RETURNS integer LANGUAGE plpgsql AS 'BEGIN RETURN 8; END'});
	end_transaction($keeper);
	finish();
	is_right(8, 'so does a replaced function');

	end_transaction(hold_merge(1), 'ALTER TABLE sums ALTER digest SET DEFAULT 5; COMMIT');
	finish();
	is_right(1, 'and a changed default');
};

scenario 'tenants of a partitioned store' => sub {
	set_up(tenants => [qw(a b c)]);
	spread(30, 10, $_) for qw(a b);
	sql(q{UPDATE sums SET n = 0; SELECT rebuild('Sums', 'a', online => true); SELECT wait_for_rebuild('Sums', 'a')});
	is_sql(q{SELECT tenant_id, count(*) FROM verify('Sums') GROUP BY 1}, 'b|10', 'one tenant');
	start(2);
	finish();
	is_right(2, 'all of them');
	is_sql('SELECT count(DISTINCT xmin::text) FROM sums', 1, 'in one transaction');
};

scenario 'a merge that cannot go on' => sub {
	set_up();
	spread(200, 10);
	sql('CREATE SEQUENCE reads');
	set_trap('sums', 100, q{SELECT nextval('public.reads')});
	my $keeper = hold_merge(2);
	my $tries = 'SELECT xact_rollback FROM pg_stat_database WHERE datname = current_database()';
	await("($tries) > " . (sql($tries) + 2));
	is_sql('SELECT last_value FROM reads', 1, 'one that waits for a lock does not read the history again');
	end_transaction($keeper);
	finish();

	sql(q{
		CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(60); RETURN NULL; END';
		CREATE TRIGGER linger AFTER UPDATE ON sums EXECUTE FUNCTION linger()});
	start(3, q{timeout => '1s'});
	refuses(q{SELECT wait_for_rebuild('Sums', timeout => '30s')}, qr/timeout of 1000 ms/, 'one that takes too long ends at the timeout');
};

scenario 'under load' => sub {
	my $seed = $ENV{PG_TEST_SEED} // 1;

	note "seed $seed";
	set_up();
	spread(900, 900);
	my $script = $node->basedir . '/append.sql';
	PostgreSQL::Test::Utils::append_to_file($script,
		qq{\\set n random(0, 499) * 2 + :client_id\nSELECT append('s' || :n, 'noted', '{}');\n});
	my $writers = IPC::Run::start(
		[ qw(pgbench -n -c 2 -R 200 -T 600 -f), $script, "--random-seed=$seed", $node->connstr('postgres') ], '>&', \my $output);

	for my $step (2 .. 4)
	{
		is_sql(q{SELECT count(*) FROM verify('Sums')}, 0, 'verify raises no false alarm');
		sql("UPDATE sums SET digest = -1 WHERE id = 's$step'");
		start($step);
		finish();
	}
	$writers->kill_kill;
	await(q{count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'});
	is_right(4, 'each event counts once');
};

$node->stop;
done_testing();
