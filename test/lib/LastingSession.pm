package LastingSession;

# Stands in for a node's psql() method, but keeps one process for all calls,
# since starting one costs far more than most queries.  An error or a server
# restart ends the process, and the next call starts another.

use strict;
use warnings;

use IPC::Run;

sub new
{
	my ($class, $node, $timeout) = @_;

	return bless { node => $node, timeout => $timeout, db => q{} }, $class;
}

# Returns a status that is 0 for success, the output and the errors.
sub psql
{
	my ($self, $db, $query) = @_;

	$self->_connect($db) unless $self->{db} eq $db && $self->_send('RESET ROLE; RESET ALL');
	my $status = $self->_send($query) ? 0 : 1;
	chomp @{$self}{qw(out err)};
	return ($status, $self->{out}, $self->{err});
}

sub quit
{
	my ($self) = @_;

	$self->{run}->kill_kill if $self->{db} ne q{};
	$self->{db} = q{};
	return;
}

sub _connect
{
	my ($self, $db) = @_;

	$self->quit;
	$self->{db} = $db;
	$self->{in} = q{};
	$self->{timer} = IPC::Run::timer($self->{timeout});
	$self->{run} = IPC::Run::start([ qw(psql -XAtq -v ON_ERROR_STOP=1 -f - -d), $self->{node}->connstr($db) ],
		'<', \$self->{in}, '>', \$self->{out}, '2>', \$self->{err}, $self->{timer});
	return;
}

# Writing to a process that has exited raises an exception, which is one more way to fail.
sub _send
{
	my ($self, $query) = @_;
	my $end = 'end of the results';

	$self->{out} = $self->{err} = q{};
	$self->{in} = "$query\n;\n\\echo $end\n";
	$self->{timer}->start($self->{timeout});
	until ($self->{out} =~ s/$end\n\z//)
	{
		next if !$self->{timer}->is_expired && eval { $self->{run}->pump; 1 };
		$self->{err} .= "timed out\n" if $self->{timer}->is_expired;
		$self->quit;
		return 0;
	}
	return 1;
}

1;
