# Marten's daemon runs its own projections beside the workers, and its waits and health checks see both.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of deposited);
use Test::More;

my $node = start_marten(conf => "projection_daemon.heartbeat_interval = '200ms'");

sub set_enabled
{
	my ($value) = @_;
	return $node->safe_psql('postgres', "ALTER SYSTEM SET projection_daemon.enabled = $value; SELECT pg_reload_conf()");
}

for my $tenancy (qw(single conjoined partitioned))
{
	my ($tenant) = tenants_of($tenancy);
	my $app = MartenTest->new(tenancy => $tenancy, reads => ['Account']);

	$app->add_tenants('empty') if $tenancy eq 'partitioned';
	$app->prepare('Outbox');
	$app->define('Account');
	$app->write_events(saves => 5);
	$app->deploy(runs => ['Outbox'], daemon => 'HotCold');
	$app->write_events(saves => 40);
	$app->wait_for_workers;

	is($app->error_of('wait'), q{}, "$tenancy: Marten's wait returns");
	is($app->sql('SELECT count(*) FROM outbox'), $app->sql('SELECT count(*) FROM mt_events'), "$tenancy: not too early");
	$app->is_exact('outbox', "$tenancy: Marten's subscription is exact");
	$app->equals_live('mt_doc_account', 'live_accounts', "$tenancy: so is our aggregate");
	is_deeply($app->call('failed_health_checks'), [], "$tenancy: Marten's health checks pass");

	$app->call('roll_back', tenant => $tenant, events => [ deposited(1, 2) ]);
	$app->eventually('SELECT max(mark - highest_committed) FROM projection_daemon.high_water',
		'2', "$tenancy: the mark passes numbers that were rolled back");
	is($app->error_of('wait'), q{}, "$tenancy: Marten's wait returns after them");
	is_deeply($app->call('failed_health_checks'), [], "$tenancy: its health checks pass");
	$app->start_stream($tenant, deposited(3));
	$app->is_exact('outbox', "$tenancy: its subscription gets the next event");
	$app->stop;
}

# Without a daemon in .NET, only the workers write the rows that the checks read.
my $app = MartenTest->new(reads => ['Account']);
$app->define('Account');
$app->start_stream(undef, deposited(1));
$app->wait_for_workers;
$app->sql(q{SELECT projection_daemon.pause('Account')});
$app->start_stream(undef, deposited(1 .. 120));
$app->eventually_returns('failed_health_checks', ['AsyncDaemonHealthCheck'], 'the lag check notices a stopped shard');
$app->sql(q{SELECT projection_daemon.resume('Account')});
$app->eventually_returns('failed_health_checks', [], 'and its recovery');
$app->stop;

$app = MartenTest->new(tenancy => 'partitioned', reads => ['Account'], stale_mark_seconds => 2);
$app->define('Account');
$app->start_stream($_, deposited(1)) for qw(a b);
$app->wait_for_workers;
set_enabled('off');
$app->eventually_returns('failed_health_checks', ['HighWaterHealthCheck'], 'the high-water check notices that workers are off');
set_enabled('on');
$app->eventually_returns('failed_health_checks', [], 'and is satisfied by the heartbeat of idle ones');

done_testing();
