# Start positions, pause, rewind and rebuild, per tenant of a partitioned store that Marten made and appends to.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node = start_marten();
my $app = MartenTest->new(tenancy => 'partitioned', reads => ['Account']);

sub delivered
{
	my ($audit) = @_;
	return $app->sql("SELECT string_agg(tenant_id || seq_id, ' ' ORDER BY tenant_id, n) FROM $audit");
}

sub positions
{
	my ($name) = @_;
	my $progress = $app->call('progress');
	return join q{ }, map { $progress->{"$name:All:$_"}{sequence} // 'none' } qw(a b);
}

# Heights 3 and 5.  The first events from $midway on are a2 and b4.
my %stream = (
	a => $app->start_stream('a', opened('Ada')),
	b => $app->start_stream('b', opened('Bo'), deposited(1, 2)));
my $midway = $app->sql('SELECT clock_timestamp()');
$app->append('a', $stream{a}, deposited(10, 20));
$app->append('b', $stream{b}, deposited(3, 4));

my $log_start = -s $node->logfile;
my @starts = (
	[ 'from_beginning', q{start_from => 'beginning'}, '0 0', 'a1 a2 a3 a4 b1 b2 b3 b4 b5 b6' ],
	[ 'from_present', q{start_from => 'present'}, '3 5', 'a4 b6' ],
	[ 'from_inline', q{start_from => 'inline_to_async'}, '3 5', 'a4 b6' ],
	[ 'from_sequence', 'start_sequence => 2', '2 2', 'a3 a4 b3 b4 b5 b6' ],
	[ 'from_time', "start_time => '$midway'", '1 3', 'a2 a3 a4 b4 b5 b6' ]);

for my $start (@starts)
{
	my ($name, $option, $floors) = @{$start};

	$app->create_audit($name, "$option, paused => true");
	is( $app->sql(
			"SELECT string_agg(coalesce(last_seq_id, 0)::text, ' ' ORDER BY tenant)
			FROM projection_daemon.shards WHERE projection = '$name'"),
		$floors,
		"$name: each tenant has its own floor");
}
is(positions('from_present'), '3 5', 'Marten reads the seeded rows');

$app->append($_, $stream{$_}, deposited(100)) for qw(a b);
$app->sql(q{SELECT projection_daemon.resume('from_present:All:b')});
$app->wait_for_workers;
is(delivered('from_present'), 'b6', 'one agent starts by its shard name, from its own floor');

$app->add_tenants('c');
$app->start_stream('c', opened('Cy'), deposited(5));
$app->sql('SELECT projection_daemon.resume(name) FROM projection_daemon.projections');
$app->wait_for_workers;
is(delivered($_->[0]), "$_->[3] c1 c2", "$_->[0]: later events are delivered, and all of a later tenant") for @starts;
unlike(slurp_file($node->logfile, $log_start), qr/ERROR/, 'no start logs an error');

$app->sql(q{SELECT projection_daemon.pause('from_present', tenant => 'a')});
$app->append($_, $stream{$_}, deposited(200)) for qw(a b);
$app->wait_for_workers;
is(positions('from_present'), '4 7', 'a paused tenant stands still while the other moves');
$app->sql(q{SELECT projection_daemon.resume('from_present', tenant => 'a')});
$app->wait_for_workers;
is(delivered('from_present'), 'a4 a5 b6 b7 c1 c2', 'it resumes without loss');

for my $rewind (
	[ q{3, tenant => 'b'}, 'b4 b5 b6 b7' ],
	[ q{0, tenant => 'a'}, 'a1 a2 a3 a4 a5' ],
	[ "to_time => '$midway'", 'a2 a3 a4 a5 b4 b5 b6 b7 c1 c2' ],
	[ '0', 'a1 a2 a3 a4 a5 b1 b2 b3 b4 b5 b6 b7 c1 c2' ])
{
	my ($arguments, $again) = @{$rewind};

	$app->sql("TRUNCATE from_beginning; SELECT projection_daemon.rewind('from_beginning', $arguments)");
	$app->wait_for_workers;
	is(delivered('from_beginning'), $again, "rewind($arguments) delivers just its events again");
}
like(
	$app->sql_error(q{SELECT projection_daemon.rewind('from_beginning', 3)}),
	qr/without a tenant/,
	'a number means nothing without its tenant');

$app->define('Account');
$app->wait_for_workers;
$app->sql(q{UPDATE mt_doc_account SET data = '{}' WHERE tenant_id IN ('a', 'b')});
$app->start_writers;
$app->eventually(q{SELECT count(*) > 20 FROM mt_doc_account}, 't', 'the projection follows the writers');
$app->sql(q{SELECT projection_daemon.rebuild('Account', tenant => 'a')});
is($app->sql(q{SELECT tenant_id FROM mt_doc_account WHERE data = '{}'}), 'b', 'a rebuild clears its own tenant only');
$app->wait_for_workers;
$app->sql(q{SELECT projection_daemon.rebuild('Account')});
$app->wait_for_workers;
$app->finish_writers;
$app->equals_live(q{mt_doc_account WHERE tenant_id <> 'c'}, 'live_accounts', 'rebuilds under load end exact');

done_testing();
