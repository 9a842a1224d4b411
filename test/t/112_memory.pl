# A worker's memory levels off, whatever keeps it busy, and a batch is bounded in bytes.

use strict;
use warnings;

use DaemonTest qw(start_node);
use ServerLog qw(log_lines);
use Test::More;
use Workload qw(load_events);

my $node = start_node('main', "projection_daemon.max_workers = 1\nprojection_daemon.batch_memory = 16MB\nautovacuum = off");
$node->safe_psql(
	'postgres', q{
	SELECT projection_daemon.create_store('public', stream_identity => 'text');
	CREATE TABLE counts (id bigint PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT projection_daemon.create_table_projection('Counts', 'counts', '{"noted": "n = n + 1"}', 'e.seq_id % 1000');
	CREATE FUNCTION picky(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
		$$ BEGIN IF e.type = 'bad' THEN RAISE 'bad event %', e.seq_id; END IF; END $$;
	SELECT projection_daemon.create_subscription('Picky', 'picky');
	CREATE TABLE batches (events int);
	CREATE FUNCTION weigh(batch projection_daemon.event[]) RETURNS void LANGUAGE sql AS
		'INSERT INTO batches VALUES (cardinality(batch))';
	SELECT projection_daemon.create_subscription('Weigh', 'weigh', event_types => '{large}')});

my $wait = q{SELECT projection_daemon.wait_for_non_stale(timeout => '120s')};

# The worker's pid and the bytes in use in its memory contexts, once it is idle.
sub measure
{
	my $worker = q{FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND datname = 'postgres'};

	$node->safe_psql('postgres', $wait);
	$node->poll_query_until('postgres', "SELECT state = 'idle' $worker") or die 'the worker does not rest';

	my $offset = -s $node->logfile;
	my $pid = $node->safe_psql('postgres', "SELECT pid $worker");
	$node->safe_psql('postgres', "SELECT pg_log_backend_memory_contexts($pid)");
	$node->wait_for_log(qr/Grand total/, $offset);
	return ($pid, map { /(\d+) used/ } log_lines($node, qr/Grand total/, $offset));
}

# The first run warms the caches; the second must leave less than $slack bytes more.
sub levels_off
{
	my ($work, $slack, $name) = @_;

	$work->();
	my ($first_pid, $warm) = measure();
	$work->();
	my ($pid, $used) = measure();

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is($pid, $first_pid, "$name: one worker did it all");
	cmp_ok($used - $warm, '<', $slack, "$name: memory levels off");
}

levels_off(sub { load_events($node, 50_000) }, 200_000, '50,000 events');
levels_off(sub { load_events($node, 2000, type => 'bad') }, 64_000, '2,000 errors');
is($node->safe_psql('postgres', 'SELECT sum(n) FROM counts; SELECT count(*) FROM mt_doc_deadletterevent'),
	"100000\n4000", 'all of them were handled');

my $replacement = qq{
	CREATE OR REPLACE FUNCTION picky(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM e.seq_id; END';
	ALTER TABLE counts ALTER n SET DEFAULT 0;
	SELECT projection_daemon.append('s', 'noted', '{}');
	$wait;};
levels_off(sub { $node->safe_psql('postgres', $replacement x 150) }, 128_000, '150 replacements of a handler and changes of a target');

# What is allocated outside the memory contexts shows only in the process's size.
sub kilobytes_after_batches
{
	$node->safe_psql('postgres', qq{SELECT projection_daemon.append('s', 'noted', '{}'); $wait;} x 600);

	my ($pid) = measure();
	return (PostgreSQL::Test::Utils::slurp_file("/proc/$pid/status") =~ /^RssAnon:\s*(\d+)/m)[0];
}

SKIP:
{
	skip 'needs /proc', 1 unless -e '/proc/self/status';
	$node->restart;

	my @sizes = map { kilobytes_after_batches() } 1 .. 3;
	cmp_ok($sizes[2] - $sizes[0], '<', 500, '1,200 rounds of batches: the process levels off too');
}

# Ten megabytes that compress well, so that the stored size gives no warning.
levels_off(sub { load_events($node, 6, type => 'large', data => q{jsonb_build_object('Text', repeat('x', 10000000))}) },
	1_000_000, 'payloads of 10 MB');
is($node->safe_psql('postgres', 'SELECT sum(events), max(events) <= 2 FROM batches'), '12|t', 'a batch ends at batch_memory');

done_testing();
