package Bench::Marten;

# Marten's daemon, in a process of its own.

use strict;
use warnings;

use IPC::Open2;

# Prepared statements double Marten's speed, but the generic plan of its page
# query sorts the whole backlog unless sorting is discouraged.
my $TUNING = 'Max Auto Prepare=50;Options=-c enable_sort=off -c jit=off;Maximum Pool Size=80;Command Timeout=600';

# The published program, or nothing where .NET is missing.
sub program
{
	my $program = ($ENV{MARTEN_BIN} // q{}) . '/Bench/Bench.dll';

	return -f $program ? $program : undef;
}

sub command
{
	my ($store, $verb, %option) = @_;

	$option{connection} = $store->{server}->npgsql_connection . ";$TUNING";
	$option{tenants} = $store->{tenants};
	return ('dotnet', program(), $verb, map { "$_=$option{$_}" } sort keys %option);
}

sub new
{
	my ($class, $store, %option) = @_;
	my $pid = open2(my $out, my $in, command($store, 'daemon', %option));

	return bless { pid => $pid, in => $in, out => $out }, $class;
}

sub request
{
	my ($self, $request, $reply) = @_;

	print { $self->{in} } "$request\n";
	while (my $line = readline $self->{out})
	{
		return if $line eq "$reply\n";
	}
	die "Marten's daemon ended before it was $reply\n";
}

# Returns once the daemon has checked the schema and only waits for start().
sub prepare
{
	my ($self, $batch_size) = @_;

	return $self->request($batch_size, 'ready');
}

sub start
{
	my ($self) = @_;

	print { $self->{in} } "start\n";
	return;
}

sub stop
{
	my ($self) = @_;

	return $self->request('stop', 'stopped');
}

sub DESTROY
{
	my ($self) = @_;

	local $? = $?;
	kill 'KILL', $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

1;
