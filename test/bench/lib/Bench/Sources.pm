package Bench::Sources;

# The parts whose events are not in a local Marten store.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Queries;
use Bench::Util qw(median poll timed);
use Bench::Writer qw(start_pgbench finish_pgbench percentiles);

# The same events in a table of another shape, with a filter that every row has to pass.
my $OUTBOX = q{
	CREATE TABLE outbox (id bigserial PRIMARY KEY, message_id uuid, aggregate_id uuid, position integer, kind text,
		payload jsonb, created_at timestamptz, source text, message_kind text DEFAULT 'E');
	INSERT INTO outbox (message_id, aggregate_id, position, kind, payload, created_at, source)
	SELECT id, stream_id, version - 1, type, data, "timestamp", mt_dotnet_type FROM mt_events ORDER BY seq_id;
	VACUUM (FREEZE, ANALYZE) outbox; CHECKPOINT};
my $ATTACH = q{
	SELECT projection_daemon.attach_table('outbox', 'seq_id = id, id = message_id, stream_id = aggregate_id,
		version = position + 1, type = kind, data = payload, timestamp = created_at', $$message_kind = 'E'$$)};
my $COMMIT = 'pg_xact_commit_timestamp(e.xmin)';

sub catch_up_mapped
{
	my ($bench, $projection) = @_;

	$bench->prepare($projection);
	$bench->{server}->connect_anew->run(
		q{SET enable_seqscan = off; SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0;
		SELECT count(kind) FROM outbox WHERE id > 0});
	return timed(sub { $bench->sql("$ATTACH; $projection->{create}"); $bench->await_ours });
}

sub mapped
{
	my ($bench) = @_;
	my $store = $bench->standard_store;
	my $projection = projection('table');
	my (@marten, @mapped);

	$bench->sql($OUTBOX);
	for (1 .. $bench->{runs})
	{
		push @marten, $bench->catch_up_ours($projection);
		push @mapped, catch_up_mapped($bench, $projection);
	}
	$store->check($projection);
	$store->forget_progress;
	$bench->sql('DROP TABLE outbox');
	$bench->{report}->compare(
		work => 'table projection on a mapped table, catching up',
		unit => 'ns/event',
		ours => 1e9 * median(@mapped) / $store->size,
		against => q{on Marten's tables},
		theirs => 1e9 * median(@marten) / $store->size,
		at_most => 1.1);
	return;
}

# Rules read typed columns through the JSON that the map makes of them.
sub rollup
{
	my ($bench) = @_;
	my $hour = q{date_bin('1 hour', %s, timestamptz '2026-01-01 00:00+00')};
	my $query = sprintf "SELECT $hour, path, count(*), sum(ms) FROM page_views WHERE status < 400 GROUP BY 1, 2", 'at';
	my $start = sprintf <<~"SQL", 'e.timestamp';
		SELECT projection_daemon.attach_table('page_views',
			\$\$seq_id = id, timestamp = at, data = jsonb_build_object('path', path, 'ms', ms)\$\$, 'status < 400');
		SELECT projection_daemon.create_table_projection('Hourly', 'hourly', key => \$\$$hour, e.data->>'path'\$\$,
			rules => jsonb_build_object('*', \$\$hits = hits + 1, total_ms = total_ms + (e.data->'ms')::integer\$\$))
		SQL
	my (@ours, @plain);

	Bench::Queries::new_table($bench, $bench->scaled(2_000_000), 50);
	for (1 .. $bench->{runs})
	{
		$bench->sql(q{
			SET client_min_messages = warning;
			SELECT projection_daemon.detach_store(store) FROM projection_daemon.stores;
			DROP TABLE IF EXISTS plain, hourly;
			CREATE TABLE hourly (hour timestamptz, path text, hits bigint DEFAULT 0, total_ms bigint DEFAULT 0, PRIMARY KEY (hour, path))});
		push @plain, timed(sub { $bench->sql("CREATE TABLE plain AS $query") });
		push @ours, timed(sub { $bench->sql($start); $bench->await_ours });
	}
	Bench::Queries::check($bench, $query, 'hourly');
	$bench->{report}->compare(
		work => 'an hourly rollup by rules, over typed columns',
		unit => 's',
		ours => median(@ours),
		against => 'CREATE TABLE AS',
		theirs => median(@plain),
		at_most => 2.5);
	return;
}

# Appends on one server, until the handler on another, or on the same, has seen each event once.
sub deliver
{
	my ($writer, $reader) = @_;
	my $events = $writer->scaled(1500) + 100;

	finish_pgbench(start_pgbench($writer, q{'*DEFAULT*'}, 'warm-up', '-R', 170, '-t', 170));
	finish_pgbench(start_pgbench($writer, q{'*DEFAULT*'}, 'live', '-R', 170, '-t', $events));

	my $total = $writer->sql('SELECT count(*) FROM mt_events');
	poll(120, sub { $reader->sql("SELECT count(*) >= $total FROM seen") eq 't' });
	die "wrong result: the handler has not seen $total events, each once\n"
	  if $reader->sql('SELECT count(*), count(DISTINCT seq_id) FROM seen') ne "$total|$total";
	return;
}

# The median milliseconds to the handler from a time, which is an expression over the event's row.
sub delay_since
{
	my ($bench, $time, $number) = @_;

	return (
		percentiles(
			$bench, qq{
			SELECT 1000 * extract(epoch FROM handled_at - $time) AS delay
			FROM mt_events AS e JOIN seen ON seen.seq_id = e.$number WHERE data->>'Owner' = 'live'}))[0];
}

# A replicated commit bears the publisher's time.  Its own is taken from a default, a little too early.
sub replica
{
	my ($bench) = @_;
	my $projection = projection('handler');
	my $subscriber = $bench->with_another_server;

	$bench->store(events => 1000);
	$bench->catch_up_ours($projection);
	deliver($bench, $bench);
	my $local = delay_since($bench, $COMMIT, 'seq_id');

	# A new store, so that the initial copy has no live events.
	$bench->store(events => 1000);
	$bench->{server}->configure(shared_preload_libraries => q{}, wal_level => 'logical');
	$bench->sql('CREATE PUBLICATION events FOR TABLE mt_events, mt_streams');
	$subscriber->{server}->recreate_database;
	$subscriber->sql(
		qq{CREATE EXTENSION projection_daemon;
		SELECT projection_daemon.create_store('public'); SELECT projection_daemon.detach_store();
		ALTER TABLE mt_events ADD arrived_at timestamptz DEFAULT clock_timestamp();
		CREATE SUBSCRIPTION events CONNECTION \$\$@{[ $bench->{server}->conninfo ]}\$\$ PUBLICATION events;
		$projection->{setup}});
	$subscriber->start_ours($projection);
	$subscriber->await_ours;
	deliver($bench, $subscriber);
	$subscriber->sql('DROP SUBSCRIPTION events');

	$bench->{report}->compare(
		work => 'replicated commit to handler, median',
		unit => 'ms',
		ours => delay_since($subscriber, 'arrived_at', 'projection_daemon_seq_id'),
		against => 'a local commit',
		theirs => $local,
		at_most => 2);
	$bench->{report}->observe(
		work => q{the same from the publisher's commit},
		unit => 'ms',
		ours => delay_since($subscriber, $COMMIT, 'projection_daemon_seq_id'));
	return;
}

1;
