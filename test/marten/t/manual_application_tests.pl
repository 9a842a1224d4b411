# The page on testing an application: its server starts, and each of its resets leaves a store that goes on.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of repository_file quotes_its_regions);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(command_like);
use Test::More;

my $PAGE = 'application-tests';

quotes_its_regions($PAGE);
{
	my ($script) = repository_file("docs/$PAGE.md") =~ /^```sh\n(.*?)^```$/msx;
	my $health = q{psql -Atc "SELECT 'problems: ' || count(*) FROM projection_daemon.health()"};

	local $ENV{PGPORT} = PostgreSQL::Test::Cluster::get_free_port();
	local $ENV{TMPDIR} = PostgreSQL::Test::Utils::tempdir_short();
	command_like([ 'sh', '-ec', "trap 'pg_ctl stop' EXIT\n$script$health" ], qr/^problems:[ ]0$/mx, 'the script starts a server');
}

start_marten();

for my $tenancy (qw(single partitioned))
{
	my ($tenant) = tenants_of($tenancy);
	my $app = MartenTest->empty;

	$app->deploy(tenancy => $tenancy, reads => ['Account']);
	$app->add_tenants($tenant) if $tenancy eq 'partitioned';
	$app->deploy(runs => ['Branch']);
	$app->follows($PAGE, 'Registering the projections') for 1, 2;

	for my $reset (qw(nothing Marten Respawn))
	{
		if ($reset eq 'Marten')
		{
			$app->call('reset_with_marten');
			$app->add_tenants($tenant) if $tenancy eq 'partitioned';
			$app->follows($PAGE, 'With Marten');
		}
		$app->call('reset_with_respawn') if $reset eq 'Respawn';

		is($app->call('append_and_load', tenant => $tenant)->{balance}, 100, "$tenancy, after $reset: the test reads its write");
		$app->follows($PAGE, 'Waiting');
		is($app->sql('SELECT (SELECT count(*) FROM mt_doc_account), (SELECT sum(n) FROM deposits)'),
			'1|1', "$tenancy, after $reset: the models hold this test's events alone");
		is($app->sql('SELECT id FROM mt_doc_branch'), 'north', "$tenancy, after $reset: Marten's daemon goes on too");
	}
	$app->stop;
}

done_testing();
