package Bench::Appends;

# What the library costs an append.
#
# A machine's speed drifts by more than that within seconds.  So two servers
# stay up, one with the library, and take short turns; half way they swap roles.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Writer qw(start_pgbench finish_pgbench);
use List::Util qw(max sum);

my $PAIRS = 100;    # of turns, before the swap and again after it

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

# Returns pairs of appends per second, with the library and without.
sub alternate
{
	my ($loaded, $plain) = @_;
	my %settings = (synchronous_commit => 'off', autovacuum => 'off');
	my @pairs;

	$loaded->{server}->configure(%settings);
	$plain->{server}->configure(%settings, shared_preload_libraries => q{});
	take_turn($_) for $loaded, $plain;
	for my $pair (1 .. max(2, $loaded->scaled($PAIRS)))
	{
		push @pairs,
		  $pair % 2 ? [ map { take_turn($_) } $loaded, $plain ] : [ reverse map { take_turn($_) } $plain, $loaded ];
	}
	return @pairs;
}

sub rate_over_all
{
	my (@rates) = @_;

	return @rates / sum(map { 1 / $_ } @rates);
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

	set_up($_) for @sides;
	my @pairs = (alternate(@sides), alternate(reverse @sides));
	check($_) for @sides;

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
