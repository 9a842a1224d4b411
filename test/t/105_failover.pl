# A standby shows the views, refuses writes, and takes over on promotion.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use PostgreSQL::Test::Cluster;
use Test::More;
use Workload qw(create_audited_store append_events hold_handlers);

my $primary = start_node('primary', "projection_daemon.node_number = 1\nshared_buffers = 16MB", allows_streaming => 1);
create_audited_store($primary, batch_size => 5);
$primary->safe_psql(
	'postgres', q{
	CREATE TABLE counts (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT projection_daemon.create_table_projection('Counts', 'counts', '{"*": "n = n + 1 / (e.seq_id <> 2)::int"}',
		on_error => 'dead_letter')});
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', 'projection_daemon.node_number = 2');
$standby->start;

my $sleepers = hold_handlers($primary, 13);
append_events($primary, 40);
eventually($primary, $sleepers, '1', 'the primary is in the middle of a backlog');

eventually(
	$standby,
	'SELECT shard, last_seq_id, high_water, lag, running_on_node, dead_letters FROM projection_daemon.shards ORDER BY 1',
	"Audit:All|10|40|30|1|0\nCounts:All|40|40|0|1|1", 'the standby shows the shards of the primary');
my %reads = (
	'SELECT store FROM projection_daemon.stores' => 'public',
	'SELECT count(*) FROM projection_daemon.projections' => '2',
	'SELECT mark, highest_committed, running_on_node FROM projection_daemon.high_water' => '40|40|1',
	'SELECT projection, seq_id FROM projection_daemon.dead_letters' => 'Counts|2',
	q{SELECT projection FROM projection_daemon.health() WHERE code = 'dead_letters'} => 'Counts',
	q{SELECT count(*) FROM projection_daemon.health() WHERE severity = 'error'} => '0',
	q{SELECT projection_daemon.wait_for_non_stale('Counts')} => 't',
	q{SELECT projection_daemon.wait_for_non_stale('Audit', timeout => '50ms', raise => false)} => 'f');
is(join(q{}, ($standby->psql('postgres', $_))[ 1, 2 ]), $reads{$_}, "on the standby: $_") for sort keys %reads;

for my $call (
	q{SELECT projection_daemon.rewind('Audit')},
	q{SELECT projection_daemon.rebuild('Counts')},
	q{SELECT projection_daemon.pause('Audit')},
	q{SELECT projection_daemon.retry_dead_letters('Counts')},
	q{SELECT projection_daemon.create_subscription('Other', 'audit')},
	q{SELECT projection_daemon.append('s', 'noted', '{}')},
	q{CALL projection_daemon.catch_up('Audit')})
{
	like(($standby->psql('postgres', "\\set VERBOSITY verbose\n$call"))[2], qr/ERROR:  25006: .*(?:standby|recovery|read-only)/,
		"the standby refuses: $call");
}
is($standby->safe_psql('postgres', q{SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '^projection_daemon'}),
	'0', 'the standby runs no worker');

$primary->stop('immediate');
$standby->promote;
$standby->safe_psql('postgres', 'DELETE FROM hold');
is_exact($standby, 'audit', 'public', 'after promotion the workers finish the backlog unaided');

append_events($standby, 5);
is($standby->safe_psql('postgres', 'SELECT max(seq_id) > count(*) FROM mt_events'), 't', 'the sequence has jumped');
is_exact($standby, 'audit', 'public', 'the workers cross the jump');
eventually($standby, 'SELECT sum(n) FROM counts', '44', 'a fold loses and doubles nothing');
eventually($standby, 'SELECT name, running_on_node FROM mt_event_progression ORDER BY 1',
	"Audit:All|2\nCounts:All|2\nHighWaterMark|2", 'every row shows the new node');

done_testing();
