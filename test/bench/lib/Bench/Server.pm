package Bench::Server;

# The benchmark's throwaway server, and what its processes consume.  It is not
# a PostgreSQL::Test::Cluster, whose settings trade durability for speed.

use strict;
use warnings;

use Bench::Psql;
use Bench::Util qw(read_file write_file);
use File::Temp;
use IPC::Run ();
use List::Util qw(max sum0);
use POSIX qw(sysconf _SC_CLK_TCK);

my %SETTINGS = (
	shared_preload_libraries => 'projection_daemon',
	shared_buffers => '512MB',
	max_wal_size => '8GB',
	checkpoint_timeout => '1h',
	track_commit_timestamp => 'on');

sub new
{
	my ($class, $directory, $name) = @_;
	my $self = bless {
		directory => $directory,
		data => File::Temp->newdir('data-XXXX', DIR => $directory),
		socket => File::Temp->newdir('bench-XXXX', TMPDIR => 1),
		log => "$directory/log/" . ($name // 'bench') . '.log',
		database => 'postgres'
	}, $class;

	mkdir "$directory/log";
	unlink $self->{log};
	$self->command(qw(initdb --no-sync --no-locale -E UTF8 -A trust -U bench -D), "$self->{data}");
	$self->configure;
	return $self;
}

sub another
{
	my ($self) = @_;

	return ref($self)->new($self->{directory}, 'another');
}

sub DESTROY
{
	my ($self) = @_;

	local $? = $?;
	$self->stop('immediate');
	return;
}

sub command
{
	my ($self, @command) = @_;

	IPC::Run::run(\@command, '>', \my $output, '2>&1') or die "$command[0] failed; see $self->{log}\n";
	return $output;
}

# Makes the server run with the usual settings and these, restarting it if they differ.
sub configure
{
	my ($self, %changes) = @_;
	my %settings = (%SETTINGS, %changes, listen_addresses => q{}, unix_socket_directories => $self->{socket});
	my $text = join q{}, map { "$_ = '$settings{$_}'\n" } sort keys %settings;

	return if $text eq ($self->{settings} // q{});
	$self->stop('fast');
	write_file("$self->{data}/postgresql.auto.conf", $text);
	$self->command(qw(pg_ctl start -o), '-p 5432', '-D', "$self->{data}", '-l', $self->{log});
	$self->{settings} = $text;
	($self->{postmaster}) = read_file("$self->{data}/postmaster.pid") =~ /(\d+)/;
	return;
}

sub stop
{
	my ($self, $mode) = @_;

	delete $self->{session};
	$self->command(qw(pg_ctl stop -t 600 -m), $mode, '-D', "$self->{data}") if delete $self->{settings};
	return;
}

# Replaces the benchmark's database with an empty one.
sub recreate_database
{
	my ($self) = @_;

	delete $self->{session};
	$self->{database} = 'postgres';
	$self->connect_anew->run('DROP DATABASE IF EXISTS bench WITH (FORCE); CREATE DATABASE bench');
	$self->{database} = 'bench';
	return;
}

sub conninfo
{
	my ($self) = @_;

	return "host='$self->{socket}' port=5432 user=bench dbname=$self->{database}";
}

sub npgsql_connection
{
	my ($self) = @_;

	return "Host=$self->{socket};Username=bench;Database=$self->{database}";
}

sub connect_anew
{
	my ($self) = @_;

	return Bench::Psql->new($self->conninfo);
}

sub session
{
	my ($self) = @_;

	return $self->{session} //= $self->connect_anew;
}

# The fields of /proc/PID/stat from the state on; none if the process has gone.
sub process_stat
{
	my ($pid) = @_;

	return split q{ }, (eval { read_file("/proc/$pid/stat") } // q{}) =~ s/.*[)]//sr;
}

sub children
{
	my ($self) = @_;

	return grep { ((process_stat($_))[1] // 0) == $self->{postmaster} } map { m{(\d+)$} } glob '/proc/[0-9]*';
}

# Processor time used so far by the whole server, ended processes included, and by @others.
sub cpu_seconds
{
	my ($self, @others) = @_;

	return sum0(map { (process_stat($_))[ 11 .. 14 ] } $self->{postmaster}, $self->children, @others) /
	  sysconf(_SC_CLK_TCK);
}

# The private memory of the largest worker, in MB.
sub worker_memory
{
	my ($self, $title) = @_;
	my $largest = 0;

	$title //= 'projection_daemon worker';
	for my $pid ($self->children)
	{
		my $facts = eval { read_file("/proc/$pid/cmdline") . read_file("/proc/$pid/status") } // q{};
		$largest = max($largest, $1 / 1024) if $facts =~ /\Q$title\E.*^RssAnon:\s*(\d+)/ms;
	}
	return $largest;
}

1;
