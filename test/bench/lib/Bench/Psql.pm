package Bench::Psql;

# A lasting psql session, so that no timing includes the start of a client.

use strict;
use warnings;

use IO::Select;
use IPC::Open2;

my $DONE = '-- done --';

sub new
{
	my ($class, $conninfo) = @_;
	my $pid = open2(my $out, my $in, qw(psql -XAtq -v ON_ERROR_STOP=1 -d), $conninfo);
	my $self = bless { pid => $pid, in => $in, out => $out }, $class;

	$self->run('SET client_min_messages = warning');
	return $self;
}

# Returns the script's output.  Calls $tick, if given, every 25 ms of the wait.
sub run
{
	my ($self, $sql, $tick) = @_;
	my $ready = IO::Select->new($self->{out});
	my $output = q{};

	print { $self->{in} } "$sql\n;\n\\echo '$DONE'\n";
	until ($output =~ s/\n?\Q$DONE\E\n\z//)
	{
		$tick->() while $tick && !$ready->can_read(0.025);
		sysread $self->{out}, $output, 65_536, length $output or die "psql failed on:\n$sql\n";
	}
	$tick->() if $tick;
	return $output;
}

sub row
{
	my ($self, $sql) = @_;

	return split /[|]/, $self->run($sql);
}

sub DESTROY
{
	my ($self) = @_;

	local $? = $?;
	kill 'TERM', $self->{pid};
	waitpid $self->{pid}, 0;
	return;
}

1;
