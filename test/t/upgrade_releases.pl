# A database that a release has filled survives the current library, ALTER
# EXTENSION UPDATE, and a dump and restore; and the release's interface is kept.

use strict;
use warnings;

use DaemonTest qw(start_node eventually log_faults log_lines);
use ExtensionCatalog qw(catalog_facts differences interface_of broken_promises call_forms resolve_calls);
use File::Basename qw(basename);
use File::Compare qw(compare);
use IPC::Run;
use JSON::PP qw(decode_json encode_json);
use PostgreSQL::Test::Utils qw(slurp_file);
use Releases qw(for_each_release release_tree with_release);
use Test::More;

my ($current) = slurp_file('projection_daemon.control') =~ /^default_version = '(.*)'/m;
my $patience = $ENV{PG_TEST_TIMEOUT_DEFAULT};
my $remedy = qr/ALTER EXTENSION projection_daemon UPDATE/;
my $node;

my $CONF = qq{
	search_path = 'public, projection_daemon'
	log_line_prefix = '%m [%p] %e %q%a '
	lock_timeout = ${patience}s
	projection_daemon.poll_interval = 50ms
	};

my $PRIVILEGES = q{
	REVOKE EXECUTE ON FUNCTION drop_projection, create_subscription FROM PUBLIC;
	GRANT EXECUTE ON FUNCTION drop_projection, create_subscription TO app;
	SELECT format('REVOKE EXECUTE ON FUNCTION %1$s FROM PUBLIC; GRANT EXECUTE ON FUNCTION %1$s TO app', oid::regprocedure)
	FROM pg_proc WHERE proname = 'rebuild' \gexec
	REVOKE SELECT ON dead_letters FROM PUBLIC;
	GRANT SELECT ON shards, dead_letters TO app, watcher};

# Each has a table and a handler of its name.  The table has no key, so that an event delivered twice shows.
my @RECORDERS = qw(audit halted half picky strict rebuilt relayed);

sub recorder
{
	my ($name) = @_;

	return qq{
	CREATE TABLE $name (tenant_id text, seq_id bigint, replay boolean);
	CREATE FUNCTION $name(e event) RETURNS void LANGUAGE plpgsql AS \$\$
	BEGIN
		INSERT INTO $name VALUES (e.tenant_id, e.seq_id, is_replay());
		IF ('$name', e.tenant_id, e.seq_id) IN (TABLE poison) THEN
			RAISE 'poisoned';
		END IF;
		WHILE ('$name', e.tenant_id, e.seq_id) IN (TABLE hold) LOOP
			PERFORM pg_sleep(0.02);
		END LOOP;
	END \$\$;};
}

my $APPLICATION = q{
	SELECT create_store('es', 'partitioned', 'text'), create_store('outbox');
	SELECT add_tenant('acme', 'es'), add_tenant('globex', 'es');
	CREATE TABLE poison (handler text, tenant_id text, seq_id bigint);
	CREATE TABLE hold (LIKE poison);
	INSERT INTO poison VALUES ('picky', 'acme', 2), ('picky', 'globex', 4), ('strict', 'acme', 3);
	} . join(q{}, map { recorder($_) } @RECORDERS) . q{

	SELECT create_subscription('Audit', 'audit', store => 'es');
	SELECT create_subscription('Halted', 'halted', store => 'es');
	SELECT create_subscription('Half', 'half', store => 'es', after => '{Audit}');
	SELECT create_subscription('Picky', 'picky', store => 'es', event_types => '{noted}', version => 2);
	SELECT create_projection('Strict', 'strict', '{strict}', store => 'es', on_error => 'pause');
	SELECT create_projection('Rebuilt', 'rebuilt', '{rebuilt}', store => 'es', batch_size => 2, timeout => '10min');

	CREATE TABLE counts (tenant_id text, id text, n integer NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
	SELECT create_table_projection('Counts', 'counts', '{"noted": "n = n + 1"}', store => 'es');
	CREATE TYPE tally AS ("N" integer);
	SELECT create_document_projection('Shaped', shape => 'tally', store => 'es',
		rules => jsonb_build_object('noted', '"N" = coalesce("N", 0) + 1'));
	CREATE FUNCTION evolve(state jsonb, e event) RETURNS jsonb IMMUTABLE
		RETURN jsonb_build_object('N', coalesce((state->'N')::int, 0) + 1);
	SELECT create_document_projection('Evolved', 'evolve', store => 'es');

	-- This body and these views depend on the extension's objects, which an update therefore cannot drop.
	CREATE FUNCTION relay(e event) RETURNS void BEGIN ATOMIC
		SELECT append(e.id, 'relayed', jsonb_build_object('Tenant', e.tenant_id, 'Number', e.seq_id), store => 'outbox');
	END;
	SELECT create_subscription('Relay', 'relay', store => 'es');
	SELECT create_subscription('Relayed', 'relayed', store => 'outbox');
	CREATE FUNCTION retire(name text) RETURNS void BEGIN ATOMIC SELECT drop_projection(name, store => 'es'); END;
	CREATE VIEW my_shards AS TABLE shards;
	CREATE VIEW my_projections AS TABLE projections;
	CREATE VIEW my_stores AS TABLE stores;
	CREATE VIEW my_dead_letters AS TABLE dead_letters;
	CREATE VIEW my_high_water AS TABLE high_water;

	-- For the calls that register a projection.
	CREATE TABLE spare (LIKE counts INCLUDING ALL);
	CREATE TABLE numbered (id serial PRIMARY KEY)};

# The streams' ids are text that also reads as a uuid.
my $STREAM = '00000000-0000-0000-0000-00000000000';
my $APPEND = qq{SELECT append('$STREAM' || i % 3, 'noted', '{}', tenant, store => 'es')
	FROM unnest('{acme, globex}'::text[]) tenant, generate_series(1, 5) i;};

# Appends as Marten does, without the extension's functions.
my $INSERT = q{
	WITH stream AS (UPDATE es.mt_streams SET version = version + 1 WHERE tenant_id = 'acme' RETURNING *)
	INSERT INTO es.mt_events (seq_id, id, stream_id, version, type, data, "timestamp", tenant_id)
	SELECT nextval('es.mt_events_sequence_acme'), gen_random_uuid(), id, version, 'noted', '{}', now(), tenant_id FROM stream};

my $SETTLE = "SELECT wait_for_non_stale(store => 'es', timeout => '${patience}s');";

# What further events do not change, in the columns that the release had.  upgrade_defaults.pl has the options that do change.
my $LASTING_STATE = q{
	TABLE my_stores ORDER BY store;
	SELECT to_jsonb(p) - '{on_error,include_archived}'::text[] FROM my_projections p ORDER BY name;
	TABLE my_dead_letters ORDER BY id;
	SELECT store, shard, dead_letters FROM my_shards ORDER BY 1, 2;
	SELECT store, tenant FROM my_high_water ORDER BY 1, 2;
	SELECT shard, last_seq_id, events_total FROM my_shards WHERE agent_status = 'Stopped' ORDER BY 1};

# Arguments with which a routine succeeds on the filled database: by routine, or else for all that take them.
my %ARGUMENTS = (
	q{*} => {
		store => 'es', name => 'Counts', tenant => 'acme', stream => "${STREAM}1", type => 'noted', data => '{}',
		handler => 'audit', tables => '{spare}', rules => '{"closed": "DELETE"}', shape => 'tally', evolve => 'evolve',
		list => '[]', member => 'Id', value => '1', patch => '{}', item => '{"Id": 1}', event_type => 'old', to_type => 'noted',
		if_exists => 'true' },
	attach_table => { events => 'numbered', columns => 'seq_id = id' },
	from_dotnet => { type => '1' },
	create_upcaster => { data => 'e.data' },
	create_composite => { name => 'New', projections => '{Counts,Shaped}' },
	drop_composite => { name => 'None' },
	create_store => { store => 'another' },
	add_tenant => { tenant => 'initech' },
	create_tenant => { tenant => 'initech' },
	create_subscription => { name => 'New' },
	create_projection => { name => 'New' },
	create_table_projection => { name => 'New', target => 'spare' },
	create_document_projection => { name => 'New' },
	rewind => { name => 'Audit' },
	skip_event => { name => 'Stuck', seq_id => 1 },
	retry_dead_letters => { name => 'Picky' },
	discard_dead_letters => { name => 'Picky' });

sub sql
{
	my ($db, $query) = @_;

	return $node->safe_psql($db, "SET ROLE app; SET client_min_messages = warning; $query");
}

sub await
{
	my ($condition) = @_;

	$node->poll_query_until('app', "SELECT $condition") or die "never true: $condition";
}

sub is_empty
{
	my ($lines, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	ok(!@{$lines}, $name) or diag(join "\n", splice(@{$lines}, 0, 30), @{$lines} ? @{$lines} . ' more' : ());
}

sub create_database
{
	my ($db) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $db OWNER app");
	$node->safe_psql($db, "CREATE EXTENSION projection_daemon; $PRIVILEGES");
}

# Leaves the server with its workers off, and a rebuild part of the way through.
sub fill
{
	$node->safe_psql('postgres', 'CREATE ROLE app; CREATE ROLE watcher');
	create_database('app');
	sql('app', "$APPLICATION; $APPEND");
	await(q{failed_seq_id = 3 FROM shards WHERE shard = 'Strict:All:acme'});
	sql('app', qq{
		SELECT skip_event('Strict', 3, 'acme');
		DELETE FROM poison WHERE handler = 'strict';
		$SETTLE
		SELECT pause('Halted'), pause('Half', 'globex');
		$APPEND $SETTLE
		INSERT INTO hold VALUES ('rebuilt', 'acme', 7);
		SELECT rebuild('Rebuilt')});
	await(q{mode = 'rebuilding' AND last_seq_id = 6 FROM shards WHERE shard = 'Rebuilt:All:acme'});
	$node->append_conf('postgresql.conf', 'projection_daemon.enabled = off');
	$node->restart;
	sql('app', "DELETE FROM hold; $APPEND");
}

# A release's interface with the changes that the changelog announces: one new name, and three new defaults.
sub as_announced
{
	my ($interface) = @_;
	my $changed = decode_json(encode_json($interface) =~ s/\badd_tenant\b/create_tenant/gr);
	my %default = (on_error => q{'park'::text}, include_archived => 'true', json_casing => 'NULL::text');

	for my $argument (map { @{ $_->{arguments} } } values %{ $changed->{routines} })
	{
		$argument->{default} = $default{ $argument->{name} } // $argument->{default};
	}
	return $changed;
}

# A statement for each routine and view of an interface.  Those that may are rolled back.
sub statements_for
{
	my ($interface) = @_;
	my @statements = map { /^view (.*)/ ? "TABLE $1" : () } keys %{ $interface->{columns} };

	for my $routine (values %{ $interface->{routines} })
	{
		my %value = (%{ $ARGUMENTS{q{*}} }, %{ $ARGUMENTS{ $routine->{name} } // {} });
		my @given = grep { defined $value{ $_->{name} } } @{ $routine->{arguments} };

		my $call = "$routine->{name}(" . join(', ', map { "$_->{name} => '$value{$_->{name}}'::$_->{type}" } @given) . ')';
		push @statements, $routine->{kind} eq 'p' ? "CALL $call" : "BEGIN; SELECT * FROM $call; ROLLBACK";
	}
	@statements = sort @statements;
	return @statements;
}

# The statements that fail, each with its error.
sub failures
{
	my ($db, @statements) = @_;
	my %error;

	for my $statement (@statements)
	{
		my ($status, undef, $err) = $node->psql($db, $statement);
		$error{$statement} = $err if $status;
	}
	return %error;
}

sub dumped_privileges
{
	my ($db) = @_;

	IPC::Run::run([ 'pg_dump', '--schema-only', $node->connstr($db) ], '>', \my $dump) or die "cannot dump $db";
	return [ $dump =~ /^((?:GRANT|REVOKE) .* projection_daemon\..*)$/mg ];
}

sub equals_fresh_install
{
	my ($db) = @_;
	my $dumped = dumped_privileges($db);

	# The application's function keeps the former append(), which is no longer the extension's.
	is_empty(
		[ grep { !/function projection_daemon[.]former_append[(]uuid[^)]*[)]: (?!is a member)/ }
			  differences(fresh => catalog_facts($node, 'fresh'), $db => catalog_facts($node, $db)) ],
		'the catalogs equal those of a fresh install with the same changes of privileges');
	is_empty([ differences(fresh => dumped_privileges('fresh'), $db => $dumped) ], 'so do the privileges in a dump');
	for my $object (qw(drop_projection create_subscription dead_letters rebuild))
	{
		like(join("\n", @{$dumped}), qr/^REVOKE .*\.$object\b.* FROM PUBLIC;\nGRANT .*\.$object\b.* TO app;$/m,
			"a dump has the changes to $object");
	}
	is( $node->safe_psql(
			$db, q{
			SELECT bool_or(has_function_privilege('watcher', oid, 'EXECUTE')), bool_and(has_function_privilege('app', oid, 'EXECUTE'))
			FROM pg_proc WHERE proname IN ('drop_projection', 'create_subscription');
			SELECT has_table_privilege('public', 'dead_letters', 'SELECT'), has_table_privilege('watcher', 'dead_letters', 'SELECT')}),
		"f|t\nf|t",
		'and they are in force');
}

# Passes once the first query returns the rows of the second, each as often.
sub becomes_equal
{
	my ($db, $got, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	eventually(
		$node, qq{
		SELECT format('%s missing, %s extra',
			(SELECT count(*) FROM (($expected) EXCEPT ALL ($got)) m), (SELECT count(*) FROM (($got) EXCEPT ALL ($expected)) x))},
		'0 missing, 0 extra', $name, $db);
}

sub goes_on
{
	my ($db, $lasting_state) = @_;
	my $events = 'SELECT tenant_id, seq_id FROM es.mt_events';
	my $streams = 'SELECT tenant_id, stream_id::text, count(*) FROM es.mt_events GROUP BY 1, 2';
	my $holds = sub {
		my ($table, $condition, $name) = @_;
		becomes_equal($db, "SELECT tenant_id, seq_id FROM $table", "$events WHERE $condition", $name);
	};

	sql($db, "$APPEND $SETTLE");
	$holds->('audit', 'true', 'a subscription has each event once');
	becomes_equal($db, 'TABLE counts', $streams, 'so has a table');
	becomes_equal($db, "SELECT tenant_id, id, (data->'N')::int FROM es.mt_doc_$_", $streams, "so have $_ documents")
	  for qw(shaped evolved);
	becomes_equal($db, q{SELECT data->>'Tenant', (data->'Number')::bigint FROM outbox.mt_events},
		$events, 'a BEGIN ATOMIC handler has appended once for each');
	becomes_equal($db, 'SELECT seq_id FROM relayed', 'SELECT seq_id FROM outbox.mt_events', 'the second store is served');
	$holds->('rebuilt', 'true', 'the rebuild has ended');
	$holds->('(SELECT * FROM rebuilt WHERE replay) r', 'seq_id <= 10', 'and knew where its replay ended');
	$holds->('halted', 'seq_id <= 5', 'a paused projection has not moved');
	$holds->('half', q{tenant_id = 'acme' OR seq_id <= 5}, 'nor has a paused shard, while its neighbour has');
	$holds->('picky', q{('picky', tenant_id, seq_id) NOT IN (TABLE poison)}, 'dead letters are not delivered');
	is(sql($db, $LASTING_STATE), $lasting_state, "the application's views show the same definitions, pauses and letters");

	sql($db, qq{
		DELETE FROM poison;
		SELECT retry_dead_letters('Picky', out_of_order => true);
		SELECT resume('Halted'), resume('Half'), rebuild('Strict'), create_tenant('hooli', 'es');
		SELECT append('s', 'noted', '{}', 'hooli', store => 'es');
		$SETTLE});
	$holds->('picky', 'true', 'dead letters can be retried');
	$holds->($_, 'true', "$_ resumes, with a new tenant") for qw(halted half);
	$holds->('strict', q{(tenant_id, seq_id) <> ('acme', 3)}, 'a rebuild still passes over the skipped event');
	eventually($node, q{SELECT code, projection FROM health() WHERE severity <> 'info'},
		'dead_letters|Strict', 'health() reports that event and nothing else', $db);
	is(sql($db, q{BEGIN; SELECT FROM retire('Counts'); SELECT count(*) FROM projections WHERE name = 'Counts'; ROLLBACK}),
		'0', 'a stored call of a function that has gained an argument works');
}

# Leaves a shard paused on an event, for skip_event().
sub get_stuck
{
	my ($db) = @_;

	sql($db, q{
		CREATE FUNCTION stuck(e event) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'stuck'; END $$;
		SELECT create_subscription('Stuck', 'stuck', store => 'es', on_error => 'pause')});
	await(q{failed_seq_id = 1 FROM shards WHERE shard = 'Stuck:All:acme'});
}

sub restore
{
	my ($db, $first, @arguments) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $db OWNER app");
	$node->safe_psql($db, $first);
	ok(IPC::Run::run([ 'pg_restore', '--dbname', $node->connstr($db), @arguments ], '>&', \my $errors), 'pg_restore succeeds');
	is($errors, q{}, 'without a word');
}

sub goes_on_after_restore
{
	my ($db, $lasting_state) = @_;

	equals_fresh_install($db);
	is(sql($db, q{SELECT store FROM health() WHERE code = 'restored' ORDER BY 1}), "es\noutbox", 'the stores wait');
	$node->safe_psql($db, 'SELECT resume_after_restore()');
	goes_on($db, $lasting_state);
}

for_each_release(
	sub {
		my ($version) = @_;
		my ($old, $lasting_state, $dump);

		for my $script (glob release_tree($version) . '/{,sql/}projection_daemon--*.sql')
		{
			my $name = basename($script);
			is(compare($script, "sql/$name"), 0, "sql/$name is as it was released");
		}
		ok(-f "sql/projection_daemon--$version.sql", 'its install script is shipped');

		with_release(
			$version,
			sub {
				$node = start_node("from_$version" =~ tr/./_/r, $CONF);
				fill();
			});
		is(sql('app', q{SELECT extversion FROM pg_extension WHERE extname = 'projection_daemon'}),
			$version, 'the release has filled a database');
		$old = interface_of($node, 'app');
		$old->{calls} = resolve_calls($node, 'app', call_forms($old));
		is_empty([ differences(declared => [ grep { $old->{routines}{$_}{kind} ne 'p' } keys %{ $old->{routines} } ],
				called => [ grep { !/^ERROR|^a procedure/ } values %{ $old->{calls} } ]) ],
			'the generated calls reach each of its functions');
		$lasting_state = sql('app', $LASTING_STATE);
		$dump = $node->backup_dir . '/dump';
		$node->command_ok([ qw(pg_dump --format=custom), "--file=$dump", 'app' ], 'it is dumped');

		$node->stop;
		$node->append_conf('postgresql.conf', 'projection_daemon.enabled = on');
		my $offset = -s $node->logfile;
		$node->start;
		create_database('fresh');

		subtest 'the interface is kept' => sub {
			my ($promised, $new) = (as_announced($old), interface_of($node, 'fresh'));

			$new->{calls} = resolve_calls($node, 'fresh', keys %{ $promised->{calls} });
			is_empty([ broken_promises($promised, $new) ], 'arguments, results, columns, settings, and calls by position and name');
		};

		# Until the version is raised after a release, there is nothing to update.
		$version eq $current or subtest 'the new library, before the update' => sub {
			$node->wait_for_log(qr/does not match installed version \Q$version\E/, $offset);
			ok(scalar log_lines($node, $remedy, $offset), 'the log gives the remedy');
			is(sql('app', "$INSERT RETURNING seq_id") =~ tr/\n/ /r, '16 17 18', "Marten's appends work");
			is(sql('app', qq{BEGIN; SELECT append('new', 'noted', '{}', 'globex', store => 'es'); ROLLBACK}), '1', 'and so does append()');

			my @statements = statements_for($old);
			my %error = failures('app', @statements);
			my $for_rules = qr/\w+_dotnet|list_(?:get|update|upsert|remove)/;
			my $may_work = qr/FROM (?:append|current_shard|is_replay|$for_rules)\(/;
			is_empty(
				[ map { "$_: " . ($error{$_} // 'no error') } grep { $error{$_} ? $error{$_} !~ $remedy : !/$may_work/ } @statements ],
				'each of its functions and views gives the remedy, or needs no update');
			is(sql('app', 'SELECT count(*) FROM audit'), '20', 'nothing is delivered');
		};

		subtest 'updated, with the workers running' => sub {
			my $session = $node->background_psql('app', on_error_stop => 0);

			$session->query('SELECT count(*) FROM my_stores');
			$session->{stderr} = q{};
			$node->safe_psql('app', 'SET client_min_messages = error; ALTER EXTENSION projection_daemon UPDATE');
			is($session->query('SELECT count(*) FROM my_stores'), '2', 'a session from before the update goes on');
			$session->quit;
			becomes_equal('app', 'SELECT tenant_id, seq_id FROM audit', 'SELECT tenant_id, seq_id FROM es.mt_events',
				'the workers start unasked');
			equals_fresh_install('app');
			is(sql('app', q{BEGIN; TRUNCATE spare, strict; SELECT projection FROM health() WHERE code = 'table_emptied'; ROLLBACK}),
				'Strict', 'its tables are watched from the start');
			goes_on('app', $lasting_state);

			get_stuck('app');
			my %error = failures('app', statements_for(as_announced($old)));
			is_empty([ map { "$_: $error{$_}" } sort keys %error ], 'each of its functions and views works');
		};

		# A dump names a function with all its arguments, so a privilege on one that has gained some cannot be restored.
		# It also has the extension's comment as it was then.
		subtest 'its dump, restored, and the privileges on functions changed again' => sub {
			my $list = "$dump.list";

			IPC::Run::run([ qw(pg_restore --list), $dump ], '|', [ qw(grep -Ev), 'ACL projection_daemon FUNCTION|COMMENT - EXTENSION' ],
				'>', $list);
			restore('restored', q{}, "--use-list=$list", $dump);
			$node->safe_psql('restored', $PRIVILEGES);
			goes_on_after_restore('restored', $lasting_state);
		};

		subtest 'its dump, restored whole into that version, and updated' => sub {
			my $list = "$dump.list";

			IPC::Run::run([ qw(pg_restore --list), $dump ], '|', [ qw(grep -v), 'SCHEMA - projection_daemon' ], '>', $list);
			restore('stepped', "CREATE EXTENSION projection_daemon VERSION '$version'", "--use-list=$list", $dump);
			$node->safe_psql('stepped', 'ALTER EXTENSION projection_daemon UPDATE');
			goes_on_after_restore('stepped', $lasting_state);
		};

		$node->stop;
		is_empty([ log_faults($node, 0) ], 'the log has no crash, leak or internal error');
	});

done_testing();
