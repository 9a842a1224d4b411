# Random appends, rewinds, pauses and rebuilds over several tenants, against a model.
# Set TEST_SEED to try another history, and TEST_STEPS for a longer one.

use strict;
use warnings;

use DaemonTest;
use Test::More;

use List::Util qw(max);

my $seed = $ENV{TEST_SEED} // 20_240_229;
my $steps = $ENV{TEST_STEPS} // 400;
my $POISON = 13;

start_server();
srand $seed;

# The model of a tenant: its {events}, the last number {drawn}, and a cursor for
# each projection.  The workers race with the steps, so the model learns how far
# they got from what pause() and rewind() leave, and predicts all else from that.
my %tenants;
my %stopped_by_default;

sub pick
{
	my (@choices) = @_;

	return $choices[ rand @choices ];
}

sub new_tenant
{
	my ($id) = @_;

	$tenants{$id} = {
		id => $id,
		events => [],
		drawn => 0,
		deliveries => {},
		letters => {},
		map { $_ => { position => 0, stopped => $stopped_by_default{$_} } } qw(Audit Totals)
	};
	return;
}

sub advance
{
	my ($tenant, $name, $to) = @_;
	my $from = $tenant->{$name}{position};

	die "$name:All:$tenant->{id} is at $to, expected $from\n"
	  if $to < $from || $to > $tenant->{drawn} || ($tenant->{$name}{stopped} && $to != $from);
	$tenant->{$name}{position} = $to;
	return if $name ne 'Audit';
	$tenant->{ $_->{amount} == $POISON ? 'letters' : 'deliveries' }{ $_->{seq_id} }++
	  for grep { $_->{seq_id} > $from && $_->{seq_id} <= $to } @{ $tenant->{events} };
	return;
}

# A step's target: one tenant, named either way, or now and then all of them.
sub pick_scope
{
	my ($name) = @_;
	my $id = pick(sort keys %tenants);

	return ("'$name'", map { $tenants{$_} } sort keys %tenants) if rand() < 0.2;
	return (pick("'$name:All:$id'", "'$name', tenant => '$id'"), $tenants{$id});
}

sub step_append
{
	my $tenant = $tenants{ pick(sort keys %tenants) };
	my @events = map { { seq_id => ++$tenant->{drawn}, stream => pick(qw(s t u)), amount => 1 + int rand 15 } } 0 .. rand 8;
	my $commits = rand() < 0.85;

	sql(join q{}, 'BEGIN;',
		(map { qq{SELECT append('$_->{stream}', 'noted', '{"Amount": $_->{amount}}', '$tenant->{id}');} } @events),
		$commits ? 'COMMIT' : 'ROLLBACK');
	push @{ $tenant->{events} }, @events if $commits;
	return;
}

sub step_rewind
{
	my ($target, @scope) = pick_scope('Audit');
	my $floor = $target eq q{'Audit'} || !@{ $scope[0]{events} } ? 0 : pick(0, map { $_->{seq_id} } @{ $scope[0]{events} });
	my $call = "SELECT split_part(shard, ':', 3), coalesce(previous_seq_id, 0) FROM rewind($target, sequence_floor => $floor)";

	return sql("BEGIN; $call; ROLLBACK") if rand() < 0.15;
	my %previous = split /[|\n]/, sql($call);
	for my $tenant (@scope)
	{
		advance($tenant, 'Audit', $previous{ $tenant->{id} });
		$tenant->{Audit}{position} = $floor;
		delete @{ $tenant->{letters} }{ grep { $_ >= $floor } keys %{ $tenant->{letters} } };
	}
	return;
}

sub step_pause
{
	my $name = pick(qw(Audit Totals));
	my ($target, @scope) = pick_scope($name);
	my %position = split /[|\n]/,
	  sql("SELECT FROM pause($target); SELECT tenant, coalesce(last_seq_id, 0) FROM shards WHERE projection = '$name'");

	$stopped_by_default{$name} = 1 if $target eq "'$name'";
	for my $tenant (@scope)
	{
		advance($tenant, $name, $position{ $tenant->{id} });
		$tenant->{$name}{stopped} = 1;
	}
	return;
}

sub step_resume
{
	my $name = pick(qw(Audit Totals));
	my ($target, @scope) = pick_scope($name);

	sql("SELECT resume($target)");
	$stopped_by_default{$name} = 0 if $target eq "'$name'";
	$_->{$name}{stopped} = 0 for @scope;
	return;
}

# Each rebuild first spoils the rows that it is to put right.
sub step_rebuild
{
	my ($target, @scope) = pick_scope('Totals');
	my $stream = $target ne q{'Totals'} && rand() < 0.4 ? pick(map { $_->{stream} } @{ $scope[0]{events} }) : undef;

	# Row by row, since a statement that holds one row while it waits for another can deadlock with a batch.
	for my $tenant (@scope)
	{
		sql(join q{},
			map { "UPDATE totals SET total = -1000 WHERE (tenant_id, id) = ('$tenant->{id}', '$_');" } $stream // qw(s t u));
	}
	return sql("SELECT rebuild($target, stream => '$stream')") if $stream;
	sql("SELECT rebuild($target)");
	$_->{Totals}{position} = 0 for @scope;
	return;
}

sub step_add_tenant
{
	my $id = 't' . keys %tenants;

	return if keys %tenants >= 6;
	sql("SELECT create_tenant('$id')");
	return new_tenant($id);
}

sub expected_state
{
	my @lines;

	for my $tenant (values %tenants)
	{
		for my $kind (qw(deliveries letters))
		{
			push @lines, map { "$kind|$tenant->{id}|$_|$tenant->{$kind}{$_}" } keys %{ $tenant->{$kind} };
		}
		my %totals;
		$totals{ $_->{stream} } += $_->{amount} for grep { $_->{seq_id} <= $tenant->{Totals}{position} } @{ $tenant->{events} };
		push @lines, map { "totals|$tenant->{id}|$_|$totals{$_}" } keys %totals;
		push @lines, map { "status|$tenant->{id}|$_|" . ($tenant->{$_}{stopped} ? 1 : 0) } qw(Audit Totals);
	}
	return [ sort @lines ];
}

sub actual_state
{
	return [
		sort split /\n/, sql(q{
			SELECT 'deliveries', tenant_id, seq_id::text, count(*) FROM audit GROUP BY 2, 3
			UNION ALL SELECT 'letters', tenant, seq_id::text, count(*) FROM dead_letters GROUP BY 2, 3
			UNION ALL SELECT 'totals', tenant_id, id, total FROM totals
			UNION ALL SELECT 'status', tenant, projection, (agent_status = 'Stopped')::int FROM shards})
	];
}

sub matches_model
{
	my ($name) = @_;

	settle();
	for my $tenant (values %tenants)
	{
		my $height = max(0, map { $_->{seq_id} } @{ $tenant->{events} });

		advance($tenant, $_, max($height, $tenant->{$_}{position})) for grep { !$tenant->{$_}{stopped} } qw(Audit Totals);
	}
	return is_deeply(actual_state(), expected_state(), $name);
}

scenario "a random history with seed $seed" => sub {
	new_store(tenancy => 'partitioned');
	step_add_tenant() for 1 .. 3;
	sql(qq{
		CREATE TABLE audit (tenant_id text, seq_id bigint);
		CREATE FUNCTION audit(e event) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
			INSERT INTO audit VALUES (e.tenant_id, e.seq_id);
			PERFORM 1 / ((e.data->'Amount')::int - $POISON), pg_sleep(0.001);
		END \$\$;
		SELECT create_subscription('Audit', 'audit', batch_size => 5, on_error => 'dead_letter');
		CREATE TABLE totals (tenant_id text, id text, total int NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
		SELECT create_table_projection('Totals', 'totals', \$\${"noted": "total = total + (e.data->'Amount')::int"}\$\$,
			batch_size => 3)});

	my @steps = (
		(\&step_append) x 20, (\&step_rewind) x 8, (\&step_rebuild) x 8,
		(\&step_pause) x 5, (\&step_resume) x 8, \&step_add_tenant);
	for my $step (1 .. $steps)
	{
		pick(@steps)->();
		return if $step % 20 == 0 && !matches_model("after $step steps");
	}

	sql(q{SELECT resume('Audit'), resume('Totals')});
	$_->{Audit}{stopped} = $_->{Totals}{stopped} = 0 for values %tenants;
	matches_model('with every shard resumed');
};

done_testing();
