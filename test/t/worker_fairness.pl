# One tenant's backlog does not keep a small tenant waiting.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my ($tenants, $backlog, $batch) = (200, 100_000, 500);
start_server('projection_daemon.poll_interval = 1s');

# A batch of the big tenant is slow while "brake" has a row.  The sequence
# counts those batches, committed or not.
sql(qq{
	SELECT create_store('es', 'partitioned', 'text');
	SELECT format('SELECT create_tenant(%L)', 't' || i) FROM generate_series(1, $tenants) i \\gexec
	CREATE SEQUENCE big_batches;
	CREATE TABLE brake AS SELECT;
	CREATE TABLE batches (shard text, tenant_id text, events int, big_batches bigint);
	CREATE FUNCTION note(batch event[]) RETURNS void LANGUAGE sql AS \$\$
		SELECT nextval('big_batches') WHERE batch[1].tenant_id IN ('t1', 't2');
		SELECT pg_sleep(0.2) FROM brake WHERE batch[1].tenant_id IN ('t1', 't2');
		INSERT INTO batches SELECT current_shard(), batch[1].tenant_id, cardinality(batch), last_value
		FROM big_batches \$\$;
	SELECT create_subscription('P' || i, 'note', batch_size => $batch) FROM generate_series(1, 3) i});
becomes('SELECT count(heartbeat) FROM shards', 3 * $tenants, 'all shards have started');

# Two big tenants make six busy shards for four workers.
load_events($backlog / 2, tenant => $_) for qw(t1 t2);
becomes('SELECT count(DISTINCT shard) FROM batches', '6', 'each shard with a backlog gets turns');

for my $tenant ('t3', 't100', "t$tenants")
{
	my $appended_at = sql("SELECT last_value FROM append('s', 'noted', '{}', '$tenant'), big_batches");

	becomes("SELECT count(*) FROM batches WHERE tenant_id = '$tenant'", '3', "$tenant is served");
	cmp_ok(sql("SELECT max(big_batches) - $appended_at FROM batches WHERE tenant_id = '$tenant'"),
		'<=', 3 * 6, 'within three batches of each busy shard');
}
is(sql("SELECT sum(events) < 3 * $backlog / 2 FROM batches"), 't', 'most of the backlog was still waiting');

sql('DELETE FROM brake');
becomes('SELECT sum(events) FROM batches', 3 * ($backlog + 3), 'the backlog is delivered too');

done_testing();
