package Bench::Parking;

# What parked streams cost the others.

use strict;
use warnings;

use Bench::Model qw(projection balances_query);
use Bench::Util qw(median timed);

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

1;
