# Rules that pass over events leave the revisions that Marten's methods do.  Driver/Savers.cs has those.

use strict;
use warnings;

use MartenTest qw(start_marten);
use Test::More;

my @TABLES = qw(saver teller receipt);

start_marten();

my $app = MartenTest->new(runs => ['Savers']);
$app->write_events(saves => 60, streams => 10, close_percent => 10);
$app->call('wait');
$app->deploy(runs => [], reads => ['Savers']);
$app->sql(join q{;}, 'CREATE SCHEMA dotnet', map { "CREATE TABLE dotnet.$_ AS TABLE mt_doc_$_" } @TABLES);

$app->sql(<<'SQL');
SET search_path = public, projection_daemon;
SELECT create_document_projection('Saver', start_from => 'existing',
	members => '"Version" integer NOT NULL, "Owner" text, "Large" integer NOT NULL DEFAULT 0',
	rules => $${
		"account_opened": {"set": "Owner = e.data->'Owner'", "update": false},
		"deposited": [{"set": "Large = Large + 1", "where": "(e.data->'Amount')::integer >= 50"}, ""],
		"moved": "",
		"withdrawn": {"delete": true, "where": "(e.data->'Amount')::integer > 90 AND Large > 0"},
		"account_closed": {"delete": true, "where": "false"}}$$);
SELECT create_document_projection('Teller', start_from => 'existing', key => $$e.data->>'Branch'$$,
	members => '"Deposits" integer NOT NULL DEFAULT 0',
	rules => $${"deposited": "Deposits = Deposits + 1", "withdrawn": {"delete": true, "where": "(e.data->'Amount')::integer > 95"}}$$);
SELECT create_document_projection('Bank.Receipts', start_from => 'existing', target => 'mt_doc_receipt', key => 'e.id',
	members => '"Amount" integer NOT NULL', rules => $${"deposited": "Amount = e.data->'Amount'"}$$);
SQL

for my $name (qw(Saver Teller Bank.Receipts))
{
	is($app->sql("SELECT * FROM projection_daemon.verify('$name')"), q{}, "$name: verify() agrees with the C#");
	$app->sql("SELECT projection_daemon.rebuild('$name')");
}
$app->wait_for_workers;
$app->same_rows("SELECT id, data, mt_version FROM mt_doc_$_", "SELECT id, data, mt_version FROM dotnet.$_", "$_: a rebuild gives Marten's revisions")
  for qw(saver teller);
$app->same_rows('SELECT id, data FROM mt_doc_receipt', 'SELECT id, data FROM dotnet.receipt', q{and an EventProjection's documents});
is($app->call('fetch_savers'), $app->sql('SELECT count(*) FROM dotnet.saver'), 'FetchForWriting accepts each version');
is($app->error_of('assert_schema'), q{}, 'Marten finds its tables as it made them');

done_testing();
