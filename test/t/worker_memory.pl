# A worker's memory levels off, whatever keeps it busy, and a batch is bounded in bytes.

use strict;
use warnings;

use DaemonTest;
use List::Util qw(reduce sum);
use Test::More;

# After one more that warms the caches.
my $ROUNDS = 7;

# In bytes.  The first is less than the smallest allocation would add up to, if each step of a round lost one.
my $USUAL_GROWTH = 512;
my $GROWTH_BESIDE_LARGEST_STEP = 64_000;

# The first heartbeat saves 140 kB of plans.  Frequent ones do that early, and are tested for leaks too.
my $node = start_server(q{
	projection_daemon.max_workers = 1
	projection_daemon.batch_memory = 16MB
	projection_daemon.heartbeat_interval = 250ms
	projection_daemon.poll_interval = 1s
	autovacuum = off});
sql(q{
	SELECT create_store('es', stream_identity => 'text');
	CREATE TABLE counts (id bigint PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT create_table_projection('Counts', 'counts', '{"noted": "n = n + 1"}', 'e.seq_id % 1000');
	CREATE FUNCTION picky(e event) RETURNS void LANGUAGE plpgsql AS
		$$ BEGIN IF e.type = 'bad' THEN RAISE 'bad event %', e.seq_id; END IF; END $$;
	SELECT create_subscription('Picky', 'picky', on_error => 'dead_letter');
	CREATE TABLE batches (events int);
	CREATE FUNCTION weigh(batch event[]) RETURNS void LANGUAGE sql AS
		'INSERT INTO batches VALUES (cardinality(batch))';
	SELECT create_subscription('Weigh', 'weigh', event_types => '{large}')});

my $wait = q{SELECT wait_for_non_stale(timeout => '50s')};

# The bytes in use in a process, in all and by name of context.  Statistics that wait for their flush come and go.
sub sample
{
	my ($pid) = @_;
	my $offset = -s $node->logfile;
	my %used;

	sql("SELECT pg_log_backend_memory_contexts($pid)");
	$node->wait_for_log(qr/Grand total.* used/, $offset);
	for my $line (log_lines($node, qr/level: \d+; (?!PgStat Pending)/, $offset))
	{
		my ($context, $bytes) = $line =~ /level: \d+; (?:\d+ )?([^:]+?)(?::| containing).* (\d+) used/ or die "cannot read: $line";
		$used{$_} += $bytes for $context, 'in all';
	}
	return \%used;
}

# The worker's pid, and its memory at rest: a sample can catch it in a periodic job, so the least of three counts.
sub measure
{
	my $worker = q{FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND datname = 'postgres'};
	my $pid = sql("SELECT pid $worker AND ($wait)");

	return ($pid, reduce { $a->{'in all'} <= $b->{'in all'} ? $a : $b } map { sample($pid) } 1 .. 3);
}

# Tells a leak from a cache.  A cache grows in the round that first needs an entry, which for a periodic job can be any.
# A leak grows in most rounds, or, in an array that doubles, again and again.  Returns the verdict and the figures.
sub judge
{
	my ($work) = @_;
	my (@steps, @figures);

	$work->();
	my ($first_pid, $before) = measure();
	for my $round (1 .. $ROUNDS)
	{
		$work->();
		my ($pid, $after) = measure();
		return "the worker was replaced in round $round" if $pid != $first_pid;

		my %growth = map { $_ => ($after->{$_} // 0) - ($before->{$_} // 0) } keys %{$after}, keys %{$before};
		push @steps, $growth{'in all'};
		push @figures, "round $round: " . join ', ', map { "$_ $growth{$_}" } grep { $growth{$_} } sort keys %growth;
		$before = $after;
	}

	@steps = sort { $a <=> $b } @steps;
	return ('it grows in most rounds', @figures) if $steps[ $#steps / 2 ] > $USUAL_GROWTH;
	return ('it grows repeatedly', @figures) if sum(@steps) - $steps[-1] > $GROWTH_BESIDE_LARGEST_STEP;
	return ('level', @figures);
}

sub levels_off
{
	my ($work, $name) = @_;
	my ($verdict, @figures) = judge($work);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is($verdict, 'level', "$name: memory levels off") or diag(join "\n", @figures);
}

levels_off(sub { load_events(12_500) }, '100,000 events');
levels_off(sub { load_events(500, type => 'bad') }, '4,000 errors');
is(sql('SELECT sum(n) FROM counts; SELECT count(*) FROM es.mt_doc_deadletterevent'),
	"100000\n4000", 'all of them were handled');

my $replacement = qq{
	CREATE OR REPLACE FUNCTION picky(e event) RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM e.seq_id; END';
	ALTER TABLE counts ALTER n SET DEFAULT 0;
	SELECT append('s', 'noted', '{}');
	$wait;};
levels_off(sub { sql($replacement x 40) }, '320 replacements of a handler and changes of a target');

# What is allocated outside the memory contexts shows only in the process's size.
sub kilobytes_after_batches
{
	sql(qq{SELECT append('s', 'noted', '{}'); $wait;} x 600);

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
levels_off(sub { load_events(3, type => 'large', data => q{jsonb_build_object('Text', repeat('x', 10000000))}) },
	'payloads of 10 MB');
is(sql('SELECT sum(events), max(events) <= 2 FROM batches'), '24|t', 'a batch ends at batch_memory');

# The server remembers each name that it has not found.
sql(q{
	CREATE FUNCTION leaky(e event) RETURNS regclass RETURN to_regclass('public.missing_' || e.seq_id);
	SELECT create_subscription('Leaky', 'leaky', event_types => '{leak}')});
is((judge(sub { load_events(10, type => 'leak') }))[0], 'it grows in most rounds', 'a leak of 2 kB a round is found');

done_testing();
