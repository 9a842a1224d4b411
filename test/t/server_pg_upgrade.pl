# pg_upgrade --link with a backlog and a logical replica, and the library preloaded on both sides.  The
# old server is that of OLD_BINDIR, which needs the extension too, or else this one.

use strict;
use warnings;

use DaemonTest;
use File::Basename qw(dirname);
use File::Find;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Replication qw(start_publisher await_copy record is_in_order);
use Test::More;

# At debug1 the postmaster logs each background worker that it starts.
my $conf = server_conf("log_min_messages = debug1\nmax_replication_slots = 4");
my @initdb = (extra => ['--data-checksums']);
my $old = PostgreSQL::Test::Cluster->new('old', $ENV{OLD_BINDIR} ? (install_path => dirname($ENV{OLD_BINDIR})) : ());
my $new = PostgreSQL::Test::Cluster->new('new');

for my $node ($old, $new)
{
	$node->init(@initdb);
	$node->append_conf('postgresql.conf', $conf);
}
$old->start;
use_server($old);
install();
new_store(tenants => [qw(a b)]);
subscribe('Audit');
sql(q{
	CREATE TABLE counts (tenant_id text, id text, n int NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
	SELECT create_table_projection('Counts', 'counts', '{"*": "n = n + 1"}')});
append_events(10, $_) for qw(a b);
exact('audit', 'the old server delivers');

my $publisher = start_publisher();
my $upstream = $publisher->connstr('postgres');
my $append = 'INSERT INTO outbox SELECT FROM generate_series(1, 3);';
my $outbox = 'CREATE TABLE outbox (id bigserial PRIMARY KEY);';
$publisher->safe_psql('postgres', "$outbox CREATE PUBLICATION events FOR TABLE outbox; $append");
sql('CREATE DATABASE replica');
$old->safe_psql('replica', $outbox);
$old->safe_psql('replica', Replication::subscribe($upstream, 'events'));
await_copy($old, 'replica');
$old->safe_psql('replica', q{CREATE EXTENSION projection_daemon; SELECT attach_table('outbox', 'seq_id = id');} . record());
is_in_order($old, 3, 'and so does its replica', 'replica');

stop_workers();
$publisher->safe_psql('postgres', $append);
$old->poll_query_until('replica', 'SELECT count(*) = 6 FROM outbox') or die "the rows do not arrive\n";
my $applied = $old->safe_psql('replica', 'ALTER SUBSCRIPTION events DISABLE; SELECT remote_lsn FROM pg_replication_origin_status');
$publisher->poll_query_until('postgres', 'SELECT NOT active FROM pg_replication_slots') or die "the slot stays in use\n";
$publisher->safe_psql('postgres',
	"SELECT pg_replication_slot_advance(slot_name, greatest('$applied', confirmed_flush_lsn)) FROM pg_replication_slots; $append DELETE FROM outbox");
append_events(20, $_) for qw(a b);
is_sql('SELECT count(*) FROM audit', '20', 'a backlog remains');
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
use_server($new);
is_exact($new, 'audit', 'es', 'the new server works off the backlog unaided');
append_events(1, 'a');
is_exact($new, 'audit', 'es', 'and delivers new events');
becomes('SELECT tenant_id, sum(n) FROM counts GROUP BY 1 ORDER BY 1', "a|31\nb|30", 'a fold goes on too');

# From 17 on, a subscription keeps its tables.
my $remedy = $new->safe_psql('replica', q{SELECT remedy FROM health() WHERE code = 'subscription_empty'});
$new->safe_psql('replica', $remedy =~ s/'\.\.\.'/\$\$$upstream\$\$/r || 'ALTER SUBSCRIPTION events ENABLE');
is_in_order($new, 9, 'the replica delivers its own backlog and that of its slot', 'replica');

done_testing();
