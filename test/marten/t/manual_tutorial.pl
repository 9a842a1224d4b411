# The tutorial from start to end, with its C# deployed where the page says so, on a database that was updated from 0.2.0.

use strict;
use warnings;

use MartenTest qw(start_marten deposited repository_file quotes_its_regions);
use Test::More;

my $PAGE = 'tutorial';
my $PAYROLL = '00000000-0000-0000-0000-000000000001';

quotes_its_regions($PAGE);
my $source = join q{}, map { repository_file("test/marten/Driver/$_.cs") } qw(Bank Application);
ok(index($source, $_) >= 0, 'quoted faithfully: ' . (/\A(.*)/x)[0])
  for repository_file("docs/$PAGE.md") =~ /^```csharp\n(public.*?)^```$/msgx;

start_marten();

my $app = MartenTest->empty('0.2.0');
$app->deploy(tutorial => 'one store');
$app->call('open_accounts');
$app->call('wait');
$app->follows($PAGE, $_) for 'Translate', 'Verify';

$app->deploy(tutorial => 'two stores');
$app->follows($PAGE, 'Take over');
is($app->error_of('wait'), q{}, q{Marten's wait covers both daemons});
is($app->call('load_branch', name => 'south')->{cash}, 55, 'the second store runs the projection that stays');
is($app->sql(q{SELECT code FROM projection_daemon.health() WHERE severity <> 'info'}), q{}, 'and not the one that has moved');

$app->follows($PAGE, $_) for 'Change a rule online', 'Repair a bad event';
my $balance = $app->sql("SELECT data->'Balance' FROM mt_doc_account WHERE id = '$PAYROLL'");
is($app->call('load', stream => $PAYROLL)->{balance}, $balance, 'the application reads the repaired document');

$app->follows($PAGE, 'Hand back');
$app->append(undef, $PAYROLL, deposited(1));
$app->deploy(tutorial => 'one store');
$app->call('wait');
is($app->call('load', stream => $PAYROLL)->{balance}, $balance + 1, q{Marten's daemon goes on from the position});
is($app->sql(q{SELECT count(*) FROM mt_doc_account WHERE data->>'Owner' = 'Rent'}), 1, 'without a rebuild');

done_testing();
