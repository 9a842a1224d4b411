package Clients;

# Sessions that append to one server or read its consumers, with the scripts in clients/.

use strict;
use warnings;

use FindBin;
use IPC::Run;
use Time::HiRes qw(sleep);

# The options are name (in pg_stat_activity), clients, rate (transactions a second),
# and scripts (with their weights).
sub new
{
	my ($class, $server, %options) = @_;

	return bless { server => $server, complaints => [], %options }, $class;
}

sub start
{
	my ($self) = @_;
	my @scripts = map { "--file=$FindBin::Bin/clients/$_.sql\@$self->{scripts}{$_}" } sort keys %{ $self->{scripts} };

	local $ENV{PGAPPNAME} = $self->{name};
	$self->{output} = q{};
	$self->{run} = IPC::Run::start(
		[
			qw(pgbench --no-vacuum --time=3600), "--client=$self->{clients}",
			"--rate=$self->{rate}", '--random-seed=' . int(rand 1e9),
			@scripts, $self->{server}->connstr
		],
		'>&' => \$self->{output});
}

# Call while the server is sound, so that any complaint is about their work.
sub check
{
	my ($self) = @_;

	$self->{run}->pump_nb;
	push @{ $self->{complaints} }, "a $self->{name} failed: $self->{output}" if $self->{output} =~ /error/i;
}

sub complaints
{
	my ($self) = @_;

	return splice @{ $self->{complaints} };
}

# Breaks their connections, whatever they are doing.
sub abort
{
	my ($self) = @_;
	my $run = delete $self->{run} or return;

	$run->signal('KILL') if $run->pumpable;
	$run->finish;
}

# Ends the clients, and decides the transactions that writers leave prepared.  A session may be queued behind one of those.
sub stop
{
	my ($self) = @_;
	my $server = $self->{server};

	$self->abort;
	$server->await(
		qq{SELECT count(CASE wait_event_type WHEN 'Lock' THEN pg_terminate_backend(pid) ELSE false END) = 0
		FROM pg_stat_activity WHERE application_name = '$self->{name}'});
	return unless $self->{scripts}{prepare};
	for my $gid (split /\n/, $server->sql('SELECT gid FROM pg_prepared_xacts ORDER BY 1'))
	{
		sleep 0.3;
		$server->sql("COMMIT PREPARED '$gid'");
	}
}

# Runs a function that may end their sessions, and starts them afresh if they were running.
sub across
{
	my ($self, $outage) = @_;

	return $outage->() unless $self->{run};
	$self->check;
	my $result = $outage->();
	$self->stop;
	$self->start;
	return $result;
}

1;
