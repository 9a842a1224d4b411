# A standby shows the views, refuses writes, and takes over on promotion.

use strict;
use warnings;

use DaemonTest;
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_server("projection_daemon.node_number = 1\nshared_buffers = 16MB", name => 'primary', allows_streaming => 1);
new_store();
subscribe('Audit', 'batch_size => 5');
sql(q{
	CREATE TABLE counts (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT create_table_projection('Counts', 'counts', '{"*": "n = n + 1 / (e.seq_id <> 2)::int"}', on_error => 'dead_letter')});
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', 'projection_daemon.node_number = 2');
$standby->start;

stall('audit', 13);
append_events(40);
await_stall();

# A slow batch ends before it is full.
my $position = sql(shard('Audit:All', 'last_seq_id'));

use_server($standby);
becomes('SELECT shard, last_seq_id, high_water, last_seq_id + lag, running_on_node, dead_letters FROM shards ORDER BY 1',
	"Audit:All|$position|40|40|1|0\nCounts:All|40|40|40|1|1", 'the standby shows the shards of the primary, in the middle of a backlog');

my %reads = (
	'SELECT store FROM stores' => 'es',
	'SELECT count(*) FROM projections' => '2',
	'SELECT mark, highest_committed, running_on_node FROM high_water' => '40|40|1',
	'SELECT projection, seq_id FROM dead_letters' => 'Counts|2',
	q{SELECT projection FROM health() WHERE code = 'dead_letters'} => 'Counts',
	q{SELECT count(*) FROM health() WHERE severity = 'error'} => '0',
	q{SELECT wait_for_non_stale('Counts')} => 't',
	q{SELECT wait_for_non_stale('Audit', timeout => '50ms', raise => false)} => 'f');
is(join(q{}, ($standby->psql('postgres', $_))[ 1, 2 ]), $reads{$_}, "on the standby: $_") for sort keys %reads;

for my $call (
	q{SELECT rewind('Audit')},
	q{SELECT rebuild('Counts')},
	q{SELECT pause('Audit')},
	q{SELECT retry_dead_letters('Counts')},
	q{SELECT create_subscription('Other', 'audit')},
	q{SELECT append('s', 'noted', '{}')},
	q{CALL catch_up('Audit')})
{
	refuses($call, qr/25006: .*(?:standby|recovery|read-only)/, "the standby refuses: $call");
}
is_sql(q{SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '^projection_daemon'}, '0', 'the standby runs no worker');

$primary->stop('immediate');
$standby->promote;
clear_traps();
is_exact($standby, 'audit', 'es', 'after promotion the workers finish the backlog unaided');

append_events(5);
is_sql('SELECT max(seq_id) > count(*) FROM es.mt_events', 't', 'the sequence has jumped');
exact('audit', 'the workers cross the jump');
becomes('SELECT sum(n) FROM counts', '44', 'a fold loses and doubles nothing');
becomes('SELECT name, running_on_node FROM es.mt_event_progression ORDER BY 1',
	"Audit:All|2\nCounts:All|2\nHighWaterMark|2", 'every row shows the new node');

done_testing();
