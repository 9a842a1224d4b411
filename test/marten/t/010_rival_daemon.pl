# Marten's daemon and the workers run the same shard.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of deposited);
use Test::More;

start_marten();

my $rival = q{SELECT DISTINCT projection FROM projection_daemon.health() WHERE code = 'rival_daemon'};

for my $tenancy (qw(single partitioned))
{
	my ($tenant) = tenants_of($tenancy);
	my $app = MartenTest->new(tenancy => $tenancy, reads => [qw(Account Outbox)], features => ['tracking']);

	$app->define(qw(Account Outbox));
	$app->write_events(saves => 10);
	$app->wait_for_workers;
	is($app->sql($rival), q{}, "$tenancy: alone, the workers report no rival");

	# The workers nearly always win a race, so Marten gets a head start.
	$app->sql('SELECT projection_daemon.pause(name) FROM projection_daemon.projections');
	my $host = $app->instance(reads => [], runs => [qw(Account Outbox)]);
	$app->start_stream($tenant, deposited(1));
	$app->is_exact('outbox', "$tenancy: Marten moves a row that the workers hold");

	$app->start_writers;
	$app->sql('SELECT projection_daemon.resume(name) FROM projection_daemon.projections');
	$app->eventually("$rival AND projection = 'Outbox'", 'Outbox', "$tenancy: health() names the rival");
	$app->eventually(q{SELECT bool_or(last_conflict_at IS NOT NULL) FROM projection_daemon.shards WHERE projection = 'Outbox'},
		't', "$tenancy: and shards tells when it was met");

	# A conflict stops Marten's agent; each deployment lets it compete again.
	for (1 .. 3)
	{
		my $goal = 50 + $app->sql('SELECT count(*) FROM mt_events');

		$host->deploy;
		$app->eventually("SELECT count(*) > $goal FROM outbox", 't', "$tenancy: the shard advances with both running");
	}
	$app->finish_writers;
	$app->wait_for_workers;
	$host->stop;
	$app->is_exact('outbox', "$tenancy: no event was delivered twice");
	$app->equals_live('mt_doc_account', 'live_accounts', "$tenancy: or folded twice");
	$app->stop;
}

done_testing();
