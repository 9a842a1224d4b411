# The guide quotes the C# that the other tests compare with, and its SQL runs in page order beside Marten.

use strict;
use warnings;

use MartenTest qw(start_marten guide_blocks repository_file);
use Test::More;

my $source = repository_file('test/marten/Driver/Bank.cs');
my @quoted = grep { /\Apublic/x } guide_blocks('csharp');

cmp_ok(scalar @quoted, '>=', 5, 'the guide shows the events and each kind that the tutorial does not');
ok(index($source, $_) >= 0, 'quoted faithfully: ' . (/\A(.*)/x)[0]) for @quoted;

start_marten();

my $app = MartenTest->empty;
$app->sql($_) for guide_blocks('sql');
$app->deploy(runs => ['Account'], reads => [qw(Branch Ledger LargeDeposits Outbox)]);
$app->write_events(saves => 20, close_percent => 5);
is($app->error_of('wait'), q{}, 'Marten knows each projection by the name that the guide gives it');
$app->equals_live('mt_doc_account', 'live_accounts', 'it runs the one that was moved back');
$app->equals_live('mt_doc_account_2', 'live_accounts', 'the workers run its second version');

done_testing();
