package Bench::Model;

# The projections that are measured.  Each has the SQL that makes its objects
# afresh ("setup") and registers it ("create"), and two queries that must give
# the same rows once it has caught up ("actual", "expected").  Marten's
# counterparts, in marten/Model.cs, write the same tables.

use strict;
use warnings;

use Exporter 'import';

our @EXPORT_OK = qw(projection balances_query);

my $AMOUNT = q{(e.data->'Amount')::numeric};
my $WITHOUT_PARKING = q{, on_error => 'dead_letter'};

# The balances, computed in one statement.
sub balances_query
{
	my ($from, $keys) = @_;

	return qq{
		SELECT $keys, max(data->>'Owner') FILTER (WHERE type = 'account_opened'),
			sum(CASE type WHEN 'withdrawn' THEN -$AMOUNT ELSE $AMOUNT END)
		FROM $from AS e GROUP BY $keys};
}

sub rules
{
	my ($owner, $balance, $amount) = @_;

	return <<~"SQL";
		jsonb_build_object(
			'account_opened', \$\$$owner = e.data->>'Owner', $balance = $amount\$\$,
			'deposited', \$\$$balance = $balance + $amount\$\$,
			'withdrawn', \$\$$balance = $balance - $amount\$\$)
		SQL
}

# With "fail_every", an event whose number is a multiple of that divides by zero, and only becomes a letter.
# One that meets the condition "failing" does so too, and parks its stream.
sub table
{
	my (%option) = @_;
	my $name = $option{name} // 'balances';
	my $tenant = $option{tenanted} ? 'tenant_id, ' : q{};
	my $tenant_column = $option{tenanted} ? 'tenant_id text, ' : q{};
	my $every = $option{fail_every};
	my $failing = $every ? "seq_id % $every = 0" : $option{failing};
	my $rules = rules('owner', 'balance', $failing ? "$AMOUNT * (1 / (NOT e.$failing)::int)" : $AMOUNT);
	my $options = ($option{options} ? ", $option{options}" : q{}) . ($every ? $WITHOUT_PARKING : q{});

	return {
		setup => qq{
			DROP TABLE IF EXISTS $name;
			CREATE TABLE $name (${tenant_column}id uuid, owner text, balance numeric DEFAULT 0, PRIMARY KEY (${tenant}id))},
		create => "SELECT projection_daemon.create_table_projection('$name', '$name', $rules$options)",
		actual => "SELECT ${tenant}id, owner, balance FROM $name",
		expected => sub { balances_query(applied($_[0], $every), "${tenant}stream_id") }
	};
}

sub applied
{
	my ($events, $fail_every) = @_;

	return $fail_every ? "(SELECT * FROM $events AS a WHERE seq_id % $fail_every <> 0)" : $events;
}

sub documents
{
	my ($setup, $arguments) = @_;

	return {
		setup => "DROP TABLE IF EXISTS mt_doc_account; $setup",
		create => "SELECT projection_daemon.create_document_projection('Account', $arguments)",
		actual => q{SELECT (data->>'Id')::uuid, data->>'Owner', (data->'Balance')::numeric FROM mt_doc_account},
		expected => sub { balances_query($_[0], 'stream_id') }
	};
}

sub shape
{
	return documents(
		q{DROP TYPE IF EXISTS account, amount; CREATE DOMAIN amount AS numeric DEFAULT 0;
		CREATE TYPE account AS ("Owner" text, "Balance" amount)},
		q{shape => 'account', rules => } . rules('"Owner"', '"Balance"', $AMOUNT));
}

sub evolve
{
	my (%option) = @_;
	my $volatility = $option{immutable} ? 'IMMUTABLE' : q{};

	return documents(<<~"SQL", q{evolve => 'evolve_account'});
		CREATE OR REPLACE FUNCTION evolve_account(state jsonb, e projection_daemon.event) RETURNS jsonb
		LANGUAGE sql $volatility AS \$\$
			SELECT CASE e.type
				WHEN 'account_opened' THEN jsonb_build_object('Owner', e.data->'Owner', 'Balance', e.data->'Amount')
				WHEN 'deposited' THEN state || jsonb_build_object('Balance', (state->'Balance')::numeric + $AMOUNT)
				WHEN 'withdrawn' THEN state || jsonb_build_object('Balance', (state->'Balance')::numeric - $AMOUNT)
			END
		\$\$
		SQL
}

# Its table has no key, so that an event delivered twice shows.
sub handler
{
	my (%option) = @_;
	my $name = $option{name} // 'seen';
	my $types = $option{types} ? ", event_types => '{$option{types}}'" : q{};
	my $taken = $option{types} ? "WHERE type = ANY ('{$option{types}}')" : q{};
	my $every = $option{fail_every};
	my $seq_id = $every ? "e.seq_id / (e.seq_id % $every <> 0)::int" : 'e.seq_id';
	my $options = $every ? $WITHOUT_PARKING : q{};
	my $where = $option{where} ? "WHERE $option{where}" : q{};
	my $function = <<~"SQL";
		CREATE OR REPLACE FUNCTION $name(events projection_daemon.event[]) RETURNS void LANGUAGE plpgsql AS \$\$
		DECLARE
			called_at timestamptz := clock_timestamp();
		BEGIN
			INSERT INTO $name SELECT e.tenant_id, $seq_id, called_at FROM unnest(events) AS e $where;
		END \$\$
		SQL

	return {
		function => $function,
		setup => qq{
			DROP TABLE IF EXISTS $name;
			CREATE TABLE $name (tenant_id text, seq_id bigint, handled_at timestamptz);
			$function},
		create => qq{SELECT projection_daemon.create_subscription('$name', '$name'$types$options)},
		actual => "SELECT tenant_id, seq_id FROM $name",
		expected => sub { 'SELECT tenant_id, seq_id FROM ' . applied($_[0], $every) . " AS e $taken" }
	};
}

# The sum of each stream's events of these "types", which are separated by commas.
sub totals
{
	my (%option) = @_;
	my ($name, $types) = @option{qw(name types)};
	my $rules = "SELECT jsonb_object_agg(type, \$\$total = total + $AMOUNT\$\$) FROM unnest('{$types}'::text[]) AS type";

	return {
		setup => "DROP TABLE IF EXISTS $name; CREATE TABLE $name (id uuid PRIMARY KEY, total numeric DEFAULT 0)",
		create => "SELECT projection_daemon.create_table_projection('$name', '$name', ($rules))",
		actual => "SELECT id, total FROM $name",
		expected => sub { "SELECT stream_id, sum($AMOUNT) FROM $_[0] AS e WHERE type = ANY ('{$types}') GROUP BY 1" }
	};
}

sub projection
{
	my ($kind, %option) = @_;
	my %kinds = (table => \&table, totals => \&totals, shape => \&shape, evolve => \&evolve, handler => \&handler);

	return $kinds{$kind}->(%option);
}

1;
