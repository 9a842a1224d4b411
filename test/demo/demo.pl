# "make demo" shows what it announces, and hands over to psql on a terminal only.
# Its tour also runs on a database that a release has filled, after the update.

use strict;
use warnings;

use DaemonTest qw(start_node create_audit is_exact);
use IPC::Run qw(run start timeout);
use Releases qw(for_each_release with_release);
use Test::More;

sub shows_the_tour
{
	my ($output) = @_;

	(my $rows = $output) =~ s/ *\| */|/g;
	like($rows, qr/\A[^|]*create_query_projection/, 'a query projection comes first');
	like($rows, qr{/docs\|1\|20\|1$ .* /docs\|10000\|10\|100$}msx, 'its table follows the rows');
	like($rows, qr/^ acme\|payroll\|Personnel\|70$/m, 'the read model is shown');
	like($rows, qr/Sales\|25$ .* Sales\|42$/msx, 'it follows a further event');
	like(
		$rows,
		qr/Balances:All:globex\|2\|2\|0\|Running\|7$ .* Balances:All:globex\|3\|3\|0\|Running\|7$/msx,
		'so does the shard, which carries the node number');
	like($rows, qr/^ Audit:All:acme\|3\|1\|0$/m, 'one tenant is rewound');
	is( join(q{ }, $rows =~ /^ (\w+\|\d\|\d)$/mg),
		'acme|1|1 acme|2|2 acme|3|2 globex|1|1 globex|2|1 globex|3|1',
		'only its events above the floor are delivered again');
	like($rows, qr/^ acme\|payroll\|withdrawn\|/m, 'a consumer receives its event');
}

my $shown;
ok(run(['test/demo/run'], '<', \undef, '>&', \$shown), 'without a terminal the demo ends by itself')
  or diag($shown);

shows_the_tour($shown);

my ($typed, $screen) = (q{}, q{});
local $ENV{TERM} = 'dumb';
local $ENV{PSQL_PAGER} = 'cat';
my $terminal =
  start(['test/demo/run'], '<pty<', \$typed, '>pty>', \$screen, timeout($ENV{PG_TEST_TIMEOUT_DEFAULT}));

$terminal->pump until $screen =~ /postgres=# /;
$typed = "SELECT 'total ' || sum(balance) FROM balances;\n\\q\n";
ok($terminal->finish, 'on a terminal it ends when the user leaves psql');
like($screen, qr/total 112/, 'that psql is connected to the demo database');

for_each_release(
	sub {
		my ($version) = @_;
		my $node = with_release($version, sub { start_node("from_$version" =~ tr/./_/r) });

		create_audit($node, 'earlier');
		$node->safe_psql(
			'postgres', q{
			SELECT projection_daemon.create_store('public', 'partitioned', 'text');
			SELECT projection_daemon.add_tenant('initech'), projection_daemon.create_subscription('Earlier', 'earlier');
			SELECT projection_daemon.append('rent', 'deposited', '{"Amount": 1}', 'initech') FROM generate_series(1, 3)});
		is_exact($node, 'earlier', 'public', 'the release has filled a database');
		is($node->safe_psql('postgres', q{SELECT extversion FROM pg_extension WHERE extname = 'projection_daemon'}),
			$version, 'which has its version');
		$node->stop;
		$node->start;
		$node->safe_psql('postgres', 'SET client_min_messages = error; ALTER EXTENSION projection_daemon UPDATE');

		my $output;
		local @ENV{qw(PGHOST PGPORT PGDATABASE)} = ($node->host, $node->port, 'postgres');
		ok(run([qw(test/demo/run --connected)], '<', \undef, '>&', \$output), 'the tour runs after the update')
		  or diag($output);
		like($output, qr/^ initech *\| rent *\| *\| *3$/m, "its read model has the release's events");
		shows_the_tour($output =~ s/^.*initech.*\n//mgr);
		is_exact($node, 'earlier', 'public', "the release's subscription has the tour's events");
		$node->stop;
	});

done_testing();
