# The guide's SQL builds the rows that Marten's daemon builds from the same random events.

use strict;
use warnings;

use MartenTest qw(start_marten);
use Test::More;

start_marten();

my %table = (
	Account => 'mt_doc_account',
	Branch => 'mt_doc_branch',
	Card => 'mt_doc_card',
	Vault => 'mt_doc_vault',
	Ledger => 'ledger',
	LargeDeposits => 'large_deposits');

# Every column but those that tell when and by whom a row was written.
sub rows_of
{
	my ($table) = @_;
	return "SELECT to_jsonb(t) - '{mt_last_modified, mt_dotnet_type}'::text[] FROM $table t";
}

# Lets Marten's daemon catch up, and moves its rows to schema "dotnet".
sub build_in_dotnet
{
	my ($app) = @_;

	$app->deploy(reads => [], runs => [ sort keys %table ]);
	$app->call('wait');
	$app->stop;
	$app->sql(
		join q{;},
		'CREATE SCHEMA dotnet',
		q{DELETE FROM mt_event_progression WHERE name ~ ':All'},
		map { "CREATE TABLE dotnet.$_ AS TABLE $_; TRUNCATE $_" } values %table);
	$app->deploy(runs => [], reads => [qw(Account Card)]);
	return;
}

sub register_the_rest
{
	my ($app, $tenancy) = @_;

	$app->sql(<<'SQL');
CREATE FUNCTION evolve_branch(state jsonb, e projection_daemon.event, key text) RETURNS jsonb LANGUAGE sql AS $$
	SELECT jsonb_build_object(
		'Cash', coalesce((state->'Cash')::integer, 0) + coalesce((e.data->'Amount')::integer, 0),
		'LastDeposit', coalesce(e.data->'Amount', state->'LastDeposit', '0'),
		'Moves', coalesce((state->'Moves')::integer, 0) + (key IN (e.data->>'From', e.data->>'To') IS TRUE)::integer)
$$;
SELECT projection_daemon.create_document_projection('Branch', evolve => 'evolve_branch', version => 2,
	key => $$array_remove(ARRAY[e.data->>'Branch', e.data->>'From', e.data->>'To'], NULL)$$,
	event_types => '{deposited, moved}', batch_size => 7);

CREATE DOMAIN tally AS integer DEFAULT 0;
CREATE TYPE card_shape AS ("Owner" text, "Balance" tally);
SELECT projection_daemon.create_document_projection('Card', shape => 'card_shape', rules => $${
	"account_opened": "\"Owner\" = e.data->>'Owner'",
	"deposited": "\"Balance\" = \"Balance\" + (e.data->'Amount')::integer",
	"account_closed": "DELETE"
}$$);
SQL
	$app->sql(sprintf <<'SQL', $tenancy eq 'single' ? 'NULL' : q{$$'*DEFAULT*'$$});
CREATE TYPE vault_shape AS ("Cash" tally);
SELECT projection_daemon.create_document_projection('Vault', shape => 'vault_shape',
	key => $$e.data->>'Branch'$$, tenant_key => %s,
	rules => $${"deposited": "\"Cash\" = \"Cash\" + (e.data->'Amount')::integer"}$$);
SQL
	return;
}

for my $tenancy (qw(single conjoined partitioned))
{
	my @guide = qw(Account Account:V2 Branch Ledger LargeDeposits);
	my $app = MartenTest->new(tenancy => $tenancy, reads => ['Ledger']);

	$app->prepare(@guide);
	$app->write_events(saves => 100, streams => 8, close_percent => 8);
	build_in_dotnet($app);
	$app->register($_) for @guide;
	register_the_rest($app, $tenancy);
	$app->wait_for_workers;

	for my $name (qw(Account Branch Ledger LargeDeposits))
	{
		$app->same_rows(rows_of($table{$name}), rows_of("dotnet.$table{$name}"), "$tenancy: $name equals Marten's");
	}
	for my $name (qw(Account Branch))
	{
		$app->same_rows(rows_of("$table{$name}_2"), rows_of("dotnet.$table{$name}"), "$tenancy: so does its evolve function");
	}

	# Marten drops a page's whole slice if it holds a DeleteEvent, even when the stream goes on after it.
	$app->equals_live('mt_doc_card', 'live_cards', "$tenancy: deleting and creating again equals live aggregation");
	cmp_ok($app->sql('SELECT count(*) FROM dotnet.mt_doc_card'),
		'<', $app->sql('SELECT count(*) FROM mt_doc_card'),
		"$tenancy: where Marten's daemon loses documents");

	# Marten's tenant agents overwrite each other's sums, so there the events are the reference.
	$app->same_rows(
		q{SELECT id, (data->'Cash')::bigint FROM mt_doc_vault},
		q{SELECT data->>'Branch', sum((data->'Amount')::integer) FROM mt_events WHERE type = 'deposited' GROUP BY 1},
		"$tenancy: a sum across tenants loses no update");
	$app->same_rows(rows_of('mt_doc_vault'), rows_of('dotnet.mt_doc_vault'), "$tenancy: and equals Marten's")
	  if $tenancy ne 'partitioned';
	$app->stop;
}

done_testing();
