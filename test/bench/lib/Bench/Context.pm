package Bench::Context;

# What the parts share: the server, the scale, the current store, and running a
# projection under either daemon.

use strict;
use warnings;

use Bench::Marten;
use Bench::Store;
use Bench::Util qw(median poll timed);
use List::Util qw(max);

my $PATIENCE = 600;    # seconds for any catch-up

# Takes "server", "report", "scale", "runs" and "with_marten".
sub new
{
	my ($class, %fields) = @_;

	return bless {%fields}, $class;
}

# A context like this one, whose server lasts as long as it does.
sub with_another_server
{
	my ($self) = @_;

	return ref($self)->new(%{$self}{qw(report scale runs)}, server => $self->{server}->another);
}

sub sql
{
	my ($self, @arguments) = @_;

	return $self->{server}->session->run(@arguments);
}

# $full at this run's scale, as a positive multiple of $step.
sub scaled
{
	my ($self, $full, $step) = @_;

	$step //= 1;
	return $step * max(1, int($full * $self->{scale} / $step + 0.5));
}

# The store with these contents; the previous one, if that is the same and nothing was appended.
sub store
{
	my ($self, %spec) = @_;
	my $key = join q{ }, map { "$_=$spec{$_}" } sort keys %spec;

	$self->{server}->configure;
	if ($key ne ($self->{store_key} // q{}))
	{
		$self->spoil_store;
		$self->{store} = Bench::Store->new($self->{server}, %spec);
		$self->{store_key} = $key;
	}
	return $self->{store};
}

sub spoil_store
{
	my ($self) = @_;

	delete $self->{store_key};
	return;
}

sub standard_store
{
	my ($self) = @_;

	return $self->store(events => $self->scaled(1_000_000, 20));
}

sub median_of_runs
{
	my ($self, $measure) = @_;

	return median(map { $measure->() } 1 .. $self->{runs});
}

sub prepare
{
	my ($self, @projections) = @_;

	$self->{store}->forget_progress;
	$self->sql($_->{setup}) for @projections;
	$self->{store}->warm;
	return;
}

sub start_ours
{
	my ($self, @projections) = @_;

	$self->sql(join ";\n", q{SELECT projection_daemon.attach_store('public')}, map { $_->{create} } @projections);
	return;
}

sub await_ours
{
	my ($self, $tick) = @_;

	$self->sql("SELECT projection_daemon.wait_for_non_stale(timeout => '${PATIENCE}s')", $tick);
	return;
}

# Seconds from attaching the store until the workers have caught up.  Calls $tick meanwhile.
sub catch_up_ours
{
	my ($self, $projection, $tick) = @_;

	$self->prepare($projection);
	return timed(sub { $self->start_ours($projection); $self->await_ours($tick) });
}

# The median of those seconds, with the last result checked.
sub time_ours
{
	my ($self, $projection) = @_;
	my $seconds = $self->median_of_runs(sub { $self->catch_up_ours($projection) });

	$self->{store}->check($projection);
	return $seconds;
}

# Calls $work with a function that samples the workers' private memory, and returns the peak in MB.
# Given $title, it samples the processes that have that in theirs.
sub peak_memory
{
	my ($self, $work, $title) = @_;
	my $peak = 0;

	$work->(sub { $peak = max($peak, $self->{server}->worker_memory($title)) });
	return $peak || die "no worker was seen\n";
}

# A process for Marten's daemon, on a server that has not loaded the library.
sub launch_marten
{
	my ($self, %option) = @_;

	$self->{store}->forget_progress;
	$self->{server}->configure(shared_preload_libraries => q{}, max_locks_per_transaction => 1024);
	return Bench::Marten->new($self->{store}, %option);
}

# Seconds from starting Marten's daemon until it has applied that many events.  It goes on running.
sub catch_up_marten
{
	my ($self, $daemon, $projection, $batch_size, $events) = @_;
	my $done = "SELECT sum(last_seq_id) >= $events FROM mt_event_progression WHERE name ~ ':All'";

	$self->prepare($projection);
	$daemon->prepare($batch_size);
	return timed(
		sub {
			$daemon->start;
			poll($PATIENCE, sub { $self->sql($done) eq 't' }) or die "Marten's daemon did not catch up\n";
		});
}

1;
