package Bench::Parking;

# What parked streams cost the others, and what it costs to release them.

use strict;
use warnings;

use Bench::Model qw(projection balances_query);
use Bench::Util qw(median thousands timed);

# The first thousand streams get their third events here.  Their 17 later ones have to wait.
my $FAILING = 'seq_id BETWEEN 2001 AND 3000';
my $FLOOR = 3001;

# Seconds for the events above the floor, where those below it have parked the streams or not.
sub catch_up
{
	my ($bench, $parks) = @_;
	my $projection = projection('table', options => q{on_error => 'park'}, failing => $parks ? $FAILING : 'seq_id BETWEEN -2 AND -1');
	my $unapplied = $parks ? "stream_id IN (SELECT stream_id FROM mt_events WHERE $FAILING) AND seq_id > 2000" : 'false';
	my $applied = "(SELECT * FROM mt_events WHERE NOT ($unapplied))";

	$bench->catch_up_ours($projection);
	$bench->sql(qq{
		SELECT projection_daemon.pause('balances');
		SELECT projection_daemon.rewind('balances', $FLOOR, keep_rows => true);
		TRUNCATE balances;
		INSERT INTO balances @{[ balances_query("(SELECT * FROM $applied AS a WHERE seq_id <= $FLOOR)", 'stream_id') ]}});

	my $seconds = timed(sub { $bench->sql(q{SELECT projection_daemon.resume('balances')}); $bench->await_ours });
	my $state = $bench->sql(qq{
		SELECT parked, (SELECT coalesce(sum(waiting), 0) FROM projection_daemon.dead_letters),
			(SELECT count(*) FROM (@{[ balances_query($applied, 'stream_id') ]} EXCEPT TABLE balances) AS missing)
		FROM projection_daemon.shards});

	die "wrong result: parked keys, waiting events and wrong rows are $state\n" if $state ne ($parks ? '1000|17000|0' : '0|0|0');
	$bench->sql(q{SELECT projection_daemon.drop_projection('balances', keep_progress => false)});
	return $seconds;
}

sub parked
{
	my ($bench) = @_;
	my $events = $bench->standard_store->size - $FLOOR;
	my (@free, @parked);

	for (1 .. $bench->{runs})
	{
		push @free, catch_up($bench, 0);
		push @parked, catch_up($bench, 1);
	}
	$bench->{report}->compare(
		work => 'table projection with 1,000 streams parked, catching up',
		unit => 'ns/event',
		ours => 1e9 * median(@parked) / $events,
		against => 'with none parked',
		theirs => 1e9 * median(@free) / $events,
		at_most => 1.2);
	return;
}

# Returns the seconds and the peak memory of a retry, where a thousand streams have failed at their first event.
sub retry_waiting
{
	my ($bench, $per_stream) = @_;
	my $store = $bench->store(events => 1000 * ($per_stream + 1), stream_length => $per_stream + 1);
	my $mended = projection('table', options => 'replace => true');
	my $seconds;

	$bench->catch_up_ours(projection('table', failing => 'version = 1'));
	$bench->sql('SELECT sum(waiting) FROM projection_daemon.dead_letters') == 1000 * $per_stream or die "wrong result: too few events wait\n";
	$bench->sql($mended->{create});
	my $memory = $bench->peak_memory(
		sub {
			my ($tick) = @_;

			$seconds = timed(sub { $bench->sql(q{SELECT count(*) FROM projection_daemon.retry_dead_letters('balances')}, $tick) });
		},
		'[local] SELECT');
	$store->check($mended);
	return ($seconds, $memory);
}

sub waiting
{
	my ($bench) = @_;
	my $few = $bench->scaled(60, 1);
	my ($short) = retry_waiting($bench, $few);
	my ($long, $memory) = retry_waiting($bench, 10 * $few);
	my $work = 'a retry of ' . thousands(10_000 * $few) . ' waiting events';

	$bench->{report}->compare(
		work => $work,
		unit => 'us/event',
		ours => 1e6 * $long / (10_000 * $few),
		against => thousands(1000 * $few) . ' events',
		theirs => 1e6 * $short / (1000 * $few),
		at_most => 1.3);
	$bench->{report}->observe(work => "the session's memory: $work", ours => $memory, unit => 'MB', at_most => 128);
	return;
}

1;
