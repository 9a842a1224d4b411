package Operator;

# A session that runs one operation at a time in the background, so that faults can hit it too.
# It lasts until an operation fails or a fault is aimed at it, so its caches can be old.

use strict;
use warnings;

use Deck;
use IPC::Run;
use Server;
use Test::More;
use Time::HiRes qw(sleep);

use constant END_MARK => 'end of the operation';

my %weights = (
	admit_tenant => 2,
	alter_table => 3,
	append_backlog => 1,
	cancel_online => 1,
	catch_up => 2,
	change_rule => 1,
	change_upcaster => 1,
	check_rows => 3,
	check_wait => 2,
	discard_parked => 2,
	drop_day => 1,
	empty_table => 1,
	erase => 1,
	hand_over => 4,
	mend_event => 1,
	pause_shard => 1,
	rebuild_aging => 2,
	rebuild_all => 1,
	rebuild_composite => 1,
	rebuild_in_slices => 1,
	rebuild_query => 2,
	rebuild_rows => 2,
	rebuild_stream => 1,
	rebuild_tenant => 1,
	regroup => 2,
	remove_tenant => 1,
	repair_online => 3,
	repartition => 2,
	replace_projection => 2,
	replace_query => 1,
	resume_stopped => 2,
	retry => 1,
	rewind_all_tenants => 1,
	rewind_shard => 2,
	rolled_back_rebuild => 1,
	trim_days => 2,
	unpark => 3,
	vacuum => 1);

my %backlog_weights = (backlog_on_empty => 2, backlog_on_filled => 1, backlog_online => 1);

# The others are the functions of their names.
my %statements = (
	(map { $_ => "CALL torture.$_()" } qw(catch_up check_wait drop_day trim_days), keys %backlog_weights),
	rolled_back_rebuild => 'BEGIN; SELECT torture.rebuild_all(), pg_sleep(0.05); ROLLBACK',
	vacuum => 'VACUUM');

# The errors with which the extension may rightly refuse an operation.
my %refusals = (
	cancel_online => qr/cannot cancel the rebuild/,
	catch_up => qr/has been truncated or replaced/,
	drop_day => qr/has yet to read/,
	hand_over => qr/cannot keep the progress while|has dead letters|has a rebuild or a late event/,
	rebuild_aging => qr/history is gone/,
	regroup => qr/must be at the same position|is being rebuilt|rebuild of "\w+" has failed|has a rebuild or a late event/,
	repair_online => qr/all of "\w+" is being rebuilt|is rebuilding a tenant in place/);

sub new
{
	my ($class, $server) = @_;
	my %wanted = map { $_ => $weights{$_} } grep { $_ =~ ($ENV{TORTURE_OPERATIONS} || q{.}) } keys %weights;

	die "TORTURE_OPERATIONS matches no operation\n" unless %wanted;

	my %decks = (usual => Deck->new(%wanted), backlog => Deck->new(%backlog_weights));
	return bless { server => $server, decks => \%decks, done => {}, refused => {}, complaints => [] }, $class;
}

sub is_busy
{
	my ($self) = @_;

	return 0 unless $self->{name};
	$self->{run}->pump_nb;
	$self->{run}->reap_nb;
	return 1 if $self->{run}->pumpable && index($self->{output}, END_MARK) < 0;
	$self->_judge;
	return 0;
}

sub start_unless_busy
{
	my ($self, $deck) = @_;

	return if $self->is_busy;
	$self->_connect if !$self->{run} || @{ $self->{excuses} };

	my $name = $self->{decks}{ $deck // 'usual' }->deal;

	note "operation: $name";
	@{$self}{qw(name output excuses)} = ($name, q{}, []);
	$self->{input} = join "\n", 'SET seed = ' . rand() . ';', ($statements{$name} // "SELECT torture.$name()") . ';',
	  '\echo ' . END_MARK, q{};
	$self->{run}->pump_nb;
}

sub _connect
{
	my ($self) = @_;

	$self->_disconnect;
	local $ENV{PGAPPNAME} = 'operator';
	local $ENV{PGOPTIONS} = '-c statement_timeout=' . Server::PATIENCE * 1000;
	$self->{input} = q{};
	$self->{run} = IPC::Run::start([ qw(psql -XAtq -v ON_ERROR_STOP=1 -v VERBOSITY=verbose -f -), $self->{server}->connstr ],
		'<', \$self->{input}, '>&', \$self->{output});
}

sub _disconnect
{
	my ($self) = @_;
	my $run = delete $self->{run} or return;

	$run->signal('KILL') if $run->pumpable;
	$run->finish;
}

# Counts the operation that has ended, or complains of it.  It may always lose a deadlock.
sub _judge
{
	my ($self) = @_;
	my $name = delete $self->{name};

	return $self->{done}{$name}++ if index($self->{output}, END_MARK) >= 0;
	$self->_disconnect;
	return $self->{refused}{$name}++ if $refusals{$name} && $self->{output} =~ $refusals{$name};
	return if grep { $self->{output} =~ $_ } qr/ERROR:  40P01/, @{ $self->{excuses} };
	push @{ $self->{complaints} }, "$name: $self->{output}";
}

# The operation under way may fail in this way.  The next one gets a new session.
sub excuse
{
	my ($self, $pattern) = @_;

	push @{ $self->{excuses} }, $pattern;
}

# Breaks its connection, and returns whether it was at work.  The server's side may go on for a moment.
sub abort
{
	my ($self) = @_;
	my $was_busy = $self->is_busy;

	$self->_disconnect;
	return 0 unless $was_busy;
	$self->excuse(qr/\A(?!.*ERROR)/s);
	$self->_judge;
	return 1;
}

sub finish
{
	my ($self) = @_;

	sleep 0.01 while $self->is_busy;
	$self->_disconnect;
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

sub refused
{
	my ($self) = @_;

	return %{ $self->{refused} };
}

1;
