package Server;

# A server of the torture run, a session on it, and what is new in its log.

use strict;
use warnings;

use FindBin;
use DaemonTest qw(log_faults);
use LastingSession;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file system_log system_or_bail);
use SmallDisk;
use Time::HiRes qw(time sleep);

use constant { DB => 'torture', PATIENCE => 90 };

my $COMMON = <<'CONF';
shared_buffers = 32MB
max_connections = 30
max_prepared_transactions = 10
max_worker_processes = 16
max_wal_size = 256MB
restart_after_crash = on
deadlock_timeout = 200ms
jit = off
client_min_messages = error
search_path = 'public, torture, projection_daemon'
log_statement = none
log_replication_commands = off
log_line_prefix = '%m [%p] %e %b '
CONF

sub new
{
	my ($class, $name, $conf) = @_;
	my $self = bless { name => $name, generation => 1, faults => [] }, $class;
	my $node = PostgreSQL::Test::Cluster->new("${name}1");

	$node->init(allows_streaming => 1);
	$node->append_conf('postgresql.conf', $COMMON . $conf);
	$node->start;
	return $self->_use($node);
}

sub _use
{
	my ($self, $node) = @_;

	@{$self}{qw(node session checked)} = ($node, LastingSession->new($node, PATIENCE), 0);
	return $self;
}

sub node
{
	my ($self) = @_;
	return $self->{node};
}

sub connstr
{
	my ($self) = @_;
	return $self->{node}->connstr(DB);
}

# Returns the output and, after a failure, the error.  The query's random() follows from our seed.
sub try_sql
{
	my ($self, $query) = @_;
	my $random = rand;
	my ($status, $out, $error) = $self->{session}->psql(DB,
		"\\set VERBOSITY verbose\nSET seed = $random; $query");

	return ($out, $status ? $error || 'psql has ended' : undef);
}

sub sql
{
	my ($self, $query) = @_;
	my ($out, $error) = $self->try_sql($query);

	die "$query: $error\n" if defined $error;
	return $out;
}

sub await
{
	my ($self, $condition) = @_;
	my $deadline = time + PATIENCE;

	until ($self->sql($condition) eq 't')
	{
		die "timed out: $condition\n" if time > $deadline;
		sleep 0.01;
	}
}

# Puts later databases on the small disk.  The WAL stays outside.
sub use_small_disk
{
	my ($self) = @_;

	$self->{space} = SmallDisk::make_directory();
	$self->{node}->safe_psql('postgres', "CREATE TABLESPACE small LOCATION '$self->{space}'");
}

sub renew_database
{
	my ($self) = @_;
	my $place = $self->{space} ? ' TABLESPACE small' : q{};

	$self->{session}->quit;
	$self->{node}->safe_psql('postgres', 'DROP DATABASE IF EXISTS ' . DB . '; CREATE DATABASE ' . DB . $place);
}

sub load
{
	my ($self, $file) = @_;

	return $self->sql("\n\\i $FindBin::Bin/sql/$file");
}

# Beside the logs, since the small disk does not outlast the run.
sub save_database
{
	my ($self) = @_;

	return system_log('pg_dump', '--file', $self->{node}->logfile =~ s/log\z/sql/r, $self->connstr);
}

# Returns a function that tells whether the log has gained a match since this call.
sub watch_log
{
	my ($self, $pattern) = @_;
	my $file = $self->{node}->logfile;
	my $offset = -s $file;

	return sub { slurp_file($file, $offset) =~ $pattern };
}

# The crashes and internal errors that have been logged since the last call.  PostgreSQL itself reports an
# internal error if a full disk keeps it from saving its relation cache, or a publisher hangs up during a query.
sub new_log_faults
{
	my ($self) = @_;
	my $offset = $self->{checked};

	$self->{checked} = -s $self->{node}->logfile;
	return (splice(@{ $self->{faults} }), grep { !/could not write init file|could not .* from (?:the )?publisher: / } log_faults($self->{node}, $offset));
}

# False if the process had ended by itself.
sub crash
{
	my ($self, $pid) = @_;
	my $has_crashed = $self->watch_log(qr/terminated by signal 9/);
	my $is_back = $self->watch_log(qr/ready to accept connections/);
	my $deadline = time + PATIENCE;

	return 0 unless $pid && kill 'KILL', $pid;
	sleep 0.005 while kill(0, $pid) && time < $deadline;

	# The postmaster has logged the exit by the time that it answers anybody.
	system_log(qw(pg_isready --quiet --timeout), PATIENCE, '--dbname', $self->connstr);
	return 0 unless $has_crashed->();
	$self->{session}->quit;
	until ($is_back->())
	{
		die "the server has not come back\n" if time > $deadline;
		sleep 0.01;
	}
	return 1;
}

sub restart
{
	my ($self, $mode) = @_;

	$self->{session}->quit;
	$self->{node}->stop($mode);
	return $self->{node}->start;
}

# Replication is asynchronous: the new primary may lack the last transactions.
sub fail_over
{
	my ($self) = @_;
	my ($old, $old_space) = @{$self}{qw(node space)};
	my $new = PostgreSQL::Test::Cluster->new($self->{name} . ++$self->{generation});

	$self->{space} = SmallDisk::make_directory();
	system_or_bail(
		qw(pg_basebackup --checkpoint=fast --no-sync --no-manifest --write-recovery-conf),
		"--tablespace-mapping=$old_space=$self->{space}",
		'-D', $new->data_dir, '-h', $old->host, '-p', $old->port);
	$new->append_conf('postgresql.conf',
		'port = ' . $new->port . "\nprojection_daemon.node_number = $self->{generation}");
	$new->start;
	$self->{session}->quit;
	$old->stop('immediate');
	$self->{faults} = [ $self->new_log_faults ];
	$old->clean_node;
	SmallDisk::remove_directory($old_space);
	$new->promote;
	return $self->_use($new);
}

1;
