# The shipped exporter configuration reports what the server does.  On what it
# reports, the shipped alert rules fire and the dashboard shows the right numbers.

use strict;
use warnings;

use Cwd qw(abs_path);
use DaemonTest qw(start_node create_audit eventually);
use HTTP::Tiny;
use IPC::Cmd qw(can_run);
use IPC::Run qw(start);
use JSON::PP qw(decode_json encode_json);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(time usleep);

plan skip_all => 'promtool or prometheus-sql-exporter is missing'
  unless can_run('promtool') && can_run('prometheus-sql-exporter');

my $rules = abs_path('docs/metrics/alerts.yml');
my $scratch = PostgreSQL::Test::Utils::tempdir();
my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
my $dashboard = decode_json(slurp_file('docs/metrics/dashboard.json'));
my %unchecked = map { ($_->{title} => $_) } @{ $dashboard->{panels} };
my ($exporter, %series);

END
{
	local $? = $?;
	$exporter->kill_kill if $exporter;
}

# Fills %series from a collection that began after this call.
sub scrape
{
	my $http = HTTP::Tiny->new(proxy => undef, http_proxy => undef);
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my $after = time;

	# The queries run in turn, so one collection is complete when the next begins.
	for (1 .. 2)
	{
		until ((value('collected', 'timestamp_seconds') // 0) > $after)
		{
			die 'the exporter collects nothing' if time > $deadline;
			usleep(50_000);
			%series = $http->get("http://$address/metrics")->{content} =~
			  /^(sql_projection_daemon_\S+\{.*\}) (\S+)$/mg;
		}
		$after = value('collected', 'timestamp_seconds');
	}
}

sub value
{
	my ($metric, $column, %labels) = @_;
	my @wanted = ("_$metric\{", qq{col="$column"}, map { qq{$_="$labels{$_}"} } keys %labels);

	for my $name (keys %series)
	{
		return $series{$name} + 0 if !grep { index($name, $_) < 0 } @wanted;
	}
	return;
}

# Passes if each query gives its samples, where the series have these values a minute apart.
sub promtool_agrees
{
	my ($values, $checks, $name) = @_;
	my @input = map { { series => $_, values => $values->{$_} } } keys %{$values};
	my $test = { interval => '1m', input_series => \@input, promql_expr_test => $checks };

	unlink "$scratch/test.json";
	append_to_file("$scratch/test.json", encode_json({ rule_files => [$rules], tests => [$test] }));
	command_ok([ qw(promtool test rules), "$scratch/test.json" ], $name);
}

# Passes if exactly these alerts fire once the last scrape has stood for ten minutes.
sub alerts_are
{
	my ($expected, $name) = @_;
	my $check = {
		expr => 'count by (alertname, tenant, code) (ALERTS{alertstate="firing"})',
		eval_time => '10m',
		exp_samples => [ map { { labels => "{$_}", value => 1 } } @{$expected} ],
	};

	promtool_agrees({ map { ($_ => sprintf '%f+0x10', $series{$_}) } keys %series }, [$check], $name);
}

# A check of one of the dashboard's queries, with each variable at "All".  The samples are keyed by their labels.
sub dashboard_check
{
	my ($query, %samples) = @_;
	my %variable = map { ($_->{name} => $_->{allValue}) } @{ $dashboard->{templating}{list} };

	$variable{__rate_interval} = '5m';
	return {
		expr => $query =~ s{\$(\w+)}{$variable{$1} // die "the dashboard has no variable $1"}ger,
		eval_time => '1m',
		exp_samples => [ map { { labels => "{$_}", value => $samples{$_} } } keys %samples ],
	};
}

# Passes if the panels show these samples under their legends' labels, a minute after the scrape $earlier.
# Of a rate or a time, only the sign is compared.
sub panels_show
{
	my ($earlier, $expected, $name) = @_;
	my %values = map { ($_ => ($earlier->{$_} // '_') . " $series{$_}") } keys %series;
	my @checks;

	# promtool's clock starts at 0.
	$values{$_} = '0 45' for grep { /_collected\{/ } keys %values;
	for my $title (keys %{$expected})
	{
		my $panel = delete $unchecked{$title} // die "the dashboard has no further panel $title";
		my ($target) = @{ $panel->{targets} };
		my $labels = join ', ', ($target->{legendFormat} // q{}) =~ /\{\{(\w+)\}\}/g;
		my $function = $panel->{fieldConfig}{defaults}{unit} eq 'short' ? q{} : 'sgn';

		push @checks, dashboard_check("$function(sum by ($labels) ($target->{expr}))", %{ $expected->{$title} });
	}
	promtool_agrees(\%values, \@checks, $name);
}

command_ok([ qw(promtool check rules --lint-fatal), $rules ], 'promtool accepts the rules');
command_ok([qw(promtool test rules test/metrics/thresholds.yml)], 'alerts keep to their thresholds');

my $node = start_node('main', "projection_daemon.node_number = 7\n");
my $config = slurp_file('docs/metrics/sql-exporter.yml');

$config =~ s/interval: 15s/interval: 200ms/ or die 'the configuration has no interval';
append_to_file("$scratch/exporter.yml", $config);
{
	local @ENV{qw(PGHOST PGPORT PGUSER)} = ($node->host, $node->port, scalar getpwuid $>);
	local $ENV{LOGLEVEL} = 'WARN';
	$exporter = start(
		[ 'prometheus-sql-exporter', "-config.file=$scratch/exporter.yml", "-web.listen-address=$address" ]);
}

scrape();
is(value('health', 'problems'), 0, 'a database without stores reports no problems');

create_audit($node, 'audit');
$node->safe_psql(
	'postgres', q{
	SET search_path = public, projection_daemon;
	SELECT create_store('public', 'partitioned', 'text'), create_tenant('a'), create_tenant('b');
	SELECT create_subscription('Strict', 'audit', on_error => 'pause');
	SELECT create_subscription('Lenient', 'audit', on_error => 'park');
	SELECT append('s', 'noted', '{}', tenant) FROM unnest('{a,a,a,b}'::text[]) tenant;
	SELECT wait_for_non_stale(timeout => '60s')});

my @strict_a = (store => 'public', projection => 'Strict', version => 1, tenant => 'a');
my @strict_b = (projection => 'Strict', tenant => 'b');

scrape();
is(value('shard', 'position', @strict_a), 3, 'a shard reports its position');
is(value('shard', 'position', @strict_b), 1, 'each tenant has its own');
is(value('shard', 'events_total', @strict_a), 3, 'it counts its events');
is(value('shard', 'node', @strict_a), 7, 'it reports the node number');
is(value('high_water', 'mark', tenant => 'a'), 3, 'the mark is reported');
alerts_are([], 'nothing alerts on a healthy system');

my %healthy = %series;
my %choices = (database => ['postgres'], store => ['public'], projection => [qw(Lenient Strict)]);
my @menus;
for my $variable (grep { $_->{type} eq 'query' } @{ $dashboard->{templating}{list} })
{
	my ($selector, $label) = $variable->{query} =~ /^label_values\((.*), (\w+)\)$/;

	push @menus, dashboard_check("group by ($label) ($selector)", map { (qq{$label="$_"} => 1) } @{ $choices{$label} });
}
promtool_agrees(\%healthy, \@menus, "the dashboard's menus offer what there is");

$node->safe_psql(
	'postgres', q{
	ALTER TABLE audit ADD CONSTRAINT refuse CHECK (seq_id <> 4);
	SELECT projection_daemon.append('s', 'noted', '{}', 'a')});
eventually(
	$node, q{SELECT agent_status, dead_letters FROM projection_daemon.shards
	WHERE tenant = 'a' ORDER BY projection}, "Running|1\nPaused|0", 'an event fails in both subscriptions');
scrape();
is(value('shard', 'lag', @strict_a), 1, 'the paused shard lags');
cmp_ok(value('shard', 'lag_seconds', @strict_a), '>', 0, 'in seconds too');
cmp_ok(value('shard', 'errors_total', @strict_a), '>', 0, 'it counts its errors');
is(value('health', 'problems', code => 'shard_paused'), 1, 'health is reported by code');
alerts_are(
	[ 'alertname="ProjectionShardPaused", tenant="a"', 'alertname="ProjectionDeadLetters", tenant="a"' ],
	'the paused shard and the dead letter alert, for their tenant only');

$node->safe_psql(
	'postgres', q{
	SELECT projection_daemon.append('s', 'noted', '{}', 'a') FROM generate_series(1, 2);
	SELECT projection_daemon.wait_for_non_stale('Lenient', timeout => '60s')});
scrape();
is(value('shard', 'parked', projection => 'Lenient', tenant => 'a'), 1, 'a parked key is reported');
is(value('parking', 'waiting', projection => 'Lenient'), 2, 'so are the events that wait');
alerts_are(
	[
		'alertname="ProjectionShardPaused", tenant="a"', 'alertname="ProjectionDeadLetters", tenant="a"',
		'alertname="ProjectionEventsParked"'
	],
	'and they alert');

my $in_store = 'database="postgres", store="public"';
my ($strict, $lenient) = map { qq{$in_store, projection="$_", version="1"} } qw(Strict Lenient);
panels_show(
	\%healthy,
	{
		'Problems' => { q{} => 3 },
		'Failing shards' => { q{} => 1 },
		'Dead letters' => { q{} => 1 },
		'Parked events' => { q{} => 2 },
		'Age of these numbers' => { q{} => 1 },
		'Lag in seconds' => { $strict => 1, $lenient => 0 },
		'Shards furthest behind' => { qq{$strict, tenant="a"} => 3 },
		'Failures' => { $strict => 1, $lenient => 1 },
		'Health' => {
			'database="postgres", severity="error", code="shard_paused"' => 1,
			'database="postgres", severity="warning", code="dead_letters"' => 1,
			'database="postgres", severity="warning", code="keys_parked"' => 1
		},
	},
	'the dashboard shows the faults');

$node->safe_psql(
	'postgres', q{
	ALTER TABLE audit DROP CONSTRAINT refuse;
	SELECT projection_daemon.retry_dead_letters('Lenient'), projection_daemon.resume('Strict');
	SELECT projection_daemon.wait_for_non_stale(timeout => '60s');
	SELECT projection_daemon.pause('Strict', 'b')});
scrape();
is(value('shard', 'stopped', @strict_b), 1, 'a deliberate pause is reported');
alerts_are([], 'it does not alert, and the mended faults no longer do');

my $append = q{SELECT projection_daemon.append('%s', 'noted', '{}', 'a');};
my $commands = 'BEGIN;' . sprintf($append, 'slow') . "SELECT 'appended';\n";
my $printed = q{};
my $holder = start([ qw(psql -XAt), $node->connstr('postgres') ], \$commands, \$printed);

$holder->pump until $printed =~ /appended/;
$node->safe_psql('postgres', sprintf $append, 's');
eventually($node, 'SELECT tenant FROM projection_daemon.high_water WHERE blocked_since IS NOT NULL',
	'a', 'an open append holds the mark');
scrape();
cmp_ok(value('high_water', 'blocked_seconds', tenant => 'a'), '>', 0, 'the wait is reported');
is(value('high_water', 'highest_committed', tenant => 'a'), 8, 'so is the event behind it');
panels_show(
	\%healthy,
	{
		'Stopped shards' => { q{} => 1 },
		'Events applied' => { $strict => 1, $lenient => 1 },
		'Mark held' => { $in_store => 1 },
	},
	'the dashboard shows the pause, the work and the wait');
is(join(', ', keys %unchecked), q{}, 'each panel has been checked');
$holder->finish;

$node->adjust_conf('postgresql.conf', 'shared_preload_libraries', q{''});
$node->restart;
scrape();
alerts_are(['alertname="ProjectionDaemonUnhealthy", code="not_preloaded"'],
	'a server that has lost the preload alerts');

done_testing();
