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

# Marten takes the rows of a queued command for those of its guard, and by default it writes no stamp.
my $app = MartenTest->new;
$app->prepare(qw(LargeDeposits Outbox));
$app->deploy(runs => [qw(LargeDeposits Outbox)]);
$app->start_stream(undef, deposited(90));
$app->call('wait');
$app->register($_, q{start_from => 'existing'}) for qw(LargeDeposits Outbox);

# A trigger holds Marten's statement until the workers have moved both rows, so they win.
$app->sql(q{
	CREATE FUNCTION hold_marten() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		WHILE (SELECT backend_type = 'client backend' FROM pg_stat_activity WHERE pid = pg_backend_pid())
			AND current_query() ~ 'last_seq_id = .3' AND EXISTS (SELECT FROM public.mt_event_progression WHERE name ~ ':All' AND last_seq_id < 2) LOOP
			PERFORM pg_sleep(0.01);
		END LOOP;
		RETURN NULL;
	END $$;
	CREATE TRIGGER hold_marten BEFORE UPDATE ON mt_event_progression EXECUTE FUNCTION hold_marten()});
$app->start_stream(undef, deposited(91));
$app->eventually($rival, "Bank.LargeDeposits\nOutbox", 'a rival that loses without a stamp is reported');
is($app->sql('SELECT (SELECT count(*) FROM large_deposits), (SELECT count(*) FROM outbox)'),
	'2|2', 'and its queued commands roll back');
$app->start_stream(undef, deposited(92));
$app->eventually(q{SELECT projection FROM projection_daemon.health() WHERE code = 'shard_paused' AND detail ~ 'another daemon'},
	'Outbox', 'the subscription stops');

done_testing();
