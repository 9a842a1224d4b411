# C# reads the documents that the workers write.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of opened deposited guide_blocks);
use Test::More;

start_marten();

sub account
{
	my ($id, $version, $owner, $balance) = @_;
	return { id => $id, version => $version, owner => $owner, balance => $balance };
}

for my $case (
	[ 'single', tenancy => 'single' ],
	[ 'conjoined', tenancy => 'conjoined' ],
	[ 'partitioned', tenancy => 'partitioned' ],
	[ 'partitioned documents', tenancy => 'partitioned', registry_schema => 'tenants' ])
{
	my ($name, %settings) = @{$case};
	my ($tenant, $neighbour) = tenants_of($settings{tenancy});
	my $app = MartenTest->new(%settings, reads => [qw(Account Branch)]);

	$app->define(qw(Account Branch));
	my $rich = $app->start_stream($tenant, opened('Ada'), deposited(10, 20));
	my $poor = $app->start_stream($tenant, opened('Ada'), deposited(1));
	$app->start_stream($tenant, opened('Bo'));
	$app->append($neighbour, $rich, opened('Cy')) if $neighbour;
	my @at = (tenant => $tenant, stream => $rich);

	$app->wait_for_workers if $settings{tenancy} eq 'partitioned';
	is($app->error_of('wait'), q{}, "$name: WaitForNonStaleProjectionDataAsync returns");
	is_deeply($app->call('load', @at), account($rich, 3, 'Ada', 30), "$name: LoadAsync");
	is_deeply(
		$app->call('load', @at, tenant => $neighbour),
		account($rich, 1, 'Cy', 0),
		"$name: the same id is another document for another tenant") if $neighbour;
	is_deeply(
		$app->call('load_branch', tenant => $tenant, name => 'north'),
		{ id => 'north', cash => 31, last_deposit => 1, moves => 0 },
		"$name: LoadAsync of a multi-stream document");
	for my $query ('query', $settings{tenancy} eq 'partitioned' ? () : 'query_non_stale')
	{
		is_deeply(
			$app->call($query, tenant => $tenant, name => 'Ada'),
			[ account($poor, 2, 'Ada', 1), account($rich, 3, 'Ada', 30) ],
			"$name: LINQ $query");
	}

	# The altered balance proves that a fetch starts from the document, and adds only the events above it.
	$app->sql(q{SELECT projection_daemon.pause('Account'); UPDATE mt_doc_account SET data = data || '{"Balance": 1000}'});
	$app->append($tenant, $rich, deposited(5));
	is_deeply($app->call('fetch_latest', @at), account($rich, 4, 'Ada', 1005), "$name: FetchLatest on a stale document");
	is_deeply(
		$app->call('fetch_for_writing', @at, events => [ deposited(2) ]),
		{ balance => 1005, starting_version => 4 },
		"$name: FetchForWriting on a stale document");
	$app->wait_for_workers('Branch');
	like($app->error_of('wait', seconds => 0.3), qr/TimeoutException/, "$name: Marten's wait notices the stopped shard");

	$app->sql(q{SELECT projection_daemon.resume('Account')});
	$app->call('wait');
	is_deeply($app->call('load', @at), account($rich, 5, 'Ada', 1007), "$name: what FetchForWriting appended is projected");
	$app->stop;
}

for my $casing (qw(camel snake))
{
	my $app = MartenTest->new(casing => $casing, reads => ['Account']);

	$app->sql(
		q{
		CREATE TYPE account AS (version integer, owner text);
		SELECT projection_daemon.create_document_projection('Account', shape => 'account',
			rules => $${"account_opened": "owner = e.data->>'owner'"}$$)});
	my $id = $app->start_stream(undef, opened('Ada'));
	$app->wait_for_workers;
	is_deeply($app->call('load', stream => $id), account($id, 1, 'Ada', 0), "$casing: id and version are in the store's casing");
	$app->stop;
}

my $app = MartenTest->new(reads => ['Account'], features => ['duplicated_owner']);
$app->prepare(qw(Account Account:V2));
$app->register('Account', guide_blocks('text', 'Duplicated fields'));
my $id = $app->start_stream(undef, opened('Ada'), deposited(1, 2, 4));
$app->wait_for_workers;
is_deeply($app->call('query', name => 'Ada'), [ account($id, 4, 'Ada', 7) ], 'LINQ finds a document by its duplicated column');
$app->append(undef, $id, opened('Bo'));
$app->wait_for_workers;
is($app->sql('SELECT owner FROM mt_doc_account'), 'Bo', 'the column follows the document');

# Events 1 to 6 become one snapshot.  Version 1 meets it with a stored document, and version 2 without.
$app->sql(q{SELECT projection_daemon.pause('Account')});
$app->append(undef, $id, deposited(8, 16));
ok(!eval { $app->call('compact', stream => $id, version => 6); 1 }, 'unread events cannot be compacted');
$app->sql(q{SELECT projection_daemon.resume('Account')});
$app->wait_for_workers;
$app->call('compact', stream => $id, version => 6);
is($app->sql(q{SELECT string_agg(type, ' ' ORDER BY version) FROM mt_events}),
	'Compacted<Account> deposited', 'Marten compacts the stream');
$app->sql(q{SELECT projection_daemon.rewind('Account', (SELECT min(seq_id) - 1 FROM mt_events), keep_rows => true)});
$app->register('Account:V2');
$app->wait_for_workers;
is_deeply($app->call('load', stream => $id), account($id, 7, 'Bo', 31), 'a stored document restarts from the snapshot');
$app->sql(q{SELECT projection_daemon.rebuild('Account', version => 1)});
$app->wait_for_workers;
is_deeply($app->call('query', name => 'Bo'), [ account($id, 7, 'Bo', 31) ], 'so does a rebuild');

$app->deploy(reads => ['Account:V2'], features => []);
$app->sql(q{SELECT projection_daemon.drop_projection('Account', version => 1); DROP TABLE mt_doc_account});
$app->call('wait');
is_deeply($app->call('load', stream => $id), account($id, 7, 'Bo', 31), 'and version 2, which C# reads from its own table');

done_testing();
