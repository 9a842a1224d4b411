# Renaming or dropping what a projection needs is followed or shown, and loses no event.

use strict;
use warnings;

use DaemonTest qw(start_node eventually is_exact);
use Test::More;

my $node = start_node('main', 'projection_daemon.poll_interval = 20ms');
my $handler = q{
	CREATE FUNCTION audit(e projection_daemon.event) RETURNS void LANGUAGE sql AS
		'INSERT INTO audit VALUES (e.tenant_id, e.seq_id)'};
my $grants = q{
	GRANT USAGE ON SCHEMA store TO author;
	GRANT SELECT ON ALL TABLES IN SCHEMA store TO author;
	GRANT ALL ON audit, counts TO author};
my $target = 'CREATE TABLE counts (id text PRIMARY KEY, n int NOT NULL DEFAULT 0)';

$node->safe_psql(
	'postgres', qq{
	CREATE ROLE author;
	SELECT projection_daemon.create_store('store', stream_identity => 'text');
	CREATE TABLE audit (tenant_id text, seq_id bigint);
	$handler; $target; $grants;
	SET ROLE author;
	SELECT projection_daemon.create_subscription('Audit', 'audit');
	SELECT projection_daemon.create_table_projection('Counts', 'counts', '{"*": "n = n + 1"}')});

my $append = q{SELECT projection_daemon.append('s', 'noted', '{}')};

sub is_whole
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is_exact($node, 'audit', 'store', "$name: the subscription is exact");
	eventually($node, 'SELECT n = (SELECT count(*) FROM store.mt_events) FROM counts', 't', "$name: so is the table");
}

sub is_paused
{
	my ($projection, $culprit, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	eventually(
		$node, qq{
		SELECT agent_status, CASE WHEN pause_reason ~ '$culprit' THEN 'named' ELSE pause_reason END
		FROM projection_daemon.shards WHERE projection = '$projection'}, 'Paused|named', "$name pauses the shard, with the reason");
}

$node->safe_psql('postgres', $append);
is_whole('at first');

for my $case (
	[ 'a renamed handler', 'Audit', 'audit', 'ALTER FUNCTION audit RENAME TO other', 'ALTER FUNCTION other RENAME TO audit' ],
	[ 'a dropped handler', 'Audit', 'audit', 'DROP FUNCTION audit', $handler ],
	[ 'a renamed target', 'Counts', 'counts', 'ALTER TABLE counts RENAME TO other', 'ALTER TABLE other RENAME TO counts' ],
	[ 'a renamed column', 'Counts', '"n"', 'ALTER TABLE counts RENAME n TO m', 'ALTER TABLE counts RENAME m TO n' ],
	[
		'a dropped target', 'Counts', 'counts', 'DROP TABLE counts',
		"BEGIN; $target; $grants; SELECT projection_daemon.rebuild('Counts'); COMMIT"
	])
{
	my ($name, $projection, $culprit, $break, $mend) = @$case;

	$node->safe_psql('postgres', "$break; $append");
	is_paused($projection, $culprit, $name);
	$node->safe_psql('postgres', $mend);
	is_whole("$name, mended");
}

my $broken = q{SELECT store FROM projection_daemon.health() WHERE code = 'store_broken'};
$node->safe_psql('postgres', "BEGIN; $append; ALTER SCHEMA store RENAME TO moved; COMMIT");
eventually($node, $broken, 'store', 'a renamed store shows in health()');
is_paused('Audit', 'store', 'a renamed store');
$node->safe_psql('postgres', 'ALTER SCHEMA moved RENAME TO store');
is_whole('a store renamed back');

$node->safe_psql('postgres', "ALTER ROLE author RENAME TO writer; $append");
is_whole('a renamed owner');
is($node->safe_psql('postgres', 'SELECT DISTINCT owner FROM projection_daemon.projections'), 'writer', 'the view has the new name');

$node->safe_psql('postgres', "DROP OWNED BY writer; DROP ROLE writer; CREATE ROLE writer SUPERUSER; $append");
is_paused('Audit', 'owner|role', 'a dropped owner, whose name another role has taken,');
$node->safe_psql(
	'postgres', q{
	SELECT projection_daemon.create_subscription('Audit', 'audit', replace => true);
	SELECT projection_daemon.create_table_projection('Counts', 'counts', '{"*": "n = n + 1"}', replace => true)});
is_whole('registered again by another role');
is($node->safe_psql('postgres', 'SELECT count(*) FROM projection_daemon.dead_letters'), '0', 'no event was blamed');

$node->safe_psql('postgres', 'SET client_min_messages = error; DROP SCHEMA store CASCADE');
eventually($node, $broken, 'store', 'a dropped store shows in health()');
$node->safe_psql('postgres', q{SELECT projection_daemon.detach_store('store')});
is($node->safe_psql('postgres', 'TABLE projection_daemon.shards; SELECT projection_daemon.health()'), q{}, 'detach_store forgets it');

done_testing();
