# A dump carries definitions, positions and dead letters, and the restored
# database runs nothing until it is told to.

use strict;
use warnings;

use DaemonTest;
use PostgreSQL::Test::Cluster;
use Test::More;

my $conf = 'projection_daemon.poll_interval = 20ms';
my $source = PostgreSQL::Test::Cluster->new('source');
$source->init;
$source->append_conf('postgresql.conf', server_conf($conf));
PostgreSQL::Test::Utils::system_or_bail('pg_resetwal', '--epoch=7', $source->data_dir);
$source->start;
use_server($source);
install();
new_store();
subscribe('Audit', 'batch_size => 5');

# Transaction ids say nothing about the order of sequence numbers.
sub append_against_xid_order
{
	my $first = begin_transaction('SELECT pg_current_xact_id()');

	append_events(1);
	return end_transaction($first, append_sql(1, undef, 'early') . 'COMMIT');
}

append_against_xid_order();
exact('audit', 'a transaction that begins first and draws last is delivered');

# From PostgreSQL 18 on, pg_dump keeps the lock on the sequence that an append would hold.
my $dumper = begin_transaction(q{
	SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SELECT 1; LOCK TABLE es.mt_events IN ACCESS SHARE MODE;
	SELECT pg_sequence_last_value('es.mt_events_sequence') WHERE current_setting('server_version_num')::int >= 180000});
sql('BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(1));
exact('audit', 'an open dump does not hold the mark at a hole');
end_transaction($dumper);

subscribe('Stopped');
sql(q{
	CREATE TABLE counts (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT create_table_projection('Counts', 'counts', '{"*": "n = n + 1 / (e.seq_id <> 4)::int"}', on_error => 'dead_letter')});
settle();
sql(q{SELECT pause('Stopped')});
stall('audit', 20);
append_events(6);
settle();
sql(q{SELECT pause('Counts')});
append_events(30);
await_stall();

my $dump = $source->backup_dir . '/dump';
my $state = q{
	TABLE projections ORDER BY name;
	SELECT shard, last_seq_id FROM shards ORDER BY 1;
	SELECT id, projection, seq_id, sqlstate FROM dead_letters;
	SELECT count(*) FROM audit};
$source->command_ok([ 'pg_dump', '--format=custom', '--exclude-table-data=trap', "--file=$dump", 'postgres' ],
	'pg_dump runs beside a batch');
my $dumped = sql($state);
like($dumped, qr/Audit:All\|15\n.*\|Counts\|4\|22012/s, 'the dump was taken mid-stream, with a dead letter');
my $source_xid = sql('SELECT pg_current_xact_id()');
$source->stop;

my $node = start_server($conf, name => 'target');
new_store();
subscribe('Audit');
sql('CREATE DATABASE restored');
$node->command_ok([ 'pg_restore', '--jobs=4', '--exit-on-error', '--dbname=restored', $dump ],
	'a parallel restore into a running server succeeds');
cmp_ok(sql('SELECT pg_current_xact_id()'), '<', $source_xid / 1000, 'its xids are far lower');

# An append wakes the restored database; the neighbour shows that the workers have had their turn.
in_database('restored', \&append_against_xid_order);
append_events(1);
exact('audit', 'other databases are served meanwhile');

in_database restored => sub {
	like(sql(q{SELECT remedy FROM health() WHERE code = 'restored'}), qr/resume_after_restore/, 'health() gives the remedy');
	refuses(q{CALL catch_up('Audit')}, qr/resume_after_restore/, 'catch_up refuses too');
	is_sql($state, $dumped, 'definitions, positions and letters are as dumped, and nothing has run');

	sql('SELECT resume_after_restore()');
	exact('audit', 'delivery goes on where the dump was taken');
	is_sql('SELECT count(*) FROM (SELECT seq_id < lag(seq_id) OVER (ORDER BY n) AS back FROM audit) a WHERE back',
		'0', 'in order, on both servers');
	is_sql(q{SELECT projection, last_seq_id FROM shards WHERE agent_status = 'Stopped' ORDER BY 1},
		"Counts|10\nStopped|4", 'deliberate pauses stay');
	sql(q{SELECT resume('Counts')});
	becomes('SELECT sum(n) FROM counts', '40', 'a restored fold has every event but its dead letter');
};

# A parallel restore truncates each new table before it loads it, in whatever order its jobs come to them.
sql('CREATE DATABASE in_steps');
my @restore = ('pg_restore', '--exit-on-error', '--dbname=in_steps', $dump);
$node->command_ok([ @restore, '--section=pre-data' ], 'a restore makes the tables');
$node->command_ok([ @restore, '--section=data', '--exclude-schema=es' ], 'and loads the definitions');
in_database(in_steps => sub { sql('TRUNCATE ONLY es.mt_events') });
$node->command_ok([ @restore, '--section=data', '--schema=es' ], 'before the events');
$node->command_ok([ @restore, '--section=post-data' ], 'and ends');
in_database in_steps => sub {
	sql(q{SELECT resume_after_restore(); SELECT resume('Counts')});
	sql(q{SELECT wait_for_non_stale('Counts', timeout => '60s')});
	is_sql('SELECT sum(n) FROM counts', '38', 'truncating the empty events table is no reset of the store');
};

done_testing();
