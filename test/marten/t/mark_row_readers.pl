# Marten's daemon and its waits believe the HighWaterMark row.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited);
use Test::More;

my $node = start_marten(program => 'OldDriver');
my $row = q{SELECT last_seq_id FROM mt_event_progression WHERE name = 'HighWaterMark'};

my $app = MartenTest->new(append_mode => 'Rich', reads => ['Account']);
$app->sql(q{SELECT projection_daemon.attach_store('public', gap_grace => '0s')});
$app->create_audit('audit');
$app->define('Account');
my $id = $app->start_stream(undef, opened('Ada'));

$app->call('roll_back', stream => $id, events => [ deposited(1) ]);
is($app->error_of('wait'), q{}, q{Marten's wait returns after a rollback, with no daemon of its own});

$app->prepare('Outbox');
my $daemon = $app->instance(runs => ['Outbox']);
$app->append(undef, $id, deposited(2));
$app->eventually('SELECT max(seq_id) FROM outbox', 3, q{Marten's daemon runs a subscription});

# The append draws its number, and then waits for its stream's row.  A daemon that saw the hole
# before that transaction began would skip it by itself.
$daemon->stop;
my $keeper = $node->background_psql($app->{db});
$keeper->query_safe('BEGIN; SELECT FROM mt_streams FOR UPDATE');
$app->start_writers(writers => 1, saves => 1, contested => [$id]);
$app->eventually(q{SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid'}, 1, 'a Rich append waits');
$daemon->deploy;
$app->start_stream(undef, opened('Bo'));
$app->eventually(q{SELECT count(*) FROM pg_stat_activity
	WHERE wait_event = 'transactionid' AND xact_start < now() - interval '4 s'}, 1, q{for longer than Marten's threshold});
is($app->sql($row), 3, 'the row stays before its number');
$keeper->quit;
$app->finish_writers;
is($daemon->error_of('wait'), q{}, 'the wait returns once it has landed');
$app->same_rows('SELECT seq_id FROM outbox', 'SELECT seq_id FROM mt_events', q{Marten's shard has every event});
$app->is_exact('audit', 'and so has ours');
$_->stop for $daemon, $app;

done_testing();
