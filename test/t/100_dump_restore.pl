# A dump carries definitions, positions and dead letters, and the restored
# database runs nothing until it is told to.

use strict;
use warnings;

use DaemonTest qw(start_node create_audit eventually is_exact);
use PostgreSQL::Test::Cluster;
use Test::More;
use Workload qw(create_audited_store append_events hold_handlers);

my $conf = 'projection_daemon.poll_interval = 20ms';
my $source = PostgreSQL::Test::Cluster->new('source');
$source->init;
$source->append_conf('postgresql.conf', "shared_preload_libraries = 'projection_daemon'\n$conf");
PostgreSQL::Test::Utils::system_or_bail('pg_resetwal', '--epoch=7', $source->data_dir);
$source->start;
create_audited_store($source, batch_size => 5);

# Transaction ids say nothing about the order of sequence numbers.
sub append_against_xid_order
{
	my ($node, $db) = @_;
	my $first = $node->background_psql($db);

	$first->query_safe('BEGIN; SELECT pg_current_xact_id()');
	append_events($node, 1, db => $db);
	$first->query_safe(q{SELECT projection_daemon.append('early', 'noted', '{}'); COMMIT});
	$first->quit;
}
my $out_of_order = 'SELECT count(*) FROM (SELECT seq_id < lag(seq_id) OVER (ORDER BY n) AS back FROM audit) a WHERE back';

append_against_xid_order($source, 'postgres');
is_exact($source, 'audit', 'public', 'a transaction that begins first and draws last is delivered');

# From PostgreSQL 18 on, pg_dump keeps the lock on the sequence that an append would hold.
my $dumper = $source->background_psql('postgres');
$dumper->query_safe(
	q{BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SELECT 1; LOCK TABLE mt_events IN ACCESS SHARE MODE;
	  SELECT pg_sequence_last_value('mt_events_sequence') WHERE current_setting('server_version_num')::int >= 180000});
$source->safe_psql('postgres', q{BEGIN; SELECT projection_daemon.append('s', 'noted', '{}'); ROLLBACK});
append_events($source, 1);
is_exact($source, 'audit', 'public', 'an open dump does not hold the mark at a hole');
$dumper->quit;

create_audit($source, 'stopped');
$source->safe_psql(
	'postgres', q{
	CREATE TABLE counts (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT projection_daemon.create_table_projection('Counts', 'counts', '{"*": "n = n + 1 / (e.seq_id <> 4)::int"}',
		on_error => 'dead_letter');
	SELECT projection_daemon.create_subscription('Stopped', 'stopped');
	SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
	SELECT projection_daemon.pause('Stopped')});
my $sleepers = hold_handlers($source, 20);
append_events($source, 6);
$source->safe_psql('postgres', q{SELECT projection_daemon.wait_for_non_stale(timeout => '30s'), projection_daemon.pause('Counts')});
append_events($source, 30);
eventually($source, $sleepers, '1', 'a batch is under way');

my $dump = $source->backup_dir . '/dump';
my $state = q{
	TABLE projection_daemon.projections ORDER BY name;
	SELECT shard, last_seq_id FROM projection_daemon.shards ORDER BY 1;
	SELECT id, projection, seq_id, sqlstate FROM projection_daemon.dead_letters;
	SELECT count(*) FROM audit};
$source->command_ok([ 'pg_dump', '--format=custom', '--exclude-table-data=hold', "--file=$dump", 'postgres' ],
	'pg_dump runs beside a batch');
my $dumped = $source->safe_psql('postgres', $state);
like($dumped, qr/Audit:All\|15\n.*\|Counts\|4\|22012/s, 'the dump was taken mid-stream, with a dead letter');
my $source_xid = $source->safe_psql('postgres', 'SELECT pg_current_xact_id()');
$source->stop;

my $node = start_node('target', $conf);
create_audited_store($node);
$node->safe_psql('postgres', 'CREATE DATABASE restored');
$node->command_ok([ 'pg_restore', '--jobs=4', '--exit-on-error', '--dbname=restored', $dump ],
	'a parallel restore into a running server succeeds');
cmp_ok($node->safe_psql('postgres', 'SELECT pg_current_xact_id()'), '<', $source_xid / 1000, 'its xids are far lower');

# An append wakes the restored database; the neighbour shows that the workers have had their turn.
append_against_xid_order($node, 'restored');
append_events($node, 1);
is_exact($node, 'audit', 'public', 'other databases are served meanwhile');
like($node->safe_psql('restored', q{SELECT remedy FROM projection_daemon.health() WHERE code = 'restored'}),
	qr/resume_after_restore/, 'health() gives the remedy');
like(($node->psql('restored', q{CALL projection_daemon.catch_up('Audit')}))[2], qr/resume_after_restore/,
	'catch_up refuses too');
is($node->safe_psql('restored', $state), $dumped, 'definitions, positions and letters are as dumped, and nothing has run');

$node->safe_psql('restored', 'SELECT projection_daemon.resume_after_restore()');
is_exact($node, 'audit', 'public', 'delivery goes on where the dump was taken', 'restored');
is($node->safe_psql('restored', $out_of_order), '0', 'in order, on both servers');
is($node->safe_psql('restored', q{SELECT projection, last_seq_id FROM projection_daemon.shards WHERE agent_status = 'Stopped' ORDER BY 1}),
	"Counts|10\nStopped|4", 'deliberate pauses stay');

$node->safe_psql('restored', q{SELECT projection_daemon.resume('Counts')});
eventually($node, 'SELECT sum(n) FROM counts', '40', 'a restored fold has every event but its dead letter', 'restored');

done_testing();
