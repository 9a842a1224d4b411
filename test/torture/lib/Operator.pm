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
	drop_day => qr/has yet to read/,
	rebuild_aging => qr/history is gone/,
	regroup => qr/must be at the same position|is being rebuilt/,
	repair_online => qr/all of "\w+" is being rebuilt/);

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

	return 0 unless $self->{run};
	$self->{run}->pump_nb;
	$self->{run}->reap_nb;
	return 1 if $self->{run}->pumpable;
	$self->finish;
	return 0;
}

sub start_unless_busy
{
	my ($self, $deck) = @_;

	return if $self->is_busy;

	my $name = $self->{decks}{ $deck // 'usual' }->deal;
	my @commands = (
		'SET seed = ' . rand() . '; SET statement_timeout = ' . Server::PATIENCE * 1000,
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
	elsif ($self->{output} =~ ($refusals{ $self->{name} } // qr/(*FAIL)/))
	{
		$self->{refused}{ $self->{name} }++;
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

sub refused
{
	my ($self) = @_;

	return %{ $self->{refused} };
}

1;
