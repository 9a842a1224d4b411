# Projections move from two Wolverine nodes to the workers and back, by the steps of the guide.

use strict;
use warnings;

use MartenTest qw(start_marten deposited quotes_its_regions);
use Test::More;
use Time::HiRes qw(time usleep);

my @PROJECTIONS = qw(Account Branch LargeDeposits Outbox);
my $HEALTH = q{SELECT DISTINCT projection, code FROM projection_daemon.health() WHERE severity <> 'info' ORDER BY 1, 2};

quotes_its_regions('marten');
start_marten();

my $app = MartenTest->new(reads => \@PROJECTIONS, features => ['tracking']);
$app->prepare(@PROJECTIONS);
$app->start_stream(undef, deposited(90));
my @nodes = map { $app->instance(daemon => 'Wolverine', runs => \@PROJECTIONS) } 1, 2;

# Passes once the nodes together run exactly these agents.
sub wolverine_runs
{
	my ($expected, $name) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my $got;

	while (time < $deadline)
	{
		$got = join q{ }, sort map { @{ $_->call('agents') } } @nodes;
		last if $got eq $expected;
		usleep(100_000);
	}
	return is($got, $expected, $name);
}

# Appends events, and passes once the projections that are not idempotent have had each one once.
sub all_exact
{
	my ($name) = @_;

	$app->write_events(saves => 10);
	$app->start_stream(undef, deposited(90));
	$app->call('wait');
	$app->same_rows(
		'TABLE large_deposits',
		q{SELECT stream_id, (data->'Amount')::integer FROM mt_events WHERE type = 'deposited' AND (data->'Amount')::integer >= 90},
		"$name: the QueueSqlCommand projection has each event once");
	return $app->is_exact('outbox', "$name: so has the subscription");
}

wolverine_runs('account bank.largedeposits branch outbox', 'Wolverine runs the projections');
all_exact('under Wolverine');
$app->register($_, q{start_from => 'existing', paused => true}) for qw(Account LargeDeposits Outbox);

# The mistake: resuming while Wolverine's agents run.
$app->sql("SELECT projection_daemon.resume('$_')") for qw(Bank.LargeDeposits Outbox);
all_exact('with both running');
$app->eventually($HEALTH, "Bank.LargeDeposits|rival_daemon\nOutbox|rival_daemon\nOutbox|shard_paused", 'both rivals are reported, and the subscription stops');
$app->sql("SELECT projection_daemon.pause('$_')") for qw(Bank.LargeDeposits Outbox);

$nodes[1]->call('pause_agent', name => "$_:All") for qw(Account Bank.LargeDeposits Outbox);
wolverine_runs('branch', 'the moved agents are paused');
$app->sql("SELECT projection_daemon.resume('$_')") for qw(Account Bank.LargeDeposits Outbox);
all_exact('after the move');

$_->stop for @nodes;
$_->deploy for @nodes;
wolverine_runs('branch', 'the pause outlasts a restart of all nodes');
all_exact('after the restart');
is($app->sql(q{SELECT agent_status, last_conflict_at FROM projection_daemon.shards WHERE projection = 'Account'}),
	'Running|', 'a move in the right order meets no rival');

$app->sql("SELECT projection_daemon.drop_projection('$_', keep_progress => true)") for qw(Account Bank.LargeDeposits Outbox);
$nodes[0]->call('restart_agent', name => "$_:All") for qw(Account Bank.LargeDeposits Outbox);
wolverine_runs('account bank.largedeposits branch outbox', 'Wolverine takes them back');
all_exact('after the way back');
$app->equals_live('mt_doc_account', 'live_accounts', 'the aggregate equals live aggregation');
$_->stop for @nodes;

done_testing();
