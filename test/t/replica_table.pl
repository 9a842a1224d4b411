# A subscriber serves the table of a publisher that does not have the extension.

use strict;
use warnings;

use DaemonTest qw(start_node use_server error_of eventually);
use IPC::Run qw(start);
use Replication qw(start_publisher copy_schema subscribe await_copy record is_in_order);
use Test::More;

my $publisher = start_publisher("logical_decoding_work_mem = 64kB\n");
my $node = start_node(
	'subscriber', q{
	search_path = 'public, projection_daemon'
	wal_retrieve_retry_interval = 50ms
	max_replication_slots = 10
	max_worker_processes = 16
	projection_daemon.poll_interval = 10min
	});
use_server($node);
my $parallel = $node->safe_psql('postgres', 'SHOW server_version_num') >= 160_000;
my $ATTACH = q{SET ROLE app; SELECT attach_table('outbox', 'seq_id = id, stream_id = stream, version = version, data = payload')};
my $HEALTH = q{SET ROLE app; SELECT string_agg(code, ' ' ORDER BY code) FROM health()};

sub there { return $publisher->safe_psql('postgres', shift) }
sub here { return $node->safe_psql('postgres', shift) }

sub is_exact
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_in_order($node, there('SELECT sum(version) FROM streams'), $name);
}

sub begin_there
{
	my ($statements) = @_;
	my $session = $publisher->background_psql('postgres');

	$session->query_safe("BEGIN; $statements");
	return $session;
}

# Each stream's events lie in both partitions, and against their order in the heap.
there(
	q{
	CREATE TABLE outbox (id bigserial, stream int, version int, payload jsonb, shelf int DEFAULT 0, PRIMARY KEY (id, shelf))
		PARTITION BY LIST (shelf);
	CREATE TABLE shelf_0 PARTITION OF outbox FOR VALUES IN (0);
	CREATE TABLE shelf_1 PARTITION OF outbox FOR VALUES IN (1);
	CREATE TABLE streams (id int PRIMARY KEY, version int DEFAULT 0);
	INSERT INTO streams SELECT generate_series(1, 20);
	CREATE FUNCTION put(s int, events int DEFAULT 1, shelf int DEFAULT 0) RETURNS bigint LANGUAGE sql AS $$
		WITH next AS (UPDATE streams SET version = version + events WHERE id = s RETURNING version),
		added AS (INSERT INTO outbox (stream, version, payload, shelf)
			SELECT s, v, '{}', shelf FROM next, generate_series(version - events + 1, version) v RETURNING id)
		SELECT max(id) FROM added $$;
	SELECT put(s, 10) FROM generate_series(1, 10) s;
	UPDATE outbox SET payload = '{"masked": true}' WHERE version < 4;
	UPDATE outbox SET shelf = 1 WHERE version % 2 = 0;
	CREATE PUBLICATION events FOR TABLE outbox});
copy_schema($publisher->connstr('postgres'), $node->connstr('postgres'), qw(-t outbox -t shelf_*));

here(q{CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app;
	ALTER TABLE outbox OWNER TO app; ALTER TABLE shelf_0 OWNER TO app; ALTER TABLE shelf_1 OWNER TO app});
here($ATTACH);
here(subscribe($publisher->connstr('postgres'), 'events', 'enabled = false', 'streaming = ' . ($parallel ? 'parallel' : 'on')));
is(here($HEALTH), 'not_attached_as_replica', 'a store that was attached before the subscription is reported');
like(error_of($ATTACH), qr/which was not subscribed/, 'and does not change its numbers in passing');
like(
	error_of("BEGIN; SELECT detach_store('outbox'); ALTER TABLE outbox DROP CONSTRAINT outbox_pkey; CREATE INDEX ON outbox (id); $ATTACH"),
	qr/has no primary key/, 'a copy in which replication would no longer find rows is refused');
here("SELECT detach_store(); $ATTACH;" . record());
is(here('SELECT kind, replica FROM stores'), 'table|t', 'a subscribed table is recognized');
is(here($HEALTH), 'not_copied subscription_disabled', 'health() says what it waits for');
is(here(q{SELECT wait_for_non_stale(timeout => '10ms', raise => false)}), 'f', 'an empty copy does not count as current');
like(error_of(q{SELECT create_subscription('now', 'see', start_from => 'present')}), qr/no positions yet/, 'nor as the present');

# One partition is copied and streams, while the copy of the other waits for a lock.
my $blocker = $node->background_psql('postgres');
here(q{
	CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
	CREATE TRIGGER gate BEFORE INSERT ON shelf_1 FOR EACH ROW EXECUTE FUNCTION gate();
	ALTER TABLE shelf_1 ENABLE ALWAYS TRIGGER gate});
$blocker->query_safe('SELECT pg_advisory_lock(1)');
here('ALTER SUBSCRIPTION events ENABLE');
eventually($node, q{SELECT srsubstate FROM pg_subscription_rel WHERE srrelid = 'shelf_0'::regclass}, 'r', 'one partition is ready');
there('SELECT put(1)');
eventually($node, 'SELECT count(projection_daemon_seq_id) FROM outbox', 1, 'an event is streamed into it');
is(here('SELECT mark, reason FROM high_water'), q{0|the subscription's initial copy is not complete}, 'the mark waits');
$blocker->quit;
is_exact('the initial copy comes in order, and before what was streamed meanwhile');
is(here($HEALTH), q{}, 'then all is well');

my $open = begin_there('SELECT put(2)');
there('BEGIN; SELECT put(3); ROLLBACK');
my $number = there('SELECT put(3)');
is(here("SELECT wait_for_non_stale(sequence => $number, timeout => '60s'); SELECT max(version) FROM seen WHERE stream_id = '3'"),
	"t\n11", q{a wait takes the publisher's number, and neither a hole nor an open transaction delays it});
like(error_of("SELECT wait_for_non_stale(sequence => $number - 2, timeout => '50ms')"),
	qr/has not arrived/, 'a lower number that is not committed yet is waited for');
$open->query_safe('COMMIT');
is_exact('the long transaction is delivered when it commits');

# These are larger than the publisher's memory for decoding, so they are sent before they end.
for my $end (qw(COMMIT ROLLBACK))
{
	$open->query_safe('BEGIN; SELECT put(11, 2000); SAVEPOINT s; SELECT put(11, 2000); ROLLBACK TO s; SELECT put(11, 1000)');
	$number = there('SELECT put(4)');
	eventually($node, "SELECT count(*) FROM outbox WHERE id = $number", 1, 'a later transaction overtakes a streamed one');
	eventually($node, q{SELECT count(*) > 0 FROM pg_stat_activity
		WHERE backend_type = 'logical replication parallel worker' AND backend_xid IS NOT NULL}, 't', 'which is applied in parallel')
	  if $parallel;
	$open->query_safe($end);
	is_exact("a streamed transaction that ends in $end");
}
$open->quit;

here(q{SELECT pause('seen')});
there('SELECT put(5, 3)');
there(q{UPDATE outbox SET shelf = 1 - shelf WHERE stream = 5 AND version <> 12; UPDATE outbox SET payload = '{}' WHERE stream = 6;
	DELETE FROM outbox WHERE stream = 7; BEGIN; SELECT put(8); UPDATE outbox SET shelf = 1 WHERE stream = 8; COMMIT});
$number = there('SELECT put(5)');
eventually($node, "SELECT count(*) FROM outbox WHERE id = $number", 1, 'moves, updates and deletes arrive');
here(q{SELECT resume('seen')});
is_exact('they deliver nothing twice, and a moved event that was unread keeps its place');

my $script = $publisher->basedir . '/writer.sql';
PostgreSQL::Test::Utils::append_to_file(
	$script, q{\set s random(1, 10)
	BEGIN; SELECT put(:s, 2, :s % 2);
	\if random(1, 4) = 1
	ROLLBACK;
	\else
	COMMIT;
	\endif
	});
for my $case (
	[ 'a broken connection', sub { there('SELECT pg_terminate_backend(pid) FROM pg_stat_replication') } ],
	[ 'a crash of the subscriber', sub { $node->stop('immediate'); $node->start } ],
	[ 'a restart of the publisher', sub { $publisher->restart } ])
{
	my $before = here('SELECT count(*) FROM seen');
	my $writers = start([ qw(pgbench -n -c 4 -R 1000 -t 200 -f), $script, $publisher->connstr('postgres') ], '>&', \my $output);

	$node->poll_query_until('postgres', "SELECT count(*) > $before FROM seen") or die "nothing arrives\n";
	$case->[1]->();
	$writers->finish;
	is_exact("concurrent writers with rollbacks, across $case->[0]");
}

there('CREATE TABLE shelf_2 PARTITION OF outbox FOR VALUES IN (2); SELECT put(9, 2, 2); SELECT put(9)');
eventually($node, $HEALTH, 'subscription_failing', 'a partition that is missing here is reported');
here('SET ROLE app; CREATE TABLE shelf_2 PARTITION OF outbox FOR VALUES IN (2)');
eventually($node, $HEALTH, 'not_subscribed', 'and then that it is not subscribed');
here(here(q{SELECT remedy FROM health() WHERE code = 'not_subscribed'}));
is_exact('after the remedy its events come, in order');

there('TRUNCATE outbox; SELECT put(1)');
is_exact('the numbers go on after the publisher has truncated the table');

here('DROP SUBSCRIPTION events');
is(here($HEALTH), 'sequence_not_advanced subscription_missing', 'a dropped subscription is reported');
here('TRUNCATE outbox');
here(subscribe($publisher->connstr('postgres'), 'events'));
there('SELECT put(1)');
is_exact('a second copy of the same events is not delivered again');

here('ALTER TABLE outbox DROP projection_daemon_seq_id');
like(here('SELECT problem FROM stores'), qr/has lost its column/, 'the loss of the column is reported');

# Like an initial copy, this locks a partition first and then its parent.
$blocker = $node->background_psql('postgres');
$blocker->query_safe('BEGIN; LOCK shelf_1 IN ROW EXCLUSIVE MODE');
my $attach = start([ qw(psql -Xq -c), $ATTACH, $node->connstr('postgres') ], '>&', \my $output);
$node->poll_query_until('postgres', q{SELECT count(*) > 0 FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND NOT granted});
$blocker->query_safe('LOCK ONLY outbox IN ACCESS SHARE MODE; COMMIT');
$blocker->quit;
ok($attach->finish, 'attaching again does not deadlock with replication') or diag($output);
here('SELECT detach_store()');
is(here(q{SELECT count(*) FROM pg_attribute WHERE attname ~ 'projection_daemon'}), 0, 'detaching leaves the table as it was');

done_testing();
