# Query projections over the aggregates of hll and tdigest, whose states are of type internal.

use strict;
use warnings;

use DaemonTest qw(start_node);
use Test::More;

my $node = start_node('extensions', "search_path = 'public, projection_daemon'\n");
my $sparse = q{
	SELECT hll_cardinality(hll_add_agg(hll_hash_integer(n)) FILTER (WHERE id = 5000)) AS clients,
		tdigest_percentile(n, 100, 0.5) FILTER (WHERE id = 5000) AS median
	FROM sales};
my $query = q{
	SELECT n % 3 AS shop, hll_cardinality(hll_add_agg(hll_hash_integer(n % 5000))) AS clients,
		tdigest_percentile(n, 100, 0.9) AS p90
	FROM sales GROUP BY 1};

plan skip_all => 'hll and tdigest are not installed'
  if $node->safe_psql('postgres', q{SELECT count(*) FROM pg_available_extensions WHERE name IN ('hll', 'tdigest')}) != 2;

$node->safe_psql(
	'postgres', qq{
	CREATE EXTENSION hll;
	CREATE EXTENSION tdigest;
	CREATE TABLE sales (id serial PRIMARY KEY, n integer);
	SELECT create_query_projection('Shops', 'shops', \$\$$query\$\$, batch_size => 700);
	SELECT create_query_projection('Sparse', 'sparse', \$\$$sparse\$\$, batch_size => 2000);
	INSERT INTO sales (n) SELECT n * 7919 % 10000 FROM generate_series(1, 10000) n;
	SELECT wait_for_non_stale(timeout => '${PostgreSQL::Test::Utils::timeout_default}s')});

is($node->safe_psql('postgres', "SELECT count(*) FROM shops JOIN ($query) q USING (shop, clients)"),
	3, 'hll gives the same estimates as the query');
is($node->safe_psql('postgres', 'SELECT count(*) FROM shops WHERE p90 BETWEEN 8900 AND 9100'), 3, 'tdigest estimates the percentile');
is($node->safe_psql('postgres', 'SELECT count(*) FROM shops__state'), 3, 'only a state is stored for each group');
is($node->safe_psql('postgres', 'TABLE sparse'), $node->safe_psql('postgres', $sparse), 'empty and tiny states combine');

$node->stop;
done_testing();
