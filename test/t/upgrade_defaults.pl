# The update moves the projections of an earlier release to the current defaults, names each, and stops
# those that would now be refused.  So does resume_after_restore(), for a dump of that release.

use strict;
use warnings;

use DaemonTest qw(start_node server_conf use_server in_database sql error_of is_sql becomes await log_faults);
use Manual qw(examples);
use Releases qw(for_each_release with_release);
use Test::More;

my $SETTLE = "SELECT wait_for_non_stale(name, store => store, timeout => '$ENV{PG_TEST_TIMEOUT_DEFAULT}s') FROM projections";
my ($FINDER) = map { $_->{sql} } examples('CHANGELOG.md');

my $OF_EVERY_RELEASE = q{
	SELECT create_store('es', 'conjoined', 'text');
	CREATE TABLE sums (tenant_id text, id text, n integer NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
	CREATE TABLE chosen (LIKE sums INCLUDING ALL);
	CREATE TABLE bare (tenant_id text, id text, n integer, PRIMARY KEY (tenant_id, id));
	CREATE TABLE shared (id text PRIMARY KEY, n integer DEFAULT 0);
	CREATE FUNCTION adds(type text) RETURNS text RETURN jsonb_build_object(type, $$n = n + (e.data->>'N')::int$$)::text;
	CREATE FUNCTION evolve(state jsonb, e event) RETURNS jsonb IMMUTABLE RETURN CASE WHEN e.type = 'opened' THEN e.data END;

	SELECT create_table_projection('Sums', 'sums', adds('paid'));
	SELECT create_table_projection('Chosen', 'chosen', adds('chose'), on_error => 'pause', include_archived => true);
	SELECT create_table_projection('Bare', 'bare', adds('seen'));
	SELECT create_table_projection('Shared', 'shared', adds('seen'));
	SELECT create_document_projection(name, 'evolve', event_types => '{opened,closed}') FROM unnest('{Kept,Deleted}'::text[]) name;

	SELECT append('old', 'paid', data, 'a') FROM unnest(ARRAY['{"N": 1}', '{"N": "?"}', '{"N": 2}']::jsonb[]) data;
	SELECT append('doc', 'opened', '{}', 'a'), append('page', 'seen', '{"N": 1}', 'a')};

my $SINCE_0_2 = q{
	CREATE TABLE parked (LIKE sums INCLUDING ALL);
	CREATE TABLE first (LIKE sums INCLUDING ALL);
	CREATE TABLE second (LIKE sums INCLUDING ALL);
	CREATE TABLE online (LIKE sums INCLUDING ALL);
	SELECT create_table_projection('Parked', 'parked', adds('paid'), on_error => 'park', include_archived => true);
	SELECT create_table_projection('Online', 'online', adds('stocked'));
	SELECT create_document_projection('Never', 'evolve', event_types => '{opened}', delete_on => '{}', on_error => 'park', include_archived => true);
	BEGIN;
	SELECT create_table_projection('First', 'first', adds('moved')), create_table_projection('Second', 'second', adds('moved'));
	SELECT create_composite('Both', '{First,Second}');
	COMMIT;
	SELECT append(stream, 'stocked', '{"N": 4}', 'a') FROM unnest('{current,archived}'::text[]) stream;
	SELECT append('box', 'moved', '{"N": 1}', 'a');

	CREATE TABLE log (id bigserial PRIMARY KEY, door text, at timestamp DEFAULT now());
	CREATE TABLE doors (id text PRIMARY KEY, n integer DEFAULT 0, last_id uuid, at timestamptz);
	CREATE TABLE unmapped (id text PRIMARY KEY, who text);
	CREATE SCHEMA message_store;
	CREATE TABLE message_store.messages (global_position bigserial PRIMARY KEY, position bigint, id uuid, stream_name text,
		type text, data jsonb, metadata jsonb, time timestamp DEFAULT (now() AT TIME ZONE 'UTC'));
	CREATE TABLE times (LIKE doors INCLUDING ALL);
	SELECT attach_table('log', 'seq_id = id, stream_id = door, timestamp = at'), attach_store('message_store');
	SELECT create_table_projection('Doors', 'doors', '{"*": "n = n + 1, last_id = e.id, at = e.timestamp"}', store => 'log');
	SELECT create_table_projection('Unmapped', 'unmapped', '{"*": "who = e.user_name"}', store => 'log');
	SELECT create_table_projection('Times', 'times', '{"*": "n = n + 1, at = e.timestamp"}', store => 'message_store');
	INSERT INTO log (door) VALUES ('front')};

my $BOTH = q{on_error => 'park', include_archived => true};
my %CHANGES = (
	(map { ($_ => $BOTH) } qw(Sums Bare Shared)),
	(map { ($_ => "$BOTH, delete_on => '{}'") } qw(Kept Deleted)));
my %FINDINGS = (
	Sums => 'include_archived, on_error',
	Bare => 'counter n, include_archived, on_error',
	Shared => 'include_archived, on_error, shared rows',
	(map { ($_ => 'delete_on, include_archived, on_error') } qw(Kept Deleted)));

# Leaves an online rebuild that has computed its rows without an archived stream's, and waits to merge them.
sub hold_online_rebuild
{
	my ($node) = @_;
	my $holder = $node->background_psql('postgres');

	sql(q{UPDATE online SET n = -1; UPDATE es.mt_streams SET is_archived = true WHERE id = 'archived';
		UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'archived'});
	$holder->query_safe('BEGIN; SELECT FROM online FOR UPDATE');
	sql(q{SET client_min_messages = error; SELECT rebuild('Online', online => true); RESET client_min_messages});
	await('bool_and(done = 1) FROM rebuild_slice');
	sql('ALTER SYSTEM SET projection_daemon.enabled = off; SELECT pg_reload_conf()');
	await(q{count(*) = 0 FROM pg_stat_activity WHERE backend_type ~ 'projection_daemon' AND datname IS NOT NULL});
	$holder->quit;
	return sql('ALTER SYSTEM RESET projection_daemon.enabled');
}

# Runs the statement that brings the defaults, and in its transaction lets one projection go on deleting.
sub adopts_defaults
{
	my ($statement, $has_maps) = @_;
	my $warnings = error_of(qq{BEGIN; $statement;
		SELECT create_document_projection('Deleted', 'evolve', event_types => '{opened,closed}', delete_on => '{closed}', store => 'es');
		COMMIT});

	unlike($warnings, qr/ERROR/, 'a repeated create call sets delete_on');
	is_deeply(
		{ $warnings =~ /WARNING: +projection "(\w+)" .* now has (.*)/g },
		{ %CHANGES, $has_maps ? map { ($_ => $BOTH) } qw(Online First Second Doors Unmapped Times) : () },
		'each projection that changes is named, with its changes');
	is(error_of('SELECT resume_after_restore()'), q{}, 'that happens once');
	return is_sql(q{SELECT name, on_error, delete_on FROM projections WHERE on_error <> 'park' OR NOT include_archived OR delete_on <> '{}' ORDER BY 1},
		"Chosen|pause|\nDeleted|park|{closed}", 'only what was chosen differs from the defaults');
}

sub runs_on_defaults
{
	sql(q{BEGIN;
		SELECT append('new', 'paid', data, 'a', store => 'es') FROM unnest(ARRAY['{"N": 1}', '{"N": "?"}', '{"N": 2}']::jsonb[]) data;
		SELECT append('gone', 'paid', '{"N": 7}', 'a', store => 'es'), append('doc', 'closed', '{}', 'a', store => 'es');
		SELECT append('page', 'seen', '{"N": 1}', 'b', store => 'es');
		UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'gone';
		COMMIT});
	becomes('SELECT id, n FROM sums ORDER BY 1', "gone|7\nnew|1\nold|3", 'later events wait behind a failed one, and archived ones count');
	is_sql(q{SELECT stream_id, waiting FROM dead_letters WHERE projection = 'Sums' ORDER BY 1}, "new|1\nold|0", 'the old letter stays');
	becomes(q{SELECT (SELECT count(*) FROM es.mt_doc_kept), (SELECT count(*) FROM es.mt_doc_deleted), count(*)
		FROM dead_letters WHERE projection = 'Kept'}, '1|0|1', 'a NULL deletes only where delete_on says so');

	becomes(q{SELECT projection, sqlstate FROM shards WHERE store = 'es' AND agent_status = 'Paused' ORDER BY 1},
		"Bare|42P16\nShared|42P16", 'those that would be refused stop');
	is_sql('TABLE shared', 'page|1', 'before they write a wrong row');
	my %remedy = split /[|\n]/, sql(q{SELECT projection, remedy FROM health() WHERE code = 'definition_refused'});
	like($remedy{Shared}, qr/key => 'e[.]stream_id'/, 'health() has their remedies');
	sql(qq{$remedy{Bare} SELECT rebuild('Bare'); SET client_min_messages = error;
		SELECT create_table_projection('Shared', 'shared', adds('seen'), key => 'e.stream_id', replace => true, store => 'es')});
	return becomes('SELECT n FROM shared UNION ALL SELECT n FROM bare', "2\n1\n1", 'which let them go on');
}

sub carries_over_the_features_of_0_2
{
	becomes('SELECT id, n FROM online ORDER BY 1', "archived|4\ncurrent|4", 'the online rebuild starts again, and keeps the archived stream');

	sql(q{SELECT append('old', 'paid', '{"N": 8}', 'a', store => 'es')});
	becomes(q{SELECT waiting FROM dead_letters WHERE projection = 'Parked' AND stream_id = 'old'}, '2', 'a parked row stays parked');
	sql(q{UPDATE es.mt_events SET data = '{"N": 4}' WHERE data = '{"N": "?"}'; SELECT retry_dead_letters('Parked')});
	is_sql(q{SELECT n FROM parked WHERE id = 'old'}, '15', 'and a retry applies each of its events once');

	sql(q{SELECT append('box', 'moved', data, 'a', store => 'es') FROM unnest(ARRAY['{"N": 2}', '{}', '{"N": 4}']::jsonb[]) data});
	becomes(q{SELECT first.n, second.n, waiting FROM first, second, dead_letters WHERE stream_id = 'box'}, '3|3|1', 'a composite parks');

	sql(q{INSERT INTO message_store.messages (position, stream_name, type) VALUES (0, 'a-1', 'x'); INSERT INTO log (door) VALUES ('front')});
	becomes(q{SELECT at BETWEEN now() - interval '1 hour' AND now() FROM times}, 't', 'Message DB goes on, in UTC');
	my $remedy = sql(q{SELECT remedy FROM health() WHERE code = 'store_broken' AND store = 'log'});
	like($remedy, qr/attach_table.*AT TIME ZONE 'Asia\/Tokyo'/, 'a map whose times may be local stops, with its remedy');
	is_sql('SELECT n FROM doors', '1', 'and delivers nothing');
	sql($remedy =~ s/timestamp = at/timestamp = at AT TIME ZONE ''Asia\/Tokyo''/r);
	becomes(q{SELECT n, last_id IS NOT NULL, at BETWEEN now() - interval '1 hour' AND now() FROM doors}, '2|t|t',
		'it then goes on from its position, with ids and true times');
	return is_sql(q{SELECT projection, detail FROM health() WHERE code = 'definition_refused'},
		'Unmapped|the events of store "log" have no user_name', 'a rule that reads an unmapped field stops');
}

for_each_release(
	sub {
		my ($version) = @_;
		my $has_maps = $version ne '0.1.0';
		my $node;

		plan skip_all => "$version has the current defaults" if $version !~ /^0[.][12][.]/;
		with_release($version, sub { $node = start_node("from_$version" =~ tr/./_/r, server_conf(q{timezone = 'Asia/Tokyo'})) });
		use_server($node);
		sql($OF_EVERY_RELEASE);
		sql($SINCE_0_2) if $has_maps;
		sql($SETTLE);
		hold_online_rebuild($node) if $has_maps;

		my %more = (
			(map { ($_ => 'include_archived, on_error') } qw(Online First Second Times)),
			Doors => 'include_archived, on_error, time zone',
			Unmapped => 'include_archived, on_error, time zone, unmapped user_name');
		is_deeply({ sql($FINDER) =~ /^\w+[|](\w+)[|]1[|](.*)$/mg }, { %FINDINGS, $has_maps ? %more : () },
			"the changelog's query finds the affected projections");

		my $dump = $node->backup_dir . '/dump';
		$node->command_ok([ qw(pg_dump --format=custom), "--file=$dump", 'postgres' ], 'the database is dumped');
		$node->stop;
		$node->start;
		use_server($node);
		sql('CREATE DATABASE restored');
		$node->command_ok([ qw(pg_restore --dbname=restored), $dump ], 'and restored under the current version');
		is( $node->safe_psql('restored', q{SELECT projection FROM health() WHERE code = 'definition_refused' ORDER BY 1}),
			join("\n", qw(Bare Shared), $has_maps ? 'Unmapped' : ()), 'where health() lists the refusals before anything runs');

		for my $way ([ postgres => 'ALTER EXTENSION projection_daemon UPDATE' ], [ restored => 'SELECT resume_after_restore()' ])
		{
			my ($db, $statement) = @{$way};

			subtest $statement => sub {
				in_database(
					$db,
					sub {
						adopts_defaults($statement, $has_maps);
						runs_on_defaults();
						carries_over_the_features_of_0_2() if $has_maps;
					});
			};
		}
		$node->stop;
		is_deeply([ log_faults($node, 0) ], [], 'the log has no crash, leak or internal error');
	});

done_testing();
