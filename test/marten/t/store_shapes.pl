# Four Marten writers append to a store of each shape while the workers run.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of opened deposited);
use Test::More;

start_marten(conf => 'projection_daemon.node_number = 7');

my @shapes = (
	[qw(single uuid)],
	[qw(single text optional_columns)],
	[qw(single uuid archived_partitions)],
	[qw(conjoined uuid optional_columns)],
	[qw(conjoined text)],
	[qw(conjoined text archived_partitions optional_columns)],
	[qw(partitioned uuid)],
	[qw(partitioned text optional_columns)]);

sub create_projections
{
	my ($app, $identity) = @_;

	$app->sql(
		qq{
		CREATE TABLE seen OF projection_daemon.event;
		CREATE FUNCTION see(e projection_daemon.event) RETURNS void LANGUAGE sql AS 'INSERT INTO seen SELECT (e).*';
		CREATE TABLE totals (tenant_id text, id $identity, amount bigint DEFAULT 0, events bigint DEFAULT 0,
			PRIMARY KEY (tenant_id, id))});
	$app->sql(
		q{
		SELECT projection_daemon.create_subscription('Seen', 'see');
		SELECT projection_daemon.create_table_projection('Totals', 'totals', $${
			"deposited": "amount = amount + (e.data->'Amount')::bigint, events = events + 1",
			"*": "events = events + 1"
		}$$)});
	return;
}

for my $shape (@shapes)
{
	my ($tenancy, $identity, @features) = @{$shape};
	my $app = MartenTest->new(
		schema => 'events',
		tenancy => $tenancy,
		identity => $identity,
		features => [ 'tracking', @features ]);
	my $metadata =
	  (grep { $_ eq 'optional_columns' } @features)
	  ? 'headers, correlation_id, causation_id, user_name'
	  : 'NULL::jsonb, NULL, NULL, NULL';

	create_projections($app, $identity);
	my $written = $app->write_events(writers => 4, saves => 50);
	$app->wait_for_workers;

	is($app->sql('SELECT count(*) FROM seen'), $written->{events}, "@{$shape}: as many events delivered as saved");
	$app->same_rows(
		'TABLE seen', qq{
		SELECT seq_id, id, stream_id::text, version, type, data, timestamp, tenant_id, $metadata, mt_dotnet_type, bdata
		FROM events.mt_events}, "@{$shape}: the handler saw each event once, with all its fields");
	$app->same_rows(
		'TABLE totals', q{
		SELECT tenant_id, stream_id, coalesce(sum((data->'Amount')::bigint) FILTER (WHERE type = 'deposited'), 0), count(*)
		FROM events.mt_events GROUP BY 1, 2}, "@{$shape}: the table equals the GROUP BY");

	my $progress = $app->call('progress');
	for my $tenant ($tenancy eq 'partitioned' ? tenants_of($tenancy) : undef)
	{
		my $suffix = defined $tenant ? ":$tenant" : q{};
		my $height = $app->sql('SELECT max(seq_id) FROM events.mt_events' . ($suffix && " WHERE tenant_id = '$tenant'"));

		is_deeply(
			$progress->{"Totals:All$suffix"},
			{ sequence => $height, running_on_node => 7, agent_status => 'Running' },
			"@{$shape}: Marten reads position, node and status of Totals:All$suffix");
		is_deeply(
			[ @{ $progress->{"HighWaterMark$suffix"} }{qw(sequence running_on_node)} ],
			[ $height, 7 ],
			"@{$shape}: Marten reads position and node of HighWaterMark$suffix");
	}
	$app->stop;
}

# Archiving moves rows to another partition, where their numbers appear a second time.
my $app = MartenTest->new(features => ['archived_partitions']);
$app->create_audit('live');
my $stream = $app->start_stream(undef, opened('Ada'), deposited(1));
$app->wait_for_workers;
$app->call('archive', stream => $stream);
$app->start_stream(undef, opened('Bo'));
$app->create_audit('unarchived', 'include_archived => false');
$app->create_audit('everything');
$app->wait_for_workers;
$app->is_exact('live', 'archiving delivers nothing again');
$app->is_exact('everything', 'by default archived events are delivered');
is($app->sql('SELECT seq_id FROM unarchived'), '3', 'include_archived => false leaves them out');

done_testing();
