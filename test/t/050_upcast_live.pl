# Workers that pass over the types which a projection does not take still deliver those that are upcast to one it does.

use strict;
use warnings;

use DaemonTest qw(start_node eventually);
use Test::More;

my $node = start_node('main', q{search_path = 'public, projection_daemon'});

$node->safe_psql(
	'postgres', q{
	SELECT create_store('public', stream_identity => 'text');
	CREATE TABLE sums (id text PRIMARY KEY, n integer NOT NULL DEFAULT 0);
	SELECT create_table_projection('Sums', 'sums', $${"new": "n = n + (e.data->'N')::int"}$$);
	SELECT append('s', 'new', '{"N": 1}');
	SELECT append('s', 'other', '{}');
	SELECT wait_for_non_stale();
	SELECT create_upcaster('old', 'new', $$jsonb_build_object('N', e.data->'M')$$)});

for my $sum (11, 21, 31)
{
	$node->safe_psql('postgres', q{SELECT append('s', 'old', '{"M": 10}')});
	eventually($node, 'SELECT n FROM sums', $sum, 'an old event by itself reaches the projection');
}

$node->stop;
done_testing();
