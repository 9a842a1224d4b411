package Bench::Queries;

# The parts on query projections.  Their events are typed columns of a plain table.

use strict;
use warnings;

use Bench::Util qw(median timed);
use Bench::Writer qw(percentiles);
use Time::HiRes qw(sleep);

my $HOUR = q{date_bin('1 hour', at, timestamptz '2026-01-01 00:00+00')};
my $ROLLUP = qq{
	SELECT $HOUR AS hour, path, count(*) AS hits, sum(ms) AS total_ms, avg(ms) AS mean_ms
	FROM page_views WHERE status < 400 GROUP BY 1, 2};
my $WITH_DISTINCT = $ROLLUP =~ s/ AS mean_ms/ AS mean_ms, count(DISTINCT client) AS clients/r;
my $ROWS = 2_000_000;
my $PATHS = 50;
my $HOURS = 100;

# Appends rows that span $HOURS hours, and so make $HOURS groups for each path.
sub append_rows
{
	my ($bench, $rows, $paths) = @_;

	$bench->sql(
		qq{INSERT INTO page_views (at, path, status, ms, client)
		SELECT (SELECT coalesce(max(at), '2026-03-01') FROM page_views) + interval '$HOURS hours' * ((n - 1.0) / $rows),
			'/page/' || abs(hashint4(n) % $paths), CASE WHEN n % 20 = 0 THEN 404 ELSE 200 END, n % 997, n::bigint * 7919 % 10007
		FROM generate_series(1, $rows) AS n;
		VACUUM (FREEZE, ANALYZE) page_views; CHECKPOINT;
		SELECT count(path) FROM page_views});
	return;
}

# Without the statistics, the planner expects a group for each row, and gives the plain query no workers.
sub new_table
{
	my ($bench, $rows, $paths) = @_;

	$bench->spoil_store;
	$bench->{server}->configure;
	$bench->{server}->recreate_database;
	$bench->sql(
		qq{CREATE EXTENSION projection_daemon;
		CREATE TABLE page_views (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz NOT NULL,
			path text NOT NULL, status integer, ms integer, client integer);
		CREATE STATISTICS groups (ndistinct) ON ($HOUR), path FROM page_views});
	append_rows($bench, $rows, $paths);
	return;
}

sub check
{
	my ($bench, $query, $table) = @_;
	my $wrong = $bench->sql("SELECT count(*) FROM ((TABLE $table EXCEPT ALL $query) UNION ALL ($query EXCEPT ALL TABLE $table)) AS d");

	die "wrong result: $wrong rows of $table differ from the query's\n" if $wrong;
	return;
}

# Seconds from the one call, which also attaches the table, until the workers have caught up.
sub time_fill
{
	my ($bench, $query, $tick) = @_;

	$bench->sql('SELECT projection_daemon.detach_store(store) FROM projection_daemon.stores; DROP TABLE IF EXISTS hourly');
	return timed(
		sub {
			$bench->sql("SELECT projection_daemon.create_query_projection('Hourly', 'hourly', \$q\$$query\$q\$)");
			$bench->await_ours($tick);
		});
}

sub fill
{
	my ($bench) = @_;

	new_table($bench, $bench->scaled($ROWS), $PATHS);
	for my $case ([ 'query projection, first fill', $ROLLUP ], [ 'the same with count(DISTINCT)', $WITH_DISTINCT ])
	{
		my ($work, $query) = @{$case};
		my (@ours, @plain);

		for (1 .. $bench->{runs})
		{
			push @plain, timed(sub { $bench->sql("CREATE TABLE plain AS $query") });
			$bench->sql('DROP TABLE plain');
			push @ours, time_fill($bench, $query);
		}
		check($bench, $query, 'hourly');
		$bench->{report}->compare(
			work => $work,
			unit => 's',
			ours => median(@ours),
			against => 'CREATE TABLE AS',
			theirs => median(@plain),
			at_most => 1.3);
	}
	return;
}

sub backlog
{
	my ($bench) = @_;
	my $rows = $bench->scaled($ROWS / 2);
	my (@ours, @by_hand);

	new_table($bench, $rows, $PATHS);
	time_fill($bench, $ROLLUP);
	$bench->sql("CREATE TABLE by_hand AS $ROLLUP; ALTER TABLE by_hand ADD PRIMARY KEY (hour, path)");
	for my $run (1 .. $bench->{runs})
	{
		my $of_range = $ROLLUP =~ s/WHERE/WHERE id BETWEEN $run * $rows + 1 AND ($run + 1) * $rows AND/r;
		my $upsert = qq{
			INSERT INTO by_hand AS t $of_range ON CONFLICT (hour, path) DO UPDATE
			SET hits = t.hits + excluded.hits, total_ms = t.total_ms + excluded.total_ms,
				mean_ms = (t.total_ms + excluded.total_ms)::numeric / (t.hits + excluded.hits)};

		$bench->sql(q{SELECT projection_daemon.pause('Hourly')});
		append_rows($bench, $rows, $PATHS);
		push @by_hand, timed(sub { $bench->sql($upsert) });
		push @ours, timed(sub { $bench->sql(q{SELECT projection_daemon.resume('Hourly')}); $bench->await_ours });
	}
	check($bench, $ROLLUP, $_) for qw(hourly by_hand);
	$bench->{report}->compare(
		work => 'query projection, a later backlog',
		unit => 's',
		ours => median(@ours),
		against => 'INSERT … ON CONFLICT',
		theirs => median(@by_hand),
		at_most => 1.2);
	return;
}

# The median milliseconds between the commits of an event and of its row.  Each event has a path, and so a row, of its own.
sub measure_delay
{
	my ($bench, $create) = @_;
	my $events = $bench->scaled(1000) + 100;

	new_table($bench, 1000, $PATHS);
	$bench->sql($create);
	$bench->await_ours;
	for my $n (1 .. $events)
	{
		$bench->sql("INSERT INTO page_views (at, path, status, ms) VALUES (now(), 'live $n', 200, $n)");
		sleep 0.005;
	}
	$bench->await_ours;
	die "wrong result: not each of $events events has its row\n"
	  if $bench->sql(q{SELECT count(*) FROM hourly WHERE path ~ '^live' AND hits = 1}) != $events;
	return (
		percentiles(
			$bench, q{
			SELECT 1000 * extract(epoch FROM pg_xact_commit_timestamp(r.xmin) - pg_xact_commit_timestamp(e.xmin)) AS delay
			FROM page_views AS e JOIN hourly AS r USING (path) WHERE path ~ '^live' AND ms > 50}))[0];
}

sub latency
{
	my ($bench) = @_;
	my $by_rules = q{
		SELECT projection_daemon.attach_table('page_views',
			$$seq_id = id, stream_id = path, type = 'viewed', timestamp = at, data = jsonb_build_object('ms', ms)$$);
		CREATE TABLE hourly (hour timestamptz, path text, hits bigint DEFAULT 0, total_ms bigint DEFAULT 0, PRIMARY KEY (hour, path));
		SELECT projection_daemon.create_table_projection('Hourly', 'hourly',
			$${"viewed": "hits = hits + 1, total_ms = total_ms + (e.data->'ms')::int"}$$,
			key => $$date_trunc('hour', e.timestamp), e.stream_id$$)};

	$bench->{report}->compare(
		work => 'query projection, commit to row, median',
		unit => 'ms',
		ours => measure_delay($bench, "SELECT projection_daemon.create_query_projection('Hourly', 'hourly', \$q\$$ROLLUP\$q\$)"),
		against => 'a table projection',
		theirs => measure_delay($bench, $by_rules),
		at_most => 1.3);
	return;
}

# Seconds and MB for a first fill.
sub measure_size
{
	my ($bench, $rows, $paths) = @_;
	my @seconds;

	new_table($bench, $rows, $paths);
	my $memory = $bench->peak_memory(
		sub {
			my ($tick) = @_;
			push @seconds, time_fill($bench, $ROLLUP, $tick) for 1 .. $bench->{runs};
		});
	check($bench, $ROLLUP, 'hourly');
	return (median(@seconds), $memory);
}

sub growth
{
	my ($bench) = @_;
	my ($rows, $paths) = ($bench->scaled($ROWS), $bench->scaled(1000));
	my ($base) = measure_size($bench, $rows, $paths);

	for my $case ([ 'rows', 10 * $rows, $paths ], [ 'groups', $rows, 10 * $paths ])
	{
		my ($what, @size) = @{$case};
		my ($seconds, $memory) = measure_size($bench, @size);

		$bench->{report}->compare(
			work => "query projection, ten times the $what",
			unit => 's',
			ours => $seconds,
			against => 'a tenth of them',
			theirs => $base,
			at_most => 10);
		$bench->{report}->observe(work => q{the same, a worker's memory}, unit => 'MB', ours => $memory, at_most => 128);
	}
	return;
}

1;
