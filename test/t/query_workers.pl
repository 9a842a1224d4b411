# Query projections under workers: concurrent writers, new partitions, a parallel
# fill, readers during a replace, a dump, and a replica.

use strict;
use warnings;

use DaemonTest qw(start_node eventually);
use PostgreSQL::Test::Utils qw(append_to_file);
use Replication qw(subscribe await_copy);
use Test::More;

my $node = start_node(
	'queries', q{
	search_path = 'public, projection_daemon'
	wal_level = logical
	max_wal_senders = 4
	max_worker_processes = 16
	wal_retrieve_retry_interval = 50ms
	parallel_setup_cost = 0
	min_parallel_table_scan_size = 0
	});
my $TABLE = q{
	CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
	CREATE TABLE views (id bigserial, day integer, mood mood, ms bigint, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
	CREATE TABLE views_1 PARTITION OF views FOR VALUES IN (1);
	CREATE TABLE views_2 (ms bigint, mood mood, day integer NOT NULL, id bigint NOT NULL)};
my %queries = (
	moods => 'SELECT mood, day, count(*), avg(ms), stddev(ms), count(DISTINCT ms % 50) AS kinds FROM views GROUP BY 1, 2',
	latest => 'SELECT DISTINCT ON (mood) mood, ms FROM views ORDER BY mood, id DESC',
	total => 'SELECT sum(ms), max(id) FROM views');

sub sql { my ($sql, $db) = @_; return $node->safe_psql($db // 'postgres', $sql) }
sub create { my ($name, @options) = @_; return 'SELECT create_query_projection(' . join(', ', "'$name', '$name', \$\$$queries{$name}\$\$", @options) . ');' }

sub insert
{
	my ($rows, $day) = @_;

	return "INSERT INTO views (day, mood, ms) SELECT $day, (enum_range(NULL::mood))[n % 4], n FROM generate_series(1, $rows) n;";
}

sub keeps_promise
{
	my ($name, $db) = @_;
	my $differences = join ' UNION ALL ',
	  map { "SELECT count(*) FROM ((TABLE $_ EXCEPT ALL ($queries{$_})) UNION ALL (($queries{$_}) EXCEPT ALL TABLE $_)) d" } sort keys %queries;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	sql(qq{SELECT wait_for_non_stale(timeout => '${PostgreSQL::Test::Utils::timeout_default}s')}, $db);
	return is(sql("SELECT sum(count) FROM ($differences) d", $db), 0, $name);
}

sql($TABLE . ';' . insert(60_000, 1) . 'ANALYZE views');
sql(join q{}, map { create($_) } sort keys %queries);
keeps_promise('the first fill equals the query');

# The function tells in which process it runs, which no real query may depend on.
sql(q{
	CREATE FUNCTION process(bigint) RETURNS integer IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN pg_backend_pid(); END';
	SELECT create_query_projection('Processes', 'processes', 'SELECT process(id), count(*) FROM views GROUP BY 1', paused => true);
	SET parallel_leader_participation = off;
	CALL catch_up('Processes')});
is(sql('SELECT count(*) > 1, sum(count) FROM processes'), 't|60000', 'a large range is read by parallel workers');
sql(q{SELECT drop_projection('Processes')});

# Nothing guards an UPDATE that is open when the projection appears.
sql('CREATE TABLE ticks (id serial PRIMARY KEY, n integer DEFAULT 0); INSERT INTO ticks DEFAULT VALUES');
my $writer = $node->background_psql('postgres');
$writer->query_safe('BEGIN; UPDATE ticks SET n = 1');
sql(q{SELECT create_query_projection('Ticks', 'ticked', 'SELECT count(*), sum(n) FROM ticks')});
my (undef, undef, $error) = $node->psql('postgres', q{SET statement_timeout = '300ms'; CALL catch_up('Ticks')});
like($error, qr/statement timeout/, 'the first batch waits for those who were writing the table');
$writer->query_safe('COMMIT');
eventually($node, 'TABLE ticked', '1|1', 'and has what they have changed');

# A long run of numbers is read a page of the index at a time.
my $RUN = 'INSERT INTO ticks SELECT FROM generate_series(1, 1500)';
$writer->query_safe(q{BEGIN; INSERT INTO ticks VALUES (1502)});
sql("BEGIN; $RUN; SELECT nextval('ticks_id_seq'); $RUN; COMMIT");
eventually($node, q{SELECT count, last_seq_id FROM ticked, shards WHERE store = 'ticks'}, '1501|1501', 'the mark stops at an append within a long run');
$writer->query_safe('COMMIT');
eventually($node, 'TABLE ticked', '3002|1', 'and goes on when that commits');

$writer->query_safe('BEGIN; TABLE ticked');
my $widener = $node->background_psql('postgres');
$widener->query_until(qr/started/, qq{\\echo started\nSELECT create_query_projection('Ticks', 'ticked', 'SELECT count(*), sum(n), max(n) FROM ticks', replace => true);\n});
eventually($node, q{SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ 'replace'}, 1, 'a replace with new columns waits for a reader');
is(sql(q{SET lock_timeout = '1s'; TABLE ticked}), '3002|1', 'and holds up no other meanwhile');
$writer->quit;
eventually($node, 'TABLE ticked', '3002|1|1', 'the columns change when the reader has ended');
$widener->quit;
sql(q{SELECT detach_store('ticks')});

my $script = $node->basedir . '/writer.sql';
append_to_file($script, "\\set keep random(0, 3)\nBEGIN;\n" . insert(5, 1) . "\n\\if :keep\nCOMMIT;\n\\else\nROLLBACK;\n\\endif\n");
$node->command_ok([ qw(pgbench --no-vacuum --client=4 --transactions=100 --random-seed=1), "--file=$script", 'postgres' ],
	'four writers commit and roll back');
keeps_promise('the targets have each committed row once');

sql('ALTER TABLE views ATTACH PARTITION views_2 FOR VALUES IN (2);' . insert(9, 2));
keeps_promise('a new partition is read, whatever the order of its columns');

my $replacer = $node->background_psql('postgres');
my $before = sql('SELECT sum FROM total');
$queries{total} = 'SELECT sum(-ms), max(id) FROM views';
$replacer->query_safe('BEGIN;' . create('total', 'replace => true'));
is(sql(insert(3, 2) . 'SELECT sum FROM total'), $before, 'during a replace, writers go on and readers see the old rows');
$replacer->query_safe('COMMIT');
$replacer->quit;
keeps_promise('the new query has the rows from before and during the replace');

# In the restored database the enum's values have other OIDs, and so other hashes.
my $dump = $node->backup_dir . '/dump';
$node->command_ok([ 'pg_dump', '--format=custom', "--file=$dump", 'postgres' ], 'pg_dump succeeds');
sql('CREATE DATABASE restored');
$node->command_ok([ 'pg_restore', '--jobs=2', '--exit-on-error', '--dbname=restored', $dump ], 'pg_restore succeeds');
sql('SELECT resume_after_restore();' . insert(70, 1), 'restored');
keeps_promise('restored states go on', 'restored');

sql(q{CREATE PUBLICATION events FOR TABLE views WITH (publish_via_partition_root); CREATE DATABASE replica;
	SELECT pg_create_logical_replication_slot('slot1', 'pgoutput')});
sql("CREATE EXTENSION projection_daemon; $TABLE; ALTER TABLE views ATTACH PARTITION views_2 FOR VALUES IN (2);"
	  . subscribe($node->connstr('postgres'), 'events', 'create_slot = false'),
	'replica');
await_copy($node, 'replica');
sql(join(q{}, map { create($_) } sort keys %queries), 'replica');
sql(insert(11, 2));
eventually($node, 'SELECT count(*) FROM views', sql('SELECT count(*) FROM views'), 'the replica has the rows', 'replica');
keeps_promise('a replica keeps its queries current', 'replica');
sql('DROP SUBSCRIPTION events', 'replica');

is(sql('SELECT count(*) FROM dead_letters'), 0, 'no row has failed');
$node->stop;
done_testing();
