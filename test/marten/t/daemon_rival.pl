# Marten's daemon and the workers run the same shard.

use strict;
use warnings;

use MartenTest qw(start_marten deposited);
use Test::More;

start_marten();

my $rival = q{SELECT DISTINCT projection FROM projection_daemon.health() WHERE code = 'rival_daemon' ORDER BY 1};

# Passes once every shard has moved by 20.
sub advances
{
	my ($app, $name) = @_;
	my $rows = q{FROM mt_event_progression WHERE name ~ ':All'};
	my $before = $app->sql("SELECT jsonb_object_agg(name, last_seq_id) $rows");

	return $app->eventually("SELECT bool_and(last_seq_id >= ('$before'::jsonb->name)::bigint + 20) $rows", 't', $name);
}

# Unlike a pause, this leaves the shards ours, so that whoever moves them meanwhile is a rival.
sub enable_workers
{
	my ($app, $value) = @_;

	$app->sql("ALTER SYSTEM SET projection_daemon.enabled = $value; SELECT pg_reload_conf()");
	return;
}

for my $tenancy (qw(single partitioned))
{
	my $app = MartenTest->new(tenancy => $tenancy, reads => [qw(Account Branch Ledger)], features => ['tracking']);

	$app->define(qw(Account Branch Ledger));
	$app->write_events(saves => 10);
	$app->wait_for_workers;
	is($app->sql($rival), q{}, "$tenancy: alone, the workers report no rival");

	# The workers nearly always win a race, and a lost one stops Marten's agent.  So in each round Marten
	# starts anew, and has the shards to itself until it is under way.
	my $host = $app->instance;
	$app->start_writers(writers => 2);
	for my $round (1, 2)
	{
		enable_workers($app, 'off');
		$host->deploy(reads => [], runs => [qw(Account Branch Ledger)]);
		advances($app, "$tenancy, round $round: Marten moves the rows");
		enable_workers($app, 'on');
		advances($app, "$tenancy, round $round: they move on with both running");
	}
	$app->eventually($rival, "Account\nBranch\nLedger", "$tenancy: health() names the rival");
	is($app->sql('SELECT bool_and(last_conflict_at IS NOT NULL) FROM projection_daemon.shards'),
		't', "$tenancy: and shards tells when it was met");
	$app->finish_writers;
	$app->wait_for_workers;
	$host->stop;
	$app->equals_live('mt_doc_account', 'live_accounts', "$tenancy: the aggregate got no event twice");
	$app->counts_each_deposit_once($tenancy);
	$app->stop;
}

# Marten's rebuild may lose the race against the workers, and then throws.
{
	my $rebuilt = MartenTest->new(reads => ['Account']);

	$rebuilt->define('Account');
	$rebuilt->write_events(saves => 20);
	$rebuilt->wait_for_workers;
	$rebuilt->sql('DELETE FROM mt_doc_account WHERE id IN (SELECT id FROM mt_doc_account LIMIT 1)');
	$rebuilt->request('rebuild', name => 'Account', seconds => 5);
	$rebuilt->equals_live('mt_doc_account', 'live_accounts', 'a rebuild from .NET beside the workers applies each event once');

	$rebuilt->wait_for_workers;
	$rebuilt->sql(q{SELECT projection_daemon.pause('Account'); UPDATE mt_doc_account SET data = data || '{"Balance": -1}'});
	is($rebuilt->error_of('rebuild', name => 'Account'), q{}, 'it succeeds while the projection is paused');
	$rebuilt->sql(q{SELECT projection_daemon.resume('Account')});
	$rebuilt->write_events(saves => 5);
	$rebuilt->equals_live('mt_doc_account', 'live_accounts', 'and the workers go on from its result');
	$rebuilt->stop;
}

# The limit that the guide states: Marten takes the rows of a queued command for those of its guard.
my $app = MartenTest->new;
$app->prepare('Outbox');
$app->deploy(runs => ['Outbox']);
$app->start_stream(undef, deposited(1));
$app->call('wait');
$app->sql(q{UPDATE mt_event_progression SET last_seq_id = 2 WHERE name = 'Outbox:All'});
$app->start_stream(undef, deposited(2));
$app->eventually('SELECT max(seq_id) FROM outbox', '2', 'with QueueSqlCommand, Marten commits although its row was moved');

done_testing();
