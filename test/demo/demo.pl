# "make demo" shows what it announces, and hands over to psql on a terminal only.

use strict;
use warnings;

use IPC::Run qw(run start timeout);
use Test::More;

my $shown;
ok(run(['test/demo/run'], '<', \undef, '>&', \$shown), 'without a terminal the demo ends by itself')
  or diag($shown);

(my $rows = $shown) =~ s/ *\| */|/g;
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

my ($typed, $screen) = (q{}, q{});
local $ENV{TERM} = 'dumb';
local $ENV{PSQL_PAGER} = 'cat';
my $terminal =
  start(['test/demo/run'], '<pty<', \$typed, '>pty>', \$screen, timeout($ENV{PG_TEST_TIMEOUT_DEFAULT}));

$terminal->pump until $screen =~ /postgres=# /;
$typed = "SELECT 'total ' || sum(balance) FROM balances;\n\\q\n";
ok($terminal->finish, 'on a terminal it ends when the user leaves psql');
like($screen, qr/total 112/, 'that psql is connected to the demo database');

done_testing();
