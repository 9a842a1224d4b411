# Projections move from Marten's daemon to the workers and back, by the steps of the guide.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited guide_blocks);
use Test::More;

start_marten();

my @moving = qw(Account Branch Ledger Outbox);
my $existing = q{start_from => 'existing', paused => true};
my ($drop) = guide_blocks('sql', 'Move it back');

# Passes once every shard has applied 30 numbers more than the writers have used so far.
sub all_advance
{
	my ($app, $name) = @_;
	my $rows = q{FROM mt_event_progression WHERE name ~ ':All'};
	my $goal = 30 + $app->sql('SELECT max(seq_id) FROM mt_events');

	return $app->eventually("SELECT count(DISTINCT split_part(name, ':', 1)), min(last_seq_id) > $goal $rows", '4|t', $name);
}

for my $tenancy (qw(single conjoined partitioned))
{
	my $writer = MartenTest->new(tenancy => $tenancy, reads => \@moving);

	$writer->prepare(@moving);
	$writer->write_events(saves => 10);
	my $host = $writer->instance(reads => [], runs => \@moving, daemon => 'HotCold');
	$host->call('wait');
	$writer->start_writers(writers => 2);
	all_advance($writer, "$tenancy: Marten runs the projections");

	$writer->register($_, $existing) for @moving;
	my $differences = q{SET client_min_messages = warning; SELECT * FROM projection_daemon.verify('%s')};
	is($writer->sql(sprintf $differences, $_), q{}, "$tenancy: the SQL of $_ agrees with the C#, which still runs")
	  for qw(Account Branch Ledger);

	$host->deploy(reads => \@moving, runs => []);
	$writer->sql("SELECT projection_daemon.resume('$_')") for @moving;
	all_advance($writer, "$tenancy: the workers take over");

	$writer->sql($drop =~ s/Account/$_/r) for @moving;
	$host->deploy(reads => [], runs => \@moving);
	all_advance($writer, "$tenancy: Marten takes them back");

	$writer->finish_writers;
	$writer->is_exact('outbox', "$tenancy: the subscription got each event once");
	$writer->equals_live('mt_doc_account', 'live_accounts', "$tenancy: the aggregate equals live aggregation");
	$writer->counts_each_deposit_once($tenancy);
	$_->stop for $host, $writer;
}

# Tenant b is empty during the stay, so its row holds 0, from which Marten cannot resume.
my $app = MartenTest->new(tenancy => 'partitioned');
$app->define('Outbox');
$app->start_stream('a', deposited(1, 2));
$app->eventually(q{SELECT string_agg(last_seq_id::text, ' ' ORDER BY name) FROM mt_event_progression WHERE name ~ '^Outbox'},
	'2 0', 'an empty tenant has a row holding 0');
$app->sql(q{SELECT projection_daemon.drop_projection('Outbox', keep_progress => true)});
$app->start_stream($_, deposited(3)) for qw(a b);
$app->deploy(runs => ['Outbox']);
$app->is_exact('outbox', 'Marten resumes one tenant and starts the other');
$app->deploy(runs => []);

like(
	$app->sql_error(q{SELECT projection_daemon.create_subscription('Outbux', 'fill_outbox', start_from => 'existing')}),
	qr/Outbox:All/,
	'a misspelt name is refused, with the rows that could be adopted');
$app->register('Outbox', $existing);
$app->sql(q{SELECT projection_daemon.drop_projection('Outbox')});
is_deeply([ sort grep { /Outbox/x } keys %{ $app->call('progress') } ],
	[qw(Outbox:All:a Outbox:All:b)], 'adopted rows are kept by default');
$app->stop;

# SubscribeFromFirstRun stores a floor, below which .NET never projects.
for my $case ([ single => undef ], [ partitioned => 'a' ])
{
	my ($tenancy, $tenant) = @{$case};

	$app = MartenTest->new(tenancy => $tenancy);
	$app->prepare('Account');
	$app->start_stream($tenant, opened('before'), deposited(1));
	$app->deploy(runs => ['Account from first run']);
	$app->eventually('SELECT max(floor) FROM mt_event_projection_floors', '2', "$tenancy: Marten stores a floor");
	my $id = $app->start_stream($tenant, opened('after'), deposited(2));
	$app->eventually('SELECT id FROM mt_doc_account', $id, "$tenancy: and projects what follows it");
	$app->deploy(runs => [], reads => ['Account']);

	my $documents = q{SELECT data->>'Owner', data->>'Balance' FROM mt_doc_account};
	$app->register('Account', q{start_from => 'existing'});
	$app->sql(q{SELECT projection_daemon.rebuild('Account')});
	$app->wait_for_workers;
	is($app->sql($documents), 'after|2', "$tenancy: a rebuild starts at the floor");

	$app->sql(q{SELECT projection_daemon.drop_projection('Account', keep_progress => false); TRUNCATE mt_doc_account});
	$app->register('Account');
	$app->wait_for_workers;
	is($app->sql($documents), 'after|2', "$tenancy: so does a new registration");
	$app->stop;
}

done_testing();
