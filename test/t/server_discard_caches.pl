# The main paths, in sessions and in workers, while the server discards its caches
# at every opportunity.  A pointer that is kept into one then reads clobbered memory.

use strict;
use warnings;

use DaemonTest qw(start_node create_audit log_faults);
use Test::More;

my $node = start_node(
	'main', q{
	search_path = 'public, projection_daemon'
	log_line_prefix = '%m [%p] %e %q%a '
	autovacuum = off
	projection_daemon.enabled = off
	projection_daemon.max_workers = 1
	projection_daemon.poll_interval = 10min
	projection_daemon.heartbeat_interval = 0});

plan skip_all => 'needs a server with assertions: use "make test-cassert"'
  if $node->safe_psql('postgres', q{SELECT max_val FROM pg_settings WHERE name = 'debug_discard_caches'}) eq '0';

sub discarding
{
	my ($query) = @_;

	return $node->safe_psql('postgres', "SET client_min_messages = warning; SET debug_discard_caches = 1; $query");
}

create_audit($node, 'audit');
$node->safe_psql(
	'postgres', q{
	SELECT create_store('public', stream_identity => 'text');
	SELECT append('s', 'noted', '{"N": 1}');
	CREATE TABLE sums (id text PRIMARY KEY, n integer NOT NULL DEFAULT 0);
	CREATE FUNCTION tally(state jsonb, e event) RETURNS jsonb IMMUTABLE
		RETURN jsonb_build_object('N', coalesce((state->'N')::int, 0) + 1);
	CREATE TYPE part AS ("N" integer);
	CREATE TYPE whole AS ("Last" part);
	SELECT create_document_projection('Whole', shape => 'whole', rules => '{"noted": "Last.\"N\" = e.version"}', timeout => '0');
	SELECT create_subscription('Audit', 'audit', timeout => '0');
	SELECT create_document_projection('Tally', 'tally', timeout => '0')});

is( discarding(
		q{
		SELECT create_table_projection('Sums', 'sums', $${"noted": "n = n + 6 / (e.data->'N')::int"}$$,
			on_error => 'dead_letter', timeout => '0');
		SELECT append('s', 'noted', '{"N": 0}');
		CALL catch_up('Sums');
		SELECT last_seq_id, dead_letters FROM shards WHERE projection = 'Sums'}),
	"\n2\n2|1",
	'a session registers, appends, applies an event and makes a dead letter');

$node->safe_psql('postgres', q{SELECT append('s', 'noted', '{"N": 2}'); ALTER DATABASE postgres SET debug_discard_caches = 1});
$node->append_conf('postgresql.conf', 'projection_daemon.enabled = on');
$node->reload;

local $ENV{PGOPTIONS} = '-c debug_discard_caches=0';
is( $node->safe_psql(
		'postgres', q{
		SELECT wait_for_non_stale(timeout => '15min');
		SELECT n, (SELECT data->'N' FROM mt_doc_tally), (SELECT data->'Last' FROM mt_doc_whole),
			(SELECT array_agg(seq_id ORDER BY n) FROM audit) FROM sums}),
	qq{t\n9|3|{"N": 3}|{1,2,3}},
	'a worker runs a table, both kinds of document and a subscription');

$node->stop;
is(join("\n", log_faults($node, 0)), q{}, 'the log has no crash, leak or internal error');

done_testing();
