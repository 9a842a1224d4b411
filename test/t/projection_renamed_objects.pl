# Renaming or dropping what a projection needs is followed or shown, and loses no event.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server('projection_daemon.poll_interval = 20ms');
my $handler = q{
	CREATE FUNCTION audit(e event) RETURNS void LANGUAGE sql AS
		'INSERT INTO audit VALUES (e.tenant_id, e.seq_id)'};
my $grants = q{
	GRANT USAGE ON SCHEMA store TO author;
	GRANT SELECT ON ALL TABLES IN SCHEMA store TO author;
	GRANT ALL ON audit, counts TO author};
my $target = 'CREATE TABLE counts (id text PRIMARY KEY, n int NOT NULL DEFAULT 0)';

sql(qq{
	CREATE ROLE author;
	SELECT create_store('store', stream_identity => 'text');
	CREATE TABLE audit (tenant_id text, seq_id bigint);
	$handler; $target; $grants;
	SET ROLE author;
	SELECT create_subscription('Audit', 'audit');
	SELECT create_table_projection('Counts', 'counts', '{"*": "n = n + 1"}')});

my $append = q{SELECT append('s', 'noted', '{}')};

sub is_whole
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is_exact($node, 'audit', 'store', "$name: the subscription is exact");
	becomes('SELECT n = (SELECT count(*) FROM store.mt_events) FROM counts', 't', "$name: so is the table");
}

sub is_paused
{
	my ($projection, $culprit, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	becomes(qq{
		SELECT agent_status, CASE WHEN pause_reason ~ '$culprit' THEN 'named' ELSE pause_reason END
		FROM shards WHERE projection = '$projection'}, 'Paused|named', "$name pauses the shard, with the reason");
}

sql($append);
is_whole('at first');

for my $case (
	[ 'a renamed handler', 'Audit', 'audit', 'ALTER FUNCTION audit RENAME TO other', 'ALTER FUNCTION other RENAME TO audit' ],
	[ 'a dropped handler', 'Audit', 'audit', 'DROP FUNCTION audit', $handler ],
	[ 'a renamed target', 'Counts', 'counts', 'ALTER TABLE counts RENAME TO other', 'ALTER TABLE other RENAME TO counts' ],
	[ 'a renamed column', 'Counts', '"n"', 'ALTER TABLE counts RENAME n TO m', 'ALTER TABLE counts RENAME m TO n' ],
	[
		'a dropped target', 'Counts', 'counts', 'DROP TABLE counts',
		"BEGIN; $target; $grants; SELECT rebuild('Counts'); COMMIT"
	])
{
	my ($name, $projection, $culprit, $break, $mend) = @$case;

	sql("$break; $append");
	is_paused($projection, $culprit, $name);
	sql($mend);
	is_whole("$name, mended");
}

my $broken = q{SELECT store FROM health() WHERE code = 'store_broken'};
sql("BEGIN; $append; ALTER SCHEMA store RENAME TO moved; COMMIT");
becomes($broken, 'store', 'a renamed store shows in health()');
is_paused('Audit', 'store', 'a renamed store');
sql('ALTER SCHEMA moved RENAME TO store');
is_whole('a store renamed back');

sql("ALTER ROLE author RENAME TO writer; $append");
is_whole('a renamed owner');
is(sql('SELECT DISTINCT owner FROM projections'), 'writer', 'the view has the new name');

sql("DROP OWNED BY writer; DROP ROLE writer; CREATE ROLE writer SUPERUSER; $append");
is_paused('Audit', 'owner|role', 'a dropped owner, whose name another role has taken,');
sql(q{
	SELECT create_subscription('Audit', 'audit', replace => true);
	SELECT create_table_projection('Counts', 'counts', '{"*": "n = n + 1"}', replace => true)});
is_whole('registered again by another role');
is(sql('SELECT count(*) FROM dead_letters'), '0', 'no event was blamed');

sql('SET client_min_messages = error; DROP SCHEMA store CASCADE');
becomes($broken, 'store', 'a dropped store shows in health()');
sql(q{SELECT detach_store('store')});
is(sql('TABLE shards; SELECT health()'), q{}, 'detach_store forgets it');

done_testing();
