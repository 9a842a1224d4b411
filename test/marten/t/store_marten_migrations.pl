# Marten migrates and resets a store while the workers run.

use strict;
use warnings;

use MartenTest qw(start_marten tenants_of opened deposited);
use Test::More;

start_marten();

for my $tenancy (qw(single partitioned))
{
	my ($tenant) = tenants_of($tenancy);
	my $app = MartenTest->new(tenancy => $tenancy);

	$app->create_audit('audit');
	$app->sql(
		q{
		CREATE TABLE correlations (id text);
		CREATE FUNCTION correlate(e projection_daemon.event) RETURNS void LANGUAGE sql AS
			'INSERT INTO correlations SELECT e.correlation_id WHERE e.correlation_id IS NOT NULL';
		SELECT projection_daemon.create_subscription('Correlations', 'correlate')});

	# A migration replaces Marten's append function, so it is a backlog that keeps the workers busy meanwhile.
	$app->create_audit('slow', 'batch_size => 1');
	$app->sql(
		q{
		CREATE TABLE brake AS SELECT 0.1 AS seconds;
		CREATE FUNCTION brake() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(seconds) FROM brake; RETURN NULL; END';
		CREATE TRIGGER brake AFTER INSERT ON slow EXECUTE FUNCTION brake()});
	$app->write_events(saves => 100);
	$app->deploy(features => ['optional_columns']);
	$app->write_events(saves => 10);
	$app->same_rows(
		'TABLE correlations',
		'SELECT correlation_id FROM mt_events WHERE correlation_id IS NOT NULL',
		"$tenancy: columns that a migration adds reach the handler");

	$app->deploy(features => []);
	is($app->sql(q{SELECT count(*) FROM pg_attribute WHERE attrelid = 'mt_events'::regclass AND attname = 'headers'}),
		0, "$tenancy: the next migration drops them");
	is($app->sql('SELECT count(*) < 400 FROM slow'), 't', "$tenancy: both ran in the middle of the backlog");
	$app->sql('DELETE FROM brake');
	$app->write_events(saves => 10);
	$app->is_exact($_, "$tenancy: $_ is exact across both migrations") for qw(audit slow);
	is($app->sql('SELECT count(*) FROM projection_daemon.dead_letters'), 0, "$tenancy: no event was blamed");

	# First fewer events than before the reset, then more.
	for my $events (3, 20)
	{
		$app->wait_for_workers;
		$app->sql('TRUNCATE audit');
		$app->call('delete_all_event_data');
		$app->start_stream($tenant, deposited(1 .. $events));
		$app->is_exact('audit', "$tenancy: $events events after DeleteAllEventData are delivered unaided");
		$app->wait_for_workers;

		my $suffix = defined $tenant ? ":$tenant" : q{};
		is( $app->call('progress')->{"HighWaterMark$suffix"}{sequence},
			$app->sql('SELECT max(seq_id) FROM mt_events'),
			"$tenancy: the mark row follows the new events");
	}
	$app->stop;
}

done_testing();
