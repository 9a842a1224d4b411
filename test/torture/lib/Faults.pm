package Faults;

# The faults that are injected, and their counts.  One that finds no victim is not counted.

use strict;
use warnings;

use Deck;
use List::Util qw(sum0);
use SmallDisk;
use Time::HiRes qw(time sleep);

use constant {
	WORKER => 'projection_daemon worker',
	PARALLEL_PART => 'parallel part of',
	LAUNCHER => 'projection_daemon launcher',
	APPLY_WORKER => 'logical replication worker',
};

my $CONNECTION_LOST = qr/connection to server|FATAL:  57P0/;

# Each kind's cards in the usual deck, and the method that injects it, with its arguments.
my %kinds = (
	cancel_worker => [ 200, \&_signal, main => WORKER, 'cancel' ],
	terminate_worker => [ 80, \&_signal, main => WORKER, 'terminate' ],
	terminate_launcher => [ 1, \&_signal, main => LAUNCHER, 'terminate' ],
	terminate_apply_worker => [ 12, \&_signal, main => APPLY_WORKER, 'terminate' ],
	freeze_worker => [ 20, \&_freeze, WORKER ],
	cancel_parallel_part => [ 0, \&_signal, main => PARALLEL_PART, 'cancel' ],
	terminate_parallel_part => [ 0, \&_signal, main => PARALLEL_PART, 'terminate' ],
	freeze_parallel_part => [ 0, \&_freeze, PARALLEL_PART ],
	cancel_reader => [ 1, \&_signal_reader, 'cancel' ],
	terminate_reader => [ 5, \&_signal_reader, 'terminate' ],
	disconnect_readers => [ 3, \&_disconnect, 'readers' ],
	cancel_operator => [ 6, \&_signal_operator, 'cancel', qr/ERROR:  57014: canceling statement due to user request/ ],
	terminate_operator => [ 4, \&_signal_operator, 'terminate', $CONNECTION_LOST ],
	disconnect_operator => [ 4, \&_disconnect_operator ],
	disconnect_writers => [ 5, \&_disconnect, 'writers' ],
	disconnect_replica => [ 12, \&_signal, publisher => 'walsender', 'terminate' ],
	full_disk => [ 2, \&_fill_disk ],
	kill_worker => [ 3, \&_outage, \&_kill, WORKER ],
	kill_other_process => [ 1, \&_outage, \&_kill, LAUNCHER, APPLY_WORKER ],
	immediate_stop => [ 2, \&_outage, \&_restart, 'immediate' ],
	fast_restart => [ 1, \&_outage, \&_restart, 'fast' ],
	promotion => [ 1, \&_outage, \&_promote ],
	publisher_crash => [ 1, \&_crash_publisher ]);

# The deck for a backlog that has the workers to itself.
my %backlog_cards = (
	cancel_worker => 4,
	terminate_worker => 4,
	freeze_worker => 2,
	cancel_parallel_part => 3,
	terminate_parallel_part => 3,
	freeze_parallel_part => 2,
	kill_worker => 1);

# Takes the servers main and publisher, their writers and remote_writers, the readers and the operator.
sub new
{
	my ($class, %victims) = @_;
	my %cards = map { $_ => $kinds{$_}[0] } keys %kinds;

	delete $cards{full_disk} unless SmallDisk::is_mounted();
	my %decks = (usual => Deck->new(%cards), backlog => Deck->new(%backlog_cards));
	return bless { %victims, decks => \%decks, done => {}, parts => {} }, $class;
}

# Sleeps, but only until a worker is seen to help with another's backlog.  Returns whether one is.
sub await_parallel_part
{
	my ($self, $seconds) = @_;
	my @parts = split /\n/, $self->{main}->sql("SELECT torture.await_parallel_parts($seconds)");

	$self->{parts}{$_} = 1 for @parts;
	return @parts > 0;
}

sub parallel_parts_seen
{
	my ($self) = @_;

	return scalar keys %{ $self->{parts} };
}

# Deals from the deck of that name, and returns the kind.
sub inject
{
	my ($self, $deck) = @_;
	my $kind = $self->{decks}{$deck}->deal;
	my (undef, $method, @arguments) = @{ $kinds{$kind} };

	$self->{done}{$kind}++ if $self->$method(@arguments);
	return $kind;
}

sub done
{
	my ($self) = @_;

	return %{ $self->{done} };
}

sub count
{
	my ($self) = @_;

	return sum0 values %{ $self->{done} };
}

sub _signal
{
	my ($self, $server, $process, $signal) = @_;

	return $self->{$server}->sql("SELECT pg_${signal}_backend(torture.pick_process('$process'))") eq 't';
}

# For longer than a group waits for one member.
sub _freeze
{
	my ($self, $process) = @_;
	my $pid = $self->{main}->sql("SELECT torture.pick_process('$process')");

	return 0 unless $pid && kill 'STOP', $pid;
	sleep 0.03 + rand 0.05;
	return kill 'CONT', $pid;
}

sub _signal_operator
{
	my ($self, $signal, $excuse) = @_;

	$self->{operator}->start_unless_busy;
	$self->{operator}->excuse($excuse);
	return $self->_signal(main => 'operator', $signal);
}

sub _disconnect_operator
{
	my ($self) = @_;

	$self->{operator}->start_unless_busy;
	return 0 unless $self->{main}->sql(q{SELECT torture.pick_process('operator')}) && $self->{operator}->abort;
	$self->{main}->await(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'operator'});
	return 1;
}

sub _signal_reader
{
	my ($self, $signal) = @_;

	return $self->{readers}->across(sub { $self->_signal(main => 'reader', $signal) });
}

sub _disconnect
{
	my ($self, $clients) = @_;

	return $self->{$clients}->across(sub { 1 });
}

# It counts once one of the extension's workers has run into it.
sub _fill_disk
{
	my ($self) = @_;
	my $has_hit = $self->{main}->watch_log(qr/projection_daemon worker .*No space left on device/);
	my $deadline = time + 1;

	$self->{operator}->start_unless_busy;
	$self->{operator}->excuse(qr/No space left on device/);
	$self->{readers}->across(
		sub {
			SmallDisk::while_full(sub { sleep 0.02; $has_hit->() || time > $deadline });
		});
	return $has_hit->();
}

sub _outage
{
	my ($self, $method, @arguments) = @_;

	$self->{operator}->excuse($CONNECTION_LOST);
	return $self->{readers}->across(
		sub {
			$self->{writers}->across(sub { $self->$method(@arguments) });
		});
}

sub _kill
{
	my ($self, @processes) = @_;

	return $self->{main}->crash($self->{main}->sql("SELECT torture.pick_process('$processes[rand @processes]')"));
}

sub _restart
{
	my ($self, $mode) = @_;

	return $self->{main}->restart($mode);
}

# The publisher forgets what a subscriber has confirmed, so the standby must have all of that.
sub _promote
{
	my ($self) = @_;
	my $main = $self->{main};

	$main->sql('ALTER SUBSCRIPTION events DISABLE');
	$main->await('SELECT count(pid) = 0 FROM pg_stat_subscription');
	$main->fail_over;
	$main->sql('ALTER SUBSCRIPTION events ENABLE');
	return 1;
}

sub _crash_publisher
{
	my ($self) = @_;

	return $self->{remote_writers}->across(sub { $self->{publisher}->restart('immediate') });
}

1;
