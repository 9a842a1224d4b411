# pg_upgrade --link with a backlog, and the library preloaded on both sides.  The
# old server is that of OLD_BINDIR, which needs the extension too, or else this one.

use strict;
use warnings;

use DaemonTest qw(eventually is_exact);
use File::Basename qw(dirname);
use File::Find;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Workload qw(create_audited_store append_events set_setting);

# At debug1 the postmaster logs each background worker that it starts.
my $conf = "shared_preload_libraries = 'projection_daemon'\nlog_min_messages = debug1";
my @initdb = (extra => ['--data-checksums']);
my $old = PostgreSQL::Test::Cluster->new('old', $ENV{OLD_BINDIR} ? (install_path => dirname($ENV{OLD_BINDIR})) : ());
my $new = PostgreSQL::Test::Cluster->new('new');

for my $node ($old, $new)
{
	$node->init(@initdb);
	$node->append_conf('postgresql.conf', $conf);
}
$old->start;
create_audited_store($old, tenancy => 'partitioned');
$old->safe_psql(
	'postgres', q{
	SELECT projection_daemon.create_tenant('a'), projection_daemon.create_tenant('b');
	CREATE TABLE counts (tenant_id text, id text, n int NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
	SELECT projection_daemon.create_table_projection('Counts', 'counts', '{"*": "n = n + 1"}')});
append_events($old, 10, tenant => $_) for qw(a b);
is_exact($old, 'audit', 'public', 'the old server delivers');

set_setting($old, enabled => 'off');
eventually($old, q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker'}, '0', 'its workers stop');
append_events($old, 20, tenant => $_) for qw(a b);
is($old->safe_psql('postgres', 'SELECT count(*) FROM audit'), '20', 'a backlog remains');
$old->stop;
$old->append_conf('postgresql.auto.conf', 'projection_daemon.enabled = on');

my $worker_start = qr/starting background worker process "projection_daemon/;
like(slurp_file($old->logfile), $worker_start, 'the start of a worker shows in a log');

chdir $new->basedir or die "could not enter the directory of the new server: $!";
my $upgraded = run_log(
	[
		'pg_upgrade', '--link', '--no-sync', '--retain',
		'--old-bindir' => $ENV{OLD_BINDIR} || $new->config_data('--bindir'),
		'--new-bindir' => $new->config_data('--bindir'),
		'--old-datadir' => $old->data_dir,
		'--new-datadir' => $new->data_dir,
		'--old-port' => $old->port,
		'--new-port' => $new->port,
		'--socketdir' => $new->host
	]);
chdir $PostgreSQL::Test::Utils::tmp_check or die "could not leave the directory of the new server: $!";
ok($upgraded, 'pg_upgrade succeeds')
  or die 'the restore reports: ', grep { /error/ } map { split /^/, slurp_file($_) }
  glob $new->data_dir . '/pg_upgrade_output.d/*/log/*_dump_*.log';

my $upgrade_log = q{};
find(sub { $upgrade_log .= slurp_file($_) if $_ eq 'pg_upgrade_server.log' }, $new->data_dir);
like($upgrade_log, qr/ready to accept connections/, 'the servers of the upgrade have left a log');
unlike($upgrade_log, $worker_start, 'they started no worker');

$new->start;
is_exact($new, 'audit', 'public', 'the new server works off the backlog unaided');
append_events($new, 1, tenant => 'a');
is_exact($new, 'audit', 'public', 'and delivers new events');
eventually($new, 'SELECT tenant_id, sum(n) FROM counts GROUP BY 1 ORDER BY 1', "a|31\nb|30", 'a fold goes on too');

done_testing();
