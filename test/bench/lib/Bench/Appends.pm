package Bench::Appends;

# What the library costs an append.
#
# A machine's speed drifts by more than that within seconds.  So two servers
# stay up, one with the library, and take short turns.  A server's
# speed also differs from one start to the next, so they swap roles many times.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Writer qw(start_pgbench finish_pgbench);
use List::Util qw(sum);

my $SWAPS = 24;
my $PAIRS = 10;    # of turns, between two swaps

sub projections
{
	return (projection('table'), projection('handler'));
}

sub control_all
{
	my ($bench, $function) = @_;

	return $bench->sql("SELECT projection_daemon.$function(name) FROM projection_daemon.projections");
}

sub set_up
{
	my ($bench) = @_;

	$bench->spoil_store;
	$bench->store(events => 1000);
	$bench->prepare(projections());
	$bench->start_ours(projections());
	$bench->await_ours;
	control_all($bench, 'pause');
	return;
}

sub check
{
	my ($bench) = @_;

	$bench->{server}->configure;
	control_all($bench, 'resume');
	$bench->await_ours;
	$bench->{store}->check($_) for projections();
	return;
}

# Four clients that do not wait for the disk keep the cores busy, so that
# whatever the library does is taken from the appends.
sub take_turn
{
	my ($bench) = @_;

	return finish_pgbench(start_pgbench($bench, q{'*DEFAULT*'}, 'live', qw(-c 4 -t 1000)));
}

sub rate_over_all
{
	my (@rates) = @_;

	return @rates / sum(map { 1 / $_ } @rates);
}

# Returns the appends per second with the library and without.
sub alternate
{
	my ($loaded, $plain) = @_;
	my %settings = (synchronous_commit => 'off', autovacuum => 'off');
	my (@with, @without);

	# Small tables, since appends to large ones are slower and would hide the cost.
	set_up($_) for $loaded, $plain;
	$loaded->{server}->configure(%settings);
	$plain->{server}->configure(%settings, shared_preload_libraries => q{});
	take_turn($_) for $loaded, $plain;
	for (1 .. $PAIRS / 2)
	{
		push @with, take_turn($loaded);
		push @without, take_turn($plain), take_turn($plain);
		push @with, take_turn($loaded);
	}
	check($loaded);
	return [ rate_over_all(@with), rate_over_all(@without) ];
}

sub standard_error
{
	my (@values) = @_;
	my $mean = sum(@values) / @values;

	return sqrt(sum(map { ($_ - $mean)**2 } @values) / (@values - 1) / @values);
}

sub appends
{
	my ($bench) = @_;
	my @sides = ($bench, $bench->with_another_server);
	my @pairs = map { alternate($_ % 2 ? @sides : reverse @sides) } 1 .. $bench->scaled($SWAPS, 2);

	$bench->{report}->compare(
		work => 'appends, library loaded and projections paused',
		unit => 'appends/s',
		ours => rate_over_all(map { $_->[0] } @pairs),
		against => 'not loaded',
		theirs => rate_over_all(map { $_->[1] } @pairs),
		at_least => 0.97);
	$bench->{report}->observe(
		work => 'the standard error of that ratio',
		ours => 100 * standard_error(map { log($_->[0] / $_->[1]) } @pairs),
		unit => '%');
	return;
}

1;
