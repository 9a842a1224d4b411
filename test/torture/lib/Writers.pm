package Writers;

# Sessions that append to one server, with the scripts in writers/.

use strict;
use warnings;

use FindBin;
use IPC::Run;
use Time::HiRes qw(sleep);

# The options are clients, rate (transactions a second), and scripts (with their weights).
sub new
{
	my ($class, $server, %options) = @_;

	return bless { server => $server, complaints => [], %options }, $class;
}

sub start
{
	my ($self) = @_;
	my @scripts = map { "--file=$FindBin::Bin/writers/$_.sql\@$self->{scripts}{$_}" } sort keys %{ $self->{scripts} };

	local $ENV{PGAPPNAME} = 'pgbench';
	$self->{output} = q{};
	$self->{run} = IPC::Run::start(
		[
			qw(pgbench --no-vacuum --time=3600), "--client=$self->{clients}",
			"--rate=$self->{rate}", '--random-seed=' . int(rand 1e9),
			@scripts, $self->{server}->connstr
		],
		'>&' => \$self->{output});
}

# Call while the server is sound, so that any complaint is about an append.
sub check
{
	my ($self) = @_;

	$self->{run}->pump_nb;
	push @{ $self->{complaints} }, "a writer failed: $self->{output}" if $self->{output} =~ /error/i;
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

# Ends the writers, and decides the transactions that they leave prepared.
sub stop
{
	my ($self) = @_;
	my $server = $self->{server};

	$self->abort;
	$server->await(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'});
	for my $gid (split /\n/, $server->sql('SELECT gid FROM pg_prepared_xacts ORDER BY 1'))
	{
		sleep 0.3;
		$server->sql("COMMIT PREPARED '$gid'");
	}
}

# Runs a function that may end their sessions, and starts them afresh.
sub across
{
	my ($self, $outage) = @_;

	$self->check;
	my $result = $outage->();
	$self->stop;
	$self->start;
	return $result;
}

1;
