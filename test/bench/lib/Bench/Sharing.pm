package Bench::Sharing;

# The parts that ask what an event costs when there are many projections.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Util qw(poll thousands timed);
use Bench::Writer qw(start_pgbench start_script finish_pgbench delays percentiles);
use List::Util qw(max);
use Time::HiRes qw(sleep);

my $KINDS = 20;
my $COUNTERS = q{SELECT pg_current_wal_insert_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())};
my %COSTS = (wal => [ 'WAL', 'bytes/event' ], xids => [ 'transaction ids', 'per event' ], delay => [ 'delay', 'ms' ]);

# The handler that fills table "seen", and others that take the same events or none.
sub handlers
{
	my ($count, $all_take) = @_;

	return projection('handler'), map { projection('handler', name => "seen_$_", $all_take ? () : (types => "other_$_")) } 2 .. $count;
}

sub start_caught_up
{
	my ($bench, $spec, @projections) = @_;

	$bench->spoil_store;
	$bench->store(%{$spec});
	$bench->prepare(@projections);
	$bench->start_ours(@projections);
	$bench->await_ours if @projections;
	return;
}

sub append_for
{
	my ($bench, $owner, $rate, $seconds) = @_;
	my $tenants = $bench->{store}{tenants};
	my $tenant = $tenants ? "'t' || (1 + floor(random() * $tenants))" : q{'*DEFAULT*'};
	my $events = max(100, $bench->scaled($rate * $seconds));

	finish_pgbench(start_pgbench($bench, $tenant, $owner, '-R', $rate, '-t', $events));

	# Positions that are recorded late belong to the cost.
	sleep 1;
	return $events;
}

# What 100 appends a second cost the whole server, the appends included.
sub measure_costs
{
	my ($bench) = @_;

	# The first change of a page logs all of it, and each tenant has pages of its own.
	$bench->{server}->connect_anew->run('VACUUM (ANALYZE)');
	append_for($bench, 'warm-up', 100, $bench->{store}{tenants} ? 25 : 3);

	my @before = $bench->{server}->session->row($COUNTERS);

	# With many shards the heartbeat comes every 21 s, and must fall into the measurement.
	my $events = append_for($bench, 'live', 100, $bench->{store}{tenants} ? 20 : 10);
	my @after = $bench->{server}->session->row($COUNTERS);
	my %found = (wal => ($after[0] - $before[0]) / $events, xids => ($after[1] - $before[1]) / $events);

	poll(60, sub { $bench->sql('SELECT count(*) >= (SELECT count(*) FROM mt_events) FROM seen') eq 't' });
	($found{delay}) = percentiles($bench, delays('live'));
	return \%found;
}

sub our_costs
{
	my ($bench, $spec, @projections) = @_;

	start_caught_up($bench, $spec, @projections);

	my $found = measure_costs($bench);
	$bench->{store}->check($_) for @projections[ 0, -1 ];
	return $found;
}

sub martens_costs
{
	my ($bench, $count) = @_;
	my $store = $bench->store(events => 1000);
	my $daemon = $bench->launch_marten(projection => 'handler', others => $count - 1);

	$bench->catch_up_marten($daemon, projection('handler'), 5000, $count * $store->size);

	my $found = measure_costs($bench);
	$store->check(projection('handler'));
	return $found;
}

# A row for each cost.  %targets has the highest ratios.
sub report_costs
{
	my ($bench, $work, $found, $against, %targets) = @_;

	for my $cost (qw(wal xids delay))
	{
		$bench->{report}->compare(
			work => "$work: $COSTS{$cost}[0]",
			unit => $COSTS{$cost}[1],
			ours => $found->[0]{$cost},
			against => $against,
			theirs => $found->[1]{$cost},
			at_most => $targets{$cost});
	}
	return;
}

sub hundred
{
	my ($bench) = @_;
	my ($one, $hundred, $twenty) = map { our_costs($bench, { events => 1000 }, handlers(@{$_})) } [1], [100], [ 20, 1 ];
	my $marten = $bench->{with_marten} ? martens_costs($bench, 100) : {};

	report_costs($bench, '100 projections, one takes the event', [ $hundred, $one ], 'one', wal => 2, xids => 1.5, delay => 1.5);
	report_costs($bench, 'the same', [ $hundred, $marten ], 'Marten', wal => 1.25);
	$bench->{report}->observe(work => "transaction ids with $_->[0]", ours => $_->[1]{xids}, unit => 'per event', at_most => 2.2)
	  for [ 'one projection', $one ], [ '100 projections', $hundred ];
	report_costs($bench, '20 projections, all take it', [ $twenty, $one ], 'one', xids => 2);
	return;
}

sub spread
{
	my ($bench) = @_;
	my $tenants = $bench->scaled(500);
	my @found = map { our_costs($bench, { tenants => $tenants, events => 20 }, handlers($_)) } 20, 1;

	report_costs($bench, "$tenants tenants, 20 projections, one takes it", \@found, 'one', wal => 4);
	return;
}

# Each stream has its own type of event, as each kind of aggregate has.
sub twentieths
{
	my ($bench) = @_;
	my $store = $bench->standard_store;
	my @parts = map { projection('totals', name => "totals_$_", types => "kind_$_") } 0 .. $KINDS - 1;

	$bench->spoil_store;
	$bench->sql("UPDATE mt_events SET type = 'kind_' || seq_id % $KINDS; VACUUM FULL mt_events; VACUUM (FREEZE, ANALYZE) mt_events; CHECKPOINT");

	my $whole = $bench->time_ours(projection('totals', name => 'totals', types => join q{,}, map { "kind_$_" } 0 .. $KINDS - 1));
	my $together = $bench->median_of_runs(
		sub {
			$bench->prepare(@parts);
			return timed(sub { $bench->start_ours(@parts); $bench->await_ours });
		});
	$store->check($_) for @parts;
	$bench->{report}->compare(
		work => "$KINDS projections catching up, each on its twentieth of the types",
		unit => 's',
		ours => $together,
		against => 'one that takes all',
		theirs => $whole,
		at_most => 3);
	return;
}

sub append_flat_out
{
	my ($bench, $seconds) = @_;
	my $append = "SELECT open_account('*DEFAULT*', 'live', 'kind_' || floor(random() * $KINDS))";

	return finish_pgbench(start_script($bench, $append, qw(-c 4 -T), $seconds));
}

# The mean results of two functions, each of which appends for a second.  The disk's speed drifts by
# more than projections cost, so they take turns.
sub rates_in_turns
{
	my ($bench, %append) = @_;
	my $rounds = max(2, $bench->scaled(10));
	my %rates;

	$rates{$_} += $append{$_}->() / 2 / $rounds for (qw(plain rate rate plain)) x $rounds;
	return %rates;
}

# The writers' "rate" beside the "plain" one without projections, and the "p99" of the delay.
sub report_load
{
	my ($bench, $work, %found) = @_;

	$bench->{report}->compare(
		work => "$work: append rate",
		unit => 'appends/s',
		ours => $found{rate},
		against => 'no projections',
		theirs => $found{plain},
		at_least => $found{at_least});
	$bench->{report}->observe(work => 'the same: p99', ours => $found{p99}, unit => 'ms', at_most => 25);
	return;
}

# A lag that grew would make the median delay of the second half three times that of the first.
sub flood
{
	my ($bench) = @_;
	my @projections = map {
		projection('handler', name => $_ ? "seen_$_" : 'seen', types => sprintf 'kind_%d,kind_%d,kind_%d', map { $_ % $KINDS } $_ .. $_ + 2)
	} 0 .. $KINDS - 1;
	my $plain = $bench->with_another_server;

	start_caught_up($plain, { events => 1000 });
	start_caught_up($bench, { events => 1000 }, @projections);
	append_flat_out($_, max(4, $bench->scaled(20))) for $plain, $bench;
	$bench->await_ours;

	my $halves = 'SELECT *, ntile(2) OVER (ORDER BY committed_at) AS half FROM (' . delays('live') . ') AS d';
	my ($early, $late) = map { [ percentiles($bench, "SELECT * FROM ($halves) AS h WHERE half = $_") ] } 1, 2;

	$bench->{report}->compare(
		work => "four writers, $KINDS projections, three take each event: delay in the second half",
		unit => 'ms',
		ours => $late->[0],
		against => 'the first',
		theirs => $early->[0],
		at_most => 1.5);

	my %rates = rates_in_turns($bench, plain => sub { append_flat_out($plain, 1) }, rate => sub { append_flat_out($bench, 1) });

	$bench->await_ours;
	$bench->{store}->check($_) for @projections;
	report_load($bench, 'the same', %rates, p99 => $late->[1], at_least => 0.8);
	return;
}

# One row in fifty has a path, and so a row of the rollup, of its own.  The delay is that between their commits.
sub flood_rollup
{
	my ($bench) = @_;
	my $query = q{
		SELECT date_bin('1 hour', at, timestamptz '2026-01-01 00:00+00') AS hour, path, count(*) AS hits, sum(ms) AS total_ms
		FROM page_views GROUP BY 1, 2};
	my $row = q{(now(), CASE WHEN random() < 0.02 THEN 'live ' || gen_random_uuid() ELSE '/page/' || floor(random() * 50) END, 1)};
	my $insert = sub { finish_pgbench(start_script($bench, "INSERT INTO $_[0] (at, path, ms) VALUES $row", qw(-c 4 -T 1))) };

	$bench->{server}->configure;
	$bench->{server}->recreate_database;
	$bench->sql(
		qq{CREATE EXTENSION projection_daemon;
		CREATE TABLE page_views (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz NOT NULL, path text NOT NULL, ms integer);
		CREATE TABLE plain (LIKE page_views INCLUDING ALL);
		SELECT projection_daemon.create_query_projection('Hourly', 'hourly', \$q\$$query\$q\$)});
	$bench->await_ours;

	my %rates = rates_in_turns($bench, plain => sub { $insert->('plain') }, rate => sub { $insert->('page_views') });

	$bench->await_ours;
	die "wrong result: the rollup differs from its query\n"
	  if $bench->sql("SELECT count(*) FROM ((TABLE hourly EXCEPT ALL $query) UNION ALL ($query EXCEPT ALL TABLE hourly)) AS d");

	my (undef, $p99) = percentiles(
		$bench, q{
		SELECT 1000 * extract(epoch FROM pg_xact_commit_timestamp(r.xmin) - pg_xact_commit_timestamp(e.xmin)) AS delay
		FROM page_views AS e JOIN hourly AS r USING (path) WHERE path ~ '^live'});

	report_load($bench, 'four writers, one rollup', %rates, p99 => $p99, at_least => 0.85);
	return;
}

sub old_snapshot
{
	my ($bench) = @_;
	my @projections = handlers(10, 1);
	my $reader;

	start_caught_up($bench, { events => 1000 }, @projections);
	append_for($bench, 'warm-up', 200, 3);
	append_for($bench, 'without', 200, 10);
	$reader = $bench->{server}->connect_anew;
	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM mt_streams');
	append_for($bench, 'warm-up', 200, 50);
	append_for($bench, 'live', 200, 10);
	$reader->run('COMMIT');
	$bench->{store}->check($_) for @projections;
	$bench->{report}->compare(
		work => '10 projections, 200 appends/s, a snapshot 60 s old: delay',
		unit => 'ms',
		ours => (percentiles($bench, delays('live')))[0],
		against => 'without it',
		theirs => (percentiles($bench, delays('without')))[0],
		at_most => 2);
	return;
}

sub one_stream
{
	my ($bench) = @_;
	my $projection = projection('table');
	my @sizes = map { $bench->scaled($_) } 100_000, 25_000;
	my @costs;

	$projection->{setup} .= '; CREATE UNIQUE INDEX ON balances (owner)';
	for my $events (@sizes)
	{
		$bench->store(events => $events, stream_length => $events);
		push @costs, 1e6 * $bench->time_ours($projection) / $events;
	}
	$bench->{report}->compare(
		work => thousands($sizes[0]) . ' events of one stream, a second unique index',
		unit => 'us/event',
		ours => $costs[0],
		against => thousands($sizes[1]) . ' events',
		theirs => $costs[1],
		at_most => 1.3);
	return;
}

1;
