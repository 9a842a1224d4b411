# Five hundred tenants that are caught up cost next to nothing, and hold nothing.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $tenants = 500;
my $node = start_server("autovacuum = off\nprojection_daemon.poll_interval = 1s\nprojection_daemon.heartbeat_interval = 0");
new_store(tenancy => 'partitioned');
subscribe('Audit');
sql(qq{SELECT format('SELECT create_tenant(%L)', 't' || i) FROM generate_series(1, $tenants) i \\gexec});
sql(qq{SELECT format('SELECT append(''s'', ''noted'', ''{}'', %L)', 't' || i) FROM generate_series(1, $tenants) i \\gexec});
becomes(q{SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 'audit'}, $tenants,
	'the statistics hear of every row that the workers wrote');
is_exact($node, 'audit', 'es', 'every tenant is caught up');

my $workers = q{FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND datname = 'postgres'};
becomes("SELECT bool_and(state = 'idle' AND backend_xmin IS NULL AND backend_xid IS NULL AND xact_start IS NULL) $workers",
	't', 'idle workers hold no snapshot and no transaction');
becomes("SELECT count(*) FROM pg_locks WHERE pid IN (SELECT pid $workers)", '0', 'and no lock');

# What the server does while it is left alone for a number of poll intervals.
sub cost_of_idling
{
	my $counters = q{
		SELECT pg_snapshot_xmax(pg_current_snapshot()), sum(seq_scan + idx_scan) FILTER (WHERE relname ~ '^mt_events'),
			sum(n_tup_ins + n_tup_upd + n_tup_del), pg_current_wal_insert_lsn() - '0/0'
		FROM pg_stat_user_tables};
	my @lines = split /\n/, $node->safe_psql('postgres', "$counters; $counters; SELECT pg_sleep(3); $counters");
	my ($before, $after) = map { [ split /\|/ ] } @lines[ 1, -1 ];
	my %cost;

	@cost{qw(xids scans writes wal)} = map { $after->[$_] - $before->[$_] } 0 .. 3;
	note explain \%cost;
	return \%cost;
}

# Restarting flushes all counters; a first pass over the tenants follows it.
$node->restart;
sql(q{SELECT append('s', 'noted', '{}', 't1')});
$node->poll_query_until('postgres', qq{SELECT n_tup_ins > $tenants FROM pg_stat_user_tables WHERE relname = 'audit'});
$node->poll_query_until('postgres', "SELECT bool_and(state = 'idle') $workers");

my $cost = cost_of_idling();
cmp_ok($cost->{scans}, '<', $tenants / 10, 'idling reads next to no events table');
is($cost->{xids}, 0, 'without heartbeats it takes no transaction id');
is($cost->{writes}, 0, 'writes no row');
cmp_ok($cost->{wal}, '<', 1000, 'and no WAL beyond the records of the server itself');

# A sweep that the machine holds up may call in help, but not each one.
configure('projection_daemon.poll_interval', '100ms');
my $alone = grep {
	sql(qq{
		SELECT FROM (SELECT pid $workers ORDER BY backend_start OFFSET 1) AS spare, pg_terminate_backend(pid, 20000);
		SELECT FROM pg_sleep(0.25);
		SELECT count(*) $workers}) == 1
} 1 .. 12;
cmp_ok($alone, '>', 2, 'sweeps start no second worker');
configure('projection_daemon.poll_interval', '1s');

configure('projection_daemon.heartbeat_interval', '1s');
$cost = cost_of_idling();
cmp_ok($cost->{writes}, '>', 0, 'heartbeats are written');
cmp_ok($cost->{xids}, '<', $tenants / 10, 'many to a transaction');
cmp_ok($cost->{writes}, '<', 3000, 'fewer than a thousand rows a second');
cmp_ok($cost->{scans}, '<', $tenants / 10, 'and read no events');

done_testing();
