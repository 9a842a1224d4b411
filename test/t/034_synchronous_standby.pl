# With synchronous_commit = remote_apply, what a wait has seen is on the standby too.

use strict;
use warnings;

use DaemonTest qw(start_node eventually);
use PostgreSQL::Test::Cluster;
use Test::More;
use Workload qw(create_audited_store);

my $primary = start_node('primary', 'synchronous_commit = local', allows_streaming => 1);
create_audited_store($primary);
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;
$primary->safe_psql('postgres', q{ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()});
eventually($primary, 'SELECT sync_state FROM pg_stat_replication', 'sync', 'the standby is synchronous');

my $append = q{SELECT FROM projection_daemon.append('s', 'noted', '{}');};
my $wait = q{SELECT projection_daemon.wait_for_non_stale(timeout => '%s', raise => false)};
my $count = 'SELECT count(*) FROM audit';

$standby->safe_psql('postgres', 'SELECT pg_wal_replay_pause()');
is($primary->safe_psql('postgres', $append . sprintf $wait, '60s'), 't', 'by default the workers do not wait for it');

$primary->safe_psql('postgres', 'ALTER SYSTEM SET projection_daemon.synchronous_commit = remote_apply');
$primary->restart;
$primary->safe_psql('postgres', $append);
eventually($primary, q{SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'}, '1', 'with the setting, a batch does');
is($primary->safe_psql('postgres', sprintf $wait, '0'), 'f', 'and is not applied until then');

$standby->safe_psql('postgres', 'SELECT pg_wal_replay_resume()');
is($primary->safe_psql('postgres', sprintf $wait, '60s'), 't', 'the wait returns');
is($standby->safe_psql('postgres', $count), '2', 'once the standby has the row');

done_testing();
