package Operator;

# A session that runs one operation at a time in the background, so that faults can hit it too.

use strict;
use warnings;

use Deck;
use IPC::Run;
use Server;
use Test::More;

my %weights = (
	admit_tenant => 2,
	cancel_online => 1,
	catch_up => 2,
	change_rule => 1,
	change_upcaster => 1,
	check_composite => 2,
	check_positions => 2,
	check_rows => 2,
	check_wait => 3,
	discard_parked => 1,
	pause_shard => 1,
	rebuild_all => 1,
	rebuild_composite => 1,
	rebuild_in_slices => 2,
	rebuild_stream => 1,
	rebuild_tenant => 1,
	remove_tenant => 1,
	repair_online => 3,
	resume_stopped => 1,
	retry => 1,
	rewind_all_tenants => 1,
	rewind_shard => 2,
	rolled_back_rebuild => 1,
	unpark => 3,
	vacuum => 1);

# The others are the functions of their names.
my %statements = (
	catch_up => 'CALL torture.catch_up()',
	check_wait => 'CALL torture.check_wait()',
	rolled_back_rebuild => 'BEGIN; SELECT torture.rebuild_all(), pg_sleep(0.05); ROLLBACK',
	vacuum => 'VACUUM');

sub new
{
	my ($class, $server) = @_;

	return bless { server => $server, deck => Deck->new(%weights), done => {}, complaints => [] }, $class;
}

sub is_busy
{
	my ($self) = @_;

	return 0 unless $self->{run};
	$self->{run}->pump_nb;
	$self->{run}->reap_nb;
	return 1 if $self->{run}->pumpable;
	$self->finish;
	return 0;
}

sub start_unless_busy
{
	my ($self) = @_;

	return if $self->is_busy;

	my $name = $self->{deck}->deal;
	my @commands = (
		'SET client_min_messages = error; SET seed = ' . rand() . '; SET statement_timeout = ' . Server::PATIENCE * 1000,
		$statements{$name} // "SELECT torture.$name()");

	note "operation: $name";
	local $ENV{PGAPPNAME} = 'operator';
	@{$self}{qw(name output excuses)} = ($name, q{}, [qr/ERROR:  40P01/]);
	$self->{run} = IPC::Run::start(
		[ qw(psql -XAtq -v ON_ERROR_STOP=1 -v VERBOSITY=verbose), (map { ('-c', $_) } @commands), $self->{server}->connstr ],
		'<', \undef, '>&', \$self->{output});
}

# The operation under way may fail in this way.  It may always lose a deadlock.
sub excuse
{
	my ($self, $pattern) = @_;

	push @{ $self->{excuses} }, $pattern;
}

# Breaks its connection.  The server's side may go on for a moment.
sub abort
{
	my ($self) = @_;

	return 0 unless $self->is_busy;
	$self->{run}->signal('KILL');
	$self->excuse(qr/\A\s*\z/);
	$self->finish;
	return 1;
}

sub finish
{
	my ($self) = @_;
	my $run = delete $self->{run} or return;

	if ($run->finish)
	{
		$self->{done}{ $self->{name} }++;
	}
	elsif (!grep { $self->{output} =~ $_ } @{ $self->{excuses} })
	{
		push @{ $self->{complaints} }, "$self->{name}: $self->{output}";
	}
}

sub complaints
{
	my ($self) = @_;

	return splice @{ $self->{complaints} };
}

# How often each operation has succeeded.
sub done
{
	my ($self) = @_;

	return %{ $self->{done} };
}

1;
