# Marten adopts the store and the document tables that the extension created.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of deposited);
use Test::More;

start_marten();

# Names every table with its file, so that one that was rewritten shows too.
my $structure = q{
	SELECT format('%s %s', relname, relfilenode) FROM pg_class WHERE relnamespace = 'public'::regnamespace
	UNION ALL
	SELECT format('%s.%s %s %s %s', table_name, column_name, data_type, is_nullable, column_default)
	FROM information_schema.columns WHERE table_schema = 'public'
	UNION ALL
	SELECT format('%s %s', conname, oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
	ORDER BY 1};
my $contents = q{TABLE mt_events; TABLE mt_streams; TABLE mt_doc_branch; TABLE mt_doc_deadletterevent};

for my $case ([qw(single uuid)], [qw(conjoined uuid)], [qw(partitioned uuid)], [qw(single text)], [qw(partitioned text)])
{
	my ($tenancy, $identity) = @{$case};
	my @documents = ($identity eq 'uuid' ? 'Account' : (), 'Branch');
	my $stream = '6f1c0a52-0d0e-4c0b-9d57-0c1f4f1c2a01';
	my $app = MartenTest->empty;

	$app->sql("SELECT projection_daemon.create_store('public', '$tenancy', '$identity')");
	$app->sql(q{SELECT projection_daemon.create_tenant('a'), projection_daemon.create_tenant('b')}) if $tenancy eq 'partitioned';
	$app->prepare(qw(Account Branch));
	$app->register($_) for @documents;
	$app->create_audit('audit');
	for my $tenant (map { defined $_ ? "'$_'" : 'NULL' } tenants_of($tenancy))
	{
		$app->sql(qq{SELECT projection_daemon.append('$stream', 'deposited', '{"Amount": 25, "Branch": "north"}', $tenant)});
	}
	$app->wait_for_workers;

	my @before = map { [ split /\n/x, $app->sql($_) ] } $structure, $contents;
	$app->deploy(tenancy => $tenancy, identity => $identity, reads => \@documents);
	is_deeply([ split /\n/x, $app->sql($structure) ], $before[0], "@{$case}: a migration changes no table, index or constraint");
	is_deeply([ split /\n/x, $app->sql($contents) ], $before[1], "@{$case}: and no row");
	is($app->error_of('assert_schema'), q{}, "@{$case}: Marten finds the schema matching");

	my ($tenant) = tenants_of($tenancy);
	is($app->call('load_branch', tenant => $tenant, name => 'north')->{cash}, 25, "@{$case}: it reads our document");
	if ($identity eq 'uuid')
	{
		$app->append($tenant, $stream, deposited(5));
		$app->equals_live('mt_doc_account', 'live_accounts', "@{$case}: it continues and replays our stream");
	}
	$app->add_tenants('c') if $tenancy eq 'partitioned';
	$app->write_events(saves => 10, $tenancy eq 'partitioned' ? (tenants => [qw(a b c)]) : ());
	$app->is_exact('audit', "@{$case}: its appends are delivered");
	$app->stop;
}

done_testing();
