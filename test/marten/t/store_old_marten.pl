# Stores of Marten 9.29, which lack the telemetry columns and the table of floors.

use strict;
use warnings;

use MartenTest qw(start_marten);
use Test::More;

start_marten(program => 'OldDriver', conf => 'projection_daemon.node_number = 7');

my $columns = q{SELECT count(*) FROM information_schema.columns WHERE table_name = 'mt_event_progression'};
my $status = q{SELECT DISTINCT agent_status, running_on_node, lag FROM projection_daemon.shards};

for my $tenancy (qw(single conjoined partitioned))
{
	my $app = MartenTest->new(tenancy => $tenancy, reads => ['Account']);

	is($app->sql($columns), 3, "$tenancy: progression has only its three old columns");
	$app->create_audit('audit');
	$app->define('Account');
	$app->write_events(saves => 30, close_percent => 5);
	$app->is_exact('audit', "$tenancy: each event is delivered once");
	$app->equals_live('mt_doc_account', 'live_accounts', "$tenancy: the documents equal live aggregation");
	is($app->error_of('wait'), q{}, "$tenancy: Marten's wait returns");
	$app->eventually($status, 'Running|7|0', "$tenancy: shards still shows status and node");
	$app->stop;
}

my $app = MartenTest->empty;
$app->sql(q{SELECT projection_daemon.create_store('public')});
$app->create_audit('audit');
$app->sql(q{SELECT projection_daemon.append(gen_random_uuid(), 'account_closed', '{}')});
$app->wait_for_workers;
$app->deploy;
is($app->sql($columns), 3, 'its migration drops the newer columns of a store from create_store');
$app->write_events(saves => 10);
$app->is_exact('audit', 'the workers carry on');
$app->eventually($status, 'Running|7|0', 'and so does shards');

done_testing();
