# "make demo-replica" shows what it announces.

use strict;
use warnings;

use IPC::Run qw(run);
use Test::More;

my $shown;
ok(run(['test/demo/run-replica'], '<', \undef, '>&', \$shown), 'the demo ends by itself') or diag($shown);
is( join(q{ }, $shown =~ s/ +//gr =~ /^(\d\|.*)$/mg),
	'2|zenith|sales|42 1|acme|payroll|70',
	'each subscriber has its tenant, without the event that was rolled back');

done_testing();
