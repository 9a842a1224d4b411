# Sixteen writers that sleep, roll back and roll back savepoints lose and double nothing.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server('max_connections = 40');

# Each client has its own streams, so that commits overtake each other freely.
sub writer_script
{
	my ($tenant) = @_;
	my $append = qq{SELECT append('s' || :client_id || '-' || :stream, 'noted',
		jsonb_build_object('Amount', :amount), tenant => $tenant);};

	return qq{
\\set stream random(1, 3)
\\set tenant random(1, 3)
\\set amount random(1, 100)
\\set nap random(0, 8000)
\\set fate random(1, 10)
BEGIN;
$append
\\sleep :nap us
\\if :fate <= 3
SAVEPOINT p;
$append
ROLLBACK TO p;
$append
\\endif
\\if :fate >= 9
ROLLBACK;
\\else
COMMIT;
\\endif
};
}

for my $case (
	[ 'single-tenant', 'NULL', append_mode => 'quick' ],
	[ 'conjoined', q{'t' || :tenant}, tenancy => 'conjoined' ],
	[ 'partitioned', q{'t' || :tenant}, tenants => [qw(t1 t2 t3)] ])
{
	my ($store, $tenant, %options) = @{$case};

	scenario "sixteen writers on a $store store" => sub {
		new_store(%options, gap_grace => '1h');
		subscribe('Audit');
		sql(q{
			CREATE TABLE totals (tenant_id text, id text, total bigint NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
			SELECT create_table_projection('Totals', 'totals', $${"noted": "total = total + (e.data->'Amount')::int"}$$)});

		$node->pgbench('--no-vacuum --client=16 --transactions=120 --random-seed=1',
			0, [qr{processed: 1920/1920}], [qr/.*/], 'the writers', { "writer-$store" => writer_script($tenant) });

		exact('audit', 'each event is delivered once');
		is_sql('SELECT count(*) > 1500, count(*) < (SELECT sum(mark) FROM high_water) FROM es.mt_events',
			't|t', 'among many holes');
		is_sql(
			q{SELECT count(*) FROM (SELECT seq_id <= lag(seq_id) OVER (PARTITION BY shard ORDER BY n) AS early FROM audit) a
			WHERE early}, '0', 'in order');
		is_sql(
			q{SELECT count(*) FROM totals FULL JOIN (
				SELECT tenant_id, stream_id AS id, sum((data->'Amount')::int) FROM es.mt_events GROUP BY 1, 2) e
			USING (tenant_id, id) WHERE total IS DISTINCT FROM sum}, '0', 'the table equals the GROUP BY');
	};
}

done_testing();
