# Marten's row security and its cleaners, with projections that belong to an ordinary role.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited);
use Test::More;

start_marten();

my $app = MartenTest->new(tenancy => 'conjoined', reads => ['Account'], features => ['row_security']);
my $register = q{
	CREATE DOMAIN amount AS integer DEFAULT 0;
	CREATE TYPE shape AS ("Owner" text, "Balance" amount);
	SELECT projection_daemon.create_document_projection('Account', shape => 'shape', rules => $${
		"account_opened": "Owner = e.data->>'Owner', Balance = 0",
		"deposited": "Balance = Balance + (e.data->'Amount')::int",
		"withdrawn": "Balance = Balance - (e.data->'Amount')::int"}$$)};

is($app->sql(q{SELECT relforcerowsecurity FROM pg_class WHERE relname = 'mt_doc_account'}), 't', 'Marten has made its policy');
$app->sql("CREATE ROLE author; GRANT ALL ON SCHEMA public TO author; GRANT SELECT ON mt_events TO author;
	ALTER TABLE mt_doc_account OWNER TO author; SET ROLE author; $register");
$app->write_events(saves => 30);
$app->equals_live('mt_doc_account', 'live_accounts', "both tenants' documents equal live aggregation");
$app->sql(q{SELECT projection_daemon.rebuild('Account')});
$app->wait_for_workers;
$app->equals_live('mt_doc_account', 'live_accounts', 'after a rebuild too');

$app->call('reset_all_data');
my $stream = $app->start_stream('a', opened('Ada'), deposited(5));
$app->wait_for_workers;
is($app->call('load', tenant => 'a', stream => $stream)->{balance}, 5, 'after ResetAllData the projection starts afresh');
is($app->sql('SELECT code FROM projection_daemon.health()'), q{}, 'and health() has nothing to say');

done_testing();
