package Bench::Growth;

# The parts that ask what happens with more: events, tenants, rows and bytes.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Util qw(median thousands timed);
use Bench::Writer qw(start_pgbench await_writer finish_pgbench delays percentiles);
use List::Util qw(max);

my $MEMORY_LIMIT = 64 + 64;    # MB: the default batch_memory, and as much again

sub report_memory
{
	my ($bench, $work, $peak) = @_;

	$bench->{report}->observe(work => "worker memory: $work", ours => $peak, unit => 'MB', at_most => $MEMORY_LIMIT);
	return;
}

sub cost_per_event
{
	my ($bench, $projection) = @_;

	return 1e6 * $bench->catch_up_ours($projection) / $bench->{store}->size;
}

# The machine's speed drifts, so each catch-up stands between two on the reference, another server.
sub report_cost
{
	my ($bench, $reference, $projection, %row) = @_;
	my (@ours, @theirs);

	for (1 .. $bench->{runs})
	{
		push @theirs, cost_per_event($reference, $projection);
		push @ours, cost_per_event($bench, $projection);
		push @theirs, cost_per_event($reference, $projection);
	}
	$_->{store}->check($projection) for $bench, $reference;
	$bench->{report}->compare(unit => 'us/event', ours => median(@ours), theirs => median(@theirs), %row);
	return;
}

# A run of its own, since sampling takes processor time.
sub catch_up_memory
{
	my ($bench, $projection) = @_;

	return $bench->peak_memory(sub { $bench->catch_up_ours($projection, $_[0]) });
}

sub volume
{
	my ($bench) = @_;
	my $projection = projection('table');
	my $reference = $bench->with_another_server;
	my $events = $reference->standard_store->size;
	my $work = thousands($bench->store(events => 10 * $events)->size) . ' events';

	report_cost(
		$bench, $reference, $projection,
		work => "table projection, $work",
		against => thousands($events) . ' events',
		at_most => 1.2);
	report_memory($bench, $work, catch_up_memory($bench, $projection));
	return;
}

sub random_order
{
	my ($bench) = @_;
	my $projection = projection('table');
	my $reference = $bench->with_another_server;
	my $events = $reference->standard_store->size;
	my $buffers = max(2, $bench->scaled(16));
	my @against = (against => 'a thousand streams at a time');

	$bench->store(events => $events, shuffled => 1);
	report_cost($bench, $reference, $projection, work => 'streams in random order', @against);

	$bench->store(events => $events, shuffled => 1, stream_length => 2);
	$bench->{server}->configure(shared_buffers => "${buffers}MB");
	$bench->catch_up_ours($projection);

	my $size = $bench->sql(q{SELECT pg_total_relation_size('balances') >> 20});
	report_cost(
		$bench, $reference, $projection,
		work => thousands($events / 2) . " streams in random order, a target of $size MB, `shared_buffers` $buffers MB",
		@against,
		at_most => 2.5);
	return;
}

sub cores
{
	my ($bench) = @_;
	my $projection = projection('table', tenanted => 1);
	my $store = $bench->store(tenants => 2, events => $bench->scaled(1_000_000, 20));
	my $busy = $bench->median_of_runs(
		sub {
			$bench->prepare($projection);
			my $cpu = $bench->{server}->cpu_seconds;
			my $seconds = timed(sub { $bench->start_ours($projection); $bench->await_ours });
			return ($bench->{server}->cpu_seconds - $cpu) / $seconds;
		});

	$store->check($projection);
	$bench->{report}->observe(work => q{two tenants' backlogs}, ours => $busy, unit => 'cores', at_least => 1.7);
	return;
}

sub rebuild
{
	my ($bench) = @_;
	my @projections = (projection('table'), projection('handler'));
	my $store = $bench->standard_store;
	my $seconds = max(2, $bench->scaled(10));

	$bench->prepare(@projections);
	$bench->start_ours(@projections);
	$bench->await_ours;

	# One rebuild follows another for as long as the writer runs.
	my $writer = start_pgbench($bench, q{'*DEFAULT*'}, 'live', '-R', 170, '-T', $seconds);
	await_writer($bench, 'mt_events');
	$seconds -= timed(sub { $bench->sql(q{SELECT projection_daemon.rebuild('balances')}); $bench->await_ours })
	  while $seconds > 0;
	finish_pgbench($writer);
	$bench->await_ours;
	$store->check($_) for @projections;
	$bench->{report}->observe(
		work => 'commit to handler while another projection rebuilds, p99',
		ours => (percentiles($bench, delays('live')))[1],
		unit => 'ms',
		at_most => 50);
	return;
}

sub tenant_store
{
	my ($bench, $multiple) = @_;

	return $bench->store(tenants => $multiple * $bench->scaled(500), events => 200);
}

sub many_tenants
{
	my ($bench) = @_;
	my $projection = projection('table', tenanted => 1);
	my $reference = $bench->with_another_server;
	my $few = tenant_store($reference, 1)->{tenants};
	my $work = thousands(tenant_store($bench, 10)->{tenants}) . ' tenants';

	report_cost(
		$bench, $reference, $projection,
		work => "table projection, $work of 200 events",
		against => "$few tenants",
		at_most => 1.3);
	report_memory($bench, $work, catch_up_memory($bench, $projection));
	return;
}

# One tenant has a backlog for three projections, while another appends.
sub fairness
{
	my ($bench) = @_;
	my @projections = (projection('handler'), map { projection('table', tenanted => 1, name => $_) } qw(balances copy));
	my $store = tenant_store($bench, 10);
	my $backlog = $bench->scaled(1_000_000, 20);
	my $each = "SELECT projection_daemon.%s(name, 'large') FROM projection_daemon.projections";

	$bench->spoil_store;
	$store->add_tenants($backlog, 'large');
	$bench->prepare(@projections);
	$bench->sql('BEGIN');
	$bench->start_ours(@projections);
	$bench->sql(sprintf "$each; COMMIT", 'pause');
	$bench->await_ours;

	my $writer = start_pgbench($bench, q{'t1'}, 'live', '-R', 100, '-T', max(2, $bench->scaled(8)));
	await_writer($bench, 'mt_events_t1');
	my $began = $bench->sql('SELECT now()');
	$bench->sql(sprintf $each, 'resume');
	my $peak = $bench->peak_memory(sub { $bench->await_ours($_[0]) });
	my $ended = $bench->sql('SELECT now()');
	finish_pgbench($writer);
	$bench->await_ours;
	$store->check($_) for @projections;

	# A batch calls its handler many times, in one subtransaction.
	$bench->sql(q{
		CREATE TABLE batches AS SELECT min(handled_at) AS began_at FROM seen WHERE tenant_id = 'large' GROUP BY xmin::text});
	my $delays = delays('live', 'mt_events_t1') . " WHERE handled_at > '$began' AND committed_at < '$ended'";
	my $work = sprintf 'a small tenant of %s beside a backlog of %s', map { thousands($_) } $store->{tenants}, $backlog;
	$bench->{report}->observe(work => "$work, p99", ours => (percentiles($bench, $delays))[1], unit => 'ms');
	$bench->{report}->observe(
		work => 'the most batches of that backlog that overtook one event',
		ours => $bench->sql(
			"SELECT max((SELECT count(*) FROM batches WHERE began_at BETWEEN committed_at AND handled_at)) FROM ($delays) AS d"),
		unit => 'batches',
		at_most => 3);
	report_memory($bench, 'that backlog, three projections', $peak);
	return;
}

sub memory_under_errors
{
	my ($bench) = @_;
	my $errors = $bench->store(events => $bench->scaled(100_000, 20))->size;
	my $peak = catch_up_memory($bench, projection('handler', fail_every => 1));
	my $letters = $bench->sql('SELECT count(*) FROM mt_doc_deadletterevent');

	die "wrong result: $letters dead letters for $errors errors\n" if $letters != $errors;
	report_memory($bench, thousands($errors) . ' handler errors', $peak);
	return;
}

# Each version of the handler is called before the next replaces it.
sub memory_under_replacements
{
	my ($bench) = @_;
	my $projection = projection('handler');
	my $store = $bench->store(events => 20);
	my $half = $bench->scaled(5000);
	my $script = qq{
		SET synchronous_commit = off;
		SELECT \$function\$$projection->{function}\$function\$, 'SELECT open_account(''*DEFAULT*'', ''live'')',
			'SELECT WHERE NOT projection_daemon.wait_for_non_stale()' FROM generate_series(1, $half) \\gexec
		RESET synchronous_commit};

	$bench->spoil_store;
	$bench->catch_up_ours($projection);

	my @peaks = map { $bench->peak_memory(sub { $bench->sql($script, $_[0]) }) } 1, 2;
	$store->check($projection);
	report_memory($bench, thousands(2 * $half) . ' replacements of a handler', max(@peaks));
	$bench->{report}->observe(
		work => 'its growth over the second half of those',
		ours => max(0, $peaks[1] - $peaks[0]),
		unit => 'MB',
		at_most => 2);
	return;
}

sub memory_under_payloads
{
	my ($bench) = @_;
	my $projection = projection('handler', where => q{octet_length(e.data->>'Currency') > 0});
	my $store = $bench->store(events => $bench->scaled(100, 20));

	$bench->spoil_store;
	$bench->sql(q{UPDATE mt_events SET data = data || jsonb_build_object('Scan', repeat(md5(id::text), 327680))});
	report_memory($bench, $store->size . ' payloads of 10 MB', catch_up_memory($bench, $projection));
	$store->check($projection);
	return;
}

sub memory
{
	my ($bench) = @_;

	memory_under_errors($bench);
	memory_under_replacements($bench);
	memory_under_payloads($bench);
	return;
}

1;
