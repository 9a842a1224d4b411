# With synchronous_commit = remote_apply, what a wait has seen is on the standby too.

use strict;
use warnings;

use DaemonTest;
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_server('synchronous_commit = local', name => 'primary', allows_streaming => 1);
new_store();
subscribe('Audit');
$primary->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;
configure('synchronous_standby_names', q{*});
await(q{sync_state = 'sync' FROM pg_stat_replication});

$standby->safe_psql('postgres', 'SELECT pg_wal_replay_pause()');
append_events(1);
is(settle(), 't', 'by default the workers do not wait for it');

sql('ALTER SYSTEM SET projection_daemon.synchronous_commit = remote_apply');
$primary->restart;
append_events(1);
becomes(q{SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'}, '1', 'with the setting, a batch does');
is_sql(q{SELECT wait_for_non_stale(timeout => '0', raise => false)}, 'f', 'and is not applied until then');
$standby->safe_psql('postgres', 'SELECT pg_wal_replay_resume()');
is(settle(), 't', 'the wait returns');
is($standby->safe_psql('postgres', 'SELECT count(*) FROM audit'), '2', 'once the standby has the row');

done_testing();
