# A consumer takes over a Marten subscription and hands it back.  Meanwhile C#
# readers, which are killed, write through Marten sessions in their transactions.

use strict;
use warnings;

use MartenTest qw(start_marten deposited);
use Readers qw(start_reader kill_reader manual_shows);
use Test::More;

my $node = start_marten();
my $app = MartenTest->new;
my $connection = sprintf 'Host=%s;Port=%d;Database=%s;Username=%s', $node->host, $node->port, $app->{db}, scalar getpwuid $>;

sub reader
{
	return start_reader('dotnet', "$ENV{MARTEN_BIN}/Reader/Reader.dll", $connection, 'Outbox');
}

sub deposit
{
	$app->start_stream(undef, deposited(1 .. 5)) for 1 .. 12;
	return;
}

manual_shows('csharp', 'test/marten/Reader/Program.cs');

$app->prepare('Outbox');
$app->deploy(runs => ['Outbox']);
deposit();
$app->is_exact('outbox', 'Marten runs the subscription');
$app->deploy(runs => []);

# The readers stand still with their events handled and not committed.
$app->sql(q{SELECT projection_daemon.create_consumer('Outbox', partitions => 4, start_from => 'existing')});
my $gate = $node->background_psql($app->{db});
$gate->query_safe('BEGIN; LOCK outbox IN SHARE MODE');
deposit();
my @readers = (reader(), reader());
$app->eventually(q{SELECT count(*) FROM pg_locks WHERE relation = 'outbox'::regclass AND NOT granted}, 2, 'two readers work at once');
kill_reader($readers[0]);
$gate->quit;

$app->eventually(q{SELECT count(*), count(DISTINCT data) FROM mt_events WHERE type = 'receipted'},
	'60|60', 'what the sessions append is there once');
$app->is_exact('outbox', 'the readers go on where Marten stopped');
$app->sql(q{SELECT projection_daemon.drop_projection('Outbox')});
kill_reader($readers[1]);

deposit();
$app->deploy(runs => ['Outbox']);
$app->is_exact('outbox', 'Marten goes on where the readers stopped');

done_testing();
