# Each event of a publisher is delivered once, however its row comes and goes.

use strict;
use warnings;

use DaemonTest qw(start_node eventually);
use IPC::Run qw(run start);
use Replication qw(start_publisher copy_schema subscribe await_copy);
use Test::More;

my $CONF = "max_replication_slots = 20\nmax_wal_senders = 20\nmax_prepared_transactions = 2\n";
my $publisher = start_publisher($CONF);
my $node = start_node(
	'subscriber', $CONF . q{
	search_path = 'public, projection_daemon'
	wal_level = logical
	wal_retrieve_retry_interval = 50ms
	max_worker_processes = 24
	max_logical_replication_workers = 8
	projection_daemon.poll_interval = 100ms
	});
my ($db, $databases);

my $TABLES = q{
	CREATE TABLE outbox (id bigserial, shelf int DEFAULT 0, kind text, note text, PRIMARY KEY (id, shelf)) PARTITION BY LIST (shelf);
	CREATE TABLE shelf_0 PARTITION OF outbox FOR VALUES IN (0);
	CREATE TABLE shelf_1 PARTITION OF outbox FOR VALUES IN (1);};
my $ATTACH = q{SELECT attach_table('outbox', 'seq_id = id, type = kind');};
my $HEALTH = q{SELECT string_agg(code, ' ' ORDER BY code) FROM health()};
my $ROWS = q{SELECT string_agg(kind, '' ORDER BY projection_daemon_seq_id) FROM outbox};
my $REFRESH = 'ALTER SUBSCRIPTION events REFRESH PUBLICATION';

sub there { return $publisher->safe_psql($db, shift) }
sub here { return $node->safe_psql($db, shift) }
sub error_here { return ($node->psql($db, shift))[2] }

sub becomes
{
	my ($query, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually($node, $query, $expected, $name, $db);
}

# The statement that appends an event for each letter.
sub put
{
	my ($letters, $shelf) = @_;

	return "INSERT INTO outbox (kind, shelf) SELECT string_to_table('$letters', NULL), " . ($shelf // 0) . ';';
}

# A subscription that adds each event's letter to the table of its name, and fails on those in "poison".
sub recorder
{
	my ($name) = @_;

	return qq{
		CREATE TABLE IF NOT EXISTS poison (kind text);
		CREATE TABLE $name (n serial, kind text);
		CREATE FUNCTION $name(e event) RETURNS void LANGUAGE plpgsql AS \$\$ BEGIN
			IF e.type IN (TABLE poison) THEN RAISE 'poisoned'; END IF;
			INSERT INTO $name (kind) VALUES (e.type);
		END \$\$;
		SELECT create_subscription('$name', '$name', on_error => 'dead_letter');};
}

sub has_seen
{
	my ($letters, $name, $table) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return becomes(q{SELECT string_agg(kind, '' ORDER BY n) FROM } . ($table // 'seen'), $letters, $name);
}

sub await
{
	my ($query) = @_;

	$node->poll_query_until($db, $query) or die "this does not come true: $query\n";
	return;
}

# Returns once all that the publisher has committed has been applied.
sub await_arrival
{
	my $beat = there('UPDATE beat SET n = n + 1 RETURNING n');

	return await("SELECT n >= $beat FROM beat");
}

sub new_subscription
{
	my @options = @_;

	here(subscribe($publisher->connstr($db), 'events', @options));
	await_copy($node, $db);
	return;
}

# Runs $body on a new pair of databases.  Options: those of the "publication" and the "subscription", and "bare" to attach nothing.
sub scenario
{
	my ($name, $body, %options) = @_;
	my $tables = $TABLES . 'CREATE TABLE beat (id int PRIMARY KEY, n int);';

	$db = 'db' . ++$databases;
	$_->safe_psql('postgres', "CREATE DATABASE $db") for $publisher, $node;
	there("$tables INSERT INTO beat VALUES (1, 0); CREATE PUBLICATION events FOR TABLE outbox, beat " . ($options{publication} // q{}));
	here("$tables CREATE EXTENSION projection_daemon");
	new_subscription($options{subscription} // ());
	here($ATTACH . recorder('seen')) unless $options{bare};
	subtest $name => $body;
	here('DROP SUBSCRIPTION IF EXISTS events');
	return;
}

# Takes a partition out of the subscription, empties it here in some way, and has it copied again.
sub copy_again
{
	my ($shelf, $emptying) = @_;

	there("ALTER PUBLICATION events SET TABLE beat, shelf_" . (1 - $shelf));
	here("$REFRESH; $emptying");
	there('ALTER PUBLICATION events SET TABLE beat, outbox');
	here($REFRESH);
	await_copy($node, $db);
	return;
}

scenario 'rows that come again', sub {
	there(put('ab') . put('cd', 1) . put('e'));
	has_seen('abcde', 'the events are delivered');

	copy_again(1, 'DROP TABLE shelf_1; CREATE TABLE shelf_1 PARTITION OF outbox FOR VALUES IN (1)');
	there(put('f', 1));
	has_seen('abcdef', 'a partition that is dropped and copied again delivers nothing twice');
	copy_again(0, q{});
	there(put('g'));
	has_seen('abcdefg', 'nor does one that is copied over its rows');

	there(q{BEGIN; CREATE TEMP TABLE moved AS TABLE shelf_1; TRUNCATE shelf_1; INSERT INTO outbox SELECT id, 0, kind FROM moved; COMMIT;} . put('h'));
	has_seen('abcdefgh', 'nor a move by TRUNCATE');
	there(q{DELETE FROM outbox WHERE kind = 'b'});
	becomes($ROWS, 'acdefgh', 'a row that has been read is deleted');
	there(q{INSERT INTO outbox VALUES (2, 1, 'b');} . put('i'));
	has_seen('abcdefghi', 'nor a move in two transactions');
	is(here($ROWS), 'abcdefghi', 'each row has its old place, for a rebuild');
	is(here($HEALTH), q{}, 'and nothing needs attention');

	there(q{DELETE FROM outbox WHERE kind = 'e'});
	becomes($ROWS, 'abcdfghi', 'a row goes away');
	here(recorder('late'));
	has_seen('abcdfghi', 'and a new shard passes its place', 'late');
	there(q{DELETE FROM outbox WHERE kind = 'a'; INSERT INTO outbox VALUES (1, 1, 'a');} . put('j'));
	has_seen('abcdfghij', 'another row that comes again does not concern it', 'late');
	there(q{INSERT INTO outbox VALUES (5, 1, 'e');} . put('k'));
	becomes(q{SELECT projection FROM shards WHERE pause_reason ~ 'rewind or rebuild'}, 'late', 'it stops when the first comes back');
	has_seen('abcdefghijk', 'while the shard that has had it goes on');
	here(q{TRUNCATE late; SELECT rewind('late', 0)});
	has_seen('abcdefghijk', 'after a rewind it has all', 'late');

	there(q{TRUNCATE outbox; SELECT setval('outbox_id_seq', 1, false);} . put('xy'));
	becomes(q{SELECT count(*) FROM shards WHERE pause_reason ~ 'was reset'}, 2, 'other events under old numbers stop the shards');
	here(q{TRUNCATE seen; SELECT rewind('seen', 0)});
	there(put('z'));
	has_seen('xyz', 'and a rewind delivers them');
};

scenario 'a publication of inserts alone', sub {
	there(put('ab'));
	has_seen('ab', 'the events are delivered');
	here(q{SELECT pause('seen')});
	there(put('cd') . q{UPDATE outbox SET shelf = 1 WHERE kind IN ('a', 'c');} . put('e'));
	await(q{SELECT count(*) = 1 FROM outbox WHERE kind = 'e'});
	here(q{SELECT resume('seen')});
	has_seen('abcde', 'a moved row is delivered once, read or not');
	is(here(q{SELECT string_agg(kind || shelf, ' ' ORDER BY projection_daemon_seq_id) FROM outbox}), 'a1 b0 c1 d0 e0', 'and is there once');
}, publication => q{WITH (publish = 'insert')};

for my $publication (q{}, 'WITH (publish_via_partition_root)')
{
	scenario "deletes that come early $publication", sub {
		there('BEGIN;' . put('a') . 'DELETE FROM outbox; COMMIT');
		has_seen('a', 'a row that its own transaction deletes is delivered');
		becomes($ROWS, q{}, 'and then goes');
		is(here(q{SELECT wait_for_non_stale(sequence => 1, raise => false)}), 't', 'it can still be waited for');

		here(q{SELECT pause('seen'); INSERT INTO poison VALUES ('d')});
		there(put('bc') . put('d', 1) . q{
			UPDATE outbox SET note = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 300) g);
			DELETE FROM outbox WHERE kind = 'b'; TRUNCATE outbox;} . put('ef', 1) . q{DELETE FROM outbox WHERE kind = 'e'});
		await_arrival();
		is(here('SELECT sum(length(note || kind)) FROM outbox'), 3 * 9601, 'unread rows outlast a TRUNCATE, with their toasted values');
		like(here(q{SELECT detail FROM health() WHERE code = 'deletes_waiting'}), qr/: 4$/, 'health() counts them');
		there(q{INSERT INTO outbox VALUES (5, 1, 'e')});
		await_arrival();
		here(q{SELECT resume('seen')});
		has_seen('abcef', 'they are delivered in order');
		becomes($ROWS, 'def', q{and go, but for a dead letter's and one that the publisher has put back});
		here(q{TRUNCATE poison; SELECT retry_dead_letters('seen')});
		has_seen('abcefd', 'which can be retried');
		becomes($ROWS, 'ef', 'and goes then');

		here(q{SELECT pause('seen')});
		there(q{BEGIN;} . put('gh') . q{TRUNCATE outbox; INSERT INTO outbox VALUES (7, 0, 'g', 'changed'); COMMIT});
		await_arrival();
		is(here($ROWS), 'gh', 'a row that is kept makes way for its successor');
		here('SELECT detach_store()');
		is(here('SELECT kind, note FROM outbox'), 'g|changed', 'detaching deletes what was kept');
		is(here(q{SELECT count(*) FROM pg_trigger WHERE tgname ~ 'projection_daemon'}), 0, 'and leaves no trigger');
	}, publication => $publication;
}

scenario 'any mixture', sub {
	my @letters = map { chr } 0x30 .. 0x39, 0x41 .. 0x5a, 0x61 .. 0x7a;
	my $moved = q{CREATE TEMP TABLE moved AS SELECT id, 1 - shelf, kind FROM};
	my $back = 'INSERT INTO outbox TABLE moved; DROP TABLE moved;';
	my @changes = (
		sub { "DELETE FROM outbox WHERE id % 7 = $_[0];" },
		sub { "UPDATE outbox SET shelf = 1 - shelf WHERE id % 7 <= $_[0];" },
		sub { "UPDATE outbox SET note = id WHERE id % 7 >= $_[0];" },
		sub { "$moved outbox WHERE id % 7 = $_[0]; DELETE FROM outbox WHERE id % 7 = $_[0]; $back" },
		sub { "BEGIN; $moved shelf_@{[ $_[0] % 2 ]}; TRUNCATE shelf_@{[ $_[0] % 2 ]}; $back COMMIT;" },
		sub { 'BEGIN;' . put('-') . 'ROLLBACK;' });
	my @rest = @letters;

	srand($ENV{REPLICA_SEED} // 25);
	while (my @round = splice @rest, 0, 8)
	{
		here(sprintf q{SELECT %s('seen')}, @rest && rand() < 0.5 ? 'pause' : 'resume');
		there(join q{}, map { put($_, int rand 2) . $changes[ rand @changes ]->(int rand 7) } @round);
	}
	has_seen(join(q{}, @letters), 'each event is delivered once, in order');
	becomes($ROWS, there(q{SELECT string_agg(kind, '' ORDER BY id) FROM outbox}), q{and the table ends as the publisher's});
};

scenario 'partitions that come and go', sub {
	there(put('a') . put('b', 1));
	has_seen('ab', 'the events are delivered');
	there('DELETE FROM outbox');
	becomes($ROWS, q{}, 'and purged');

	my $new = 'CREATE TABLE shelf_2 PARTITION OF outbox FOR VALUES IN (2);';
	here($new);
	there("DROP TABLE shelf_0; $new" . put('c', 2));
	like(here(q{SELECT detail FROM health() WHERE code = 'not_subscribed'}), qr/: "public.shelf_2"$/, 'a new partition is named');
	here($REFRESH);
	has_seen('abc', 'its copy is no reset, and the partition that the publisher has dropped holds nothing up');
	is(here($HEALTH), 'partition_retired', 'health() mentions that one');

	here(q{SELECT pause('seen')});
	there(put('d', 2) . 'TRUNCATE shelf_2');
	await_arrival();
	here(q{SELECT resume('seen')});
	has_seen('abcd', 'the new partition keeps its unread rows too');

	# A jump of the local numbers stands for a million events.
	becomes($ROWS, q{}, 'the table is empty again');
	here(q{SELECT setval(pg_get_serial_sequence('outbox', 'projection_daemon_seq_id'), 2000000)});
	there(q{SELECT setval('outbox_id_seq', 1000);} . put('e', 1));
	has_seen('abcde', 'much later');
	is(here('SELECT array_agg(block ORDER BY block) FROM projection_daemon.replica_known'), '{0,16}', 'the record of old events is given up');
	there(q{INSERT INTO outbox VALUES (1, 1, 'a')});
	becomes(q{SELECT pause_reason ~ 'was reset' FROM shards}, 't', 'so one of them stops the shard');
};

scenario 'a table as an earlier release left it', sub {
	there(put('ab'));
	has_seen('ab', 'the events are delivered');
	here(q{BEGIN; LOCK outbox; DROP TRIGGER projection_daemon_update ON outbox; DELETE FROM projection_daemon.replica_known;}
		  . join(q{}, map { "DROP TRIGGER projection_daemon_before_truncate ON $_; DROP TRIGGER projection_daemon_after_truncate ON $_;" } qw(outbox shelf_0 shelf_1))
		  . 'COMMIT');
	there(put('c'));
	has_seen('abc', 'it goes on');
	here(q{SELECT pause('seen')});
	there(put('d') . q{TRUNCATE outbox; INSERT INTO outbox VALUES (1, 1, 'a');} . put('e'));
	await_arrival();
	here(q{SELECT resume('seen')});
	has_seen('abcde', 'and has got its triggers, and a record of its rows');
};

scenario 'a replica of a replica', sub {
	my $middle = $db;

	there(put('xyz') . 'DELETE FROM outbox;' . put('ab'));
	becomes($ROWS, 'ab', 'the first replica has numbers of its own');
	here(qq{CREATE PUBLICATION events FOR TABLE outbox; CREATE DATABASE last; SELECT pg_create_logical_replication_slot('last', 'pgoutput')});
	$db = 'last';
	here("$TABLES ALTER TABLE outbox ADD projection_daemon_seq_id bigint; CREATE EXTENSION projection_daemon;"
		  . "CREATE SUBSCRIPTION events CONNECTION \$\$@{[ $node->connstr($middle) ]}\$\$ PUBLICATION events WITH (create_slot = false, slot_name = last)");
	await_copy($node, $db);
	here($ATTACH . recorder('seen'));
	has_seen('ab', 'the second delivers');
	$publisher->safe_psql($middle, q{UPDATE outbox SET note = 'masked';} . put('cdef'));
	has_seen('abcdef', 'an update delivers nothing again');
	is(here($ROWS), 'abcdef', 'and moves no row');
	here('DROP SUBSCRIPTION events');
	$db = $middle;
};

scenario 'a prepared transaction', sub {
	await(q{SELECT subtwophasestate = 'e' FROM pg_subscription});
	there('BEGIN;' . put('a') . q{PREPARE TRANSACTION 'first'});
	await('SELECT count(*) = 1 FROM pg_prepared_xacts');
	my $attach = start([ qw(psql -Xq -v ON_ERROR_STOP=1 -c), $ATTACH . recorder('seen'), $node->connstr($db) ], '>&', \my $output);
	await(q{SELECT count(*) > 0 FROM pg_locks WHERE NOT granted});
	there(put('b') . q{COMMIT PREPARED 'first'});
	has_seen('ab', 'attaching waits for it, and replication goes on') or $attach->kill_kill;
	$attach->finish;

	here(q{SELECT pause('seen')});
	there(put('cd') . q{BEGIN; DELETE FROM outbox WHERE kind IN ('a', 'c'); PREPARE TRANSACTION 'second';
		DELETE FROM outbox WHERE kind IN ('b', 'd'); COMMIT PREPARED 'second'});
	await_arrival();
	here(q{SELECT resume('seen')});
	has_seen('abcd', 'its deletes wait like any others');
	becomes($ROWS, q{}, 'and are made');
}, subscription => 'two_phase', bare => 1;

scenario 'a subscription that is lost', sub {
	there(put('ab'));
	has_seen('ab', 'the events are delivered');

	# A dump, like pg_upgrade from 15 or 16, brings the subscription back without its tables.
	here(q{SELECT pause('seen')});
	there(put('c') . q{DELETE FROM outbox WHERE kind IN ('a', 'c')});
	await_arrival();
	my $slot = here('SELECT subslotname FROM pg_subscription');
	my $applied = here('SELECT max(remote_lsn) FROM pg_replication_origin_status');
	here('ALTER SUBSCRIPTION events DISABLE');
	$publisher->poll_query_until($db, 'SELECT NOT bool_or(active) FROM pg_replication_slots') or die "the slot stays in use\n";
	there("SELECT pg_replication_slot_advance(slot_name, greatest('$applied', confirmed_flush_lsn)) FROM pg_replication_slots;"
		  . put('de') . q{DELETE FROM outbox WHERE kind = 'd'; INSERT INTO outbox VALUES (1, 1, 'a')});
	run([ 'pg_dump', $node->connstr($db) ], '>', \my $dump) or die "could not dump\n";
	here('ALTER SUBSCRIPTION events SET (slot_name = NONE); DROP SUBSCRIPTION events');
	$node->safe_psql('postgres', "DROP DATABASE $db WITH (FORCE); CREATE DATABASE $db");
	here($dump);
	here(q{SELECT resume_after_restore(); SELECT resume('seen')});

	like(error_here('ALTER SUBSCRIPTION events ENABLE'), qr/which has no tables/, 'it cannot be enabled, which would discard its backlog');
	my $remedy = here(q{SELECT remedy FROM health() WHERE code = 'subscription_empty'});
	here($remedy =~ s/'\.\.\.'/'$$' . $publisher->connstr($db) . '$$'/er);
	has_seen('abcde', 'after the remedy the backlog comes');
	becomes($ROWS, 'abe', 'and the records have survived the dump');

	here('ALTER SUBSCRIPTION events DISABLE');
	$publisher->poll_query_until($db, 'SELECT NOT bool_or(active) FROM pg_replication_slots') or die "the slot stays in use\n";
	there("SELECT pg_drop_replication_slot('$slot'); UPDATE outbox SET note = 'done';" . put('f'));
	here('ALTER SUBSCRIPTION events SET (slot_name = NONE); DROP SUBSCRIPTION events; TRUNCATE outbox, beat');
	new_subscription();
	has_seen('abcdef', 'after a lost slot, a new copy delivers only what is new');

	there('DELETE FROM outbox');
	becomes($ROWS, q{}, 'the table is purged');
	here('DROP SUBSCRIPTION events');
	is(here(q{SELECT remedy FROM health() WHERE code = 'sequence_not_advanced'}),
		q{SELECT setval('public.outbox_id_seq', 6);}, 'at a cut-over health() knows how far the publisher has counted');
	here(q{SELECT setval('outbox_id_seq', 6);} . put('g'));
	has_seen('abcdefg', 'then appends here are delivered');
	is(here($HEALTH), 'subscription_missing', 'and that finding is gone');
};

scenario 'streams of a type', sub {
	my $both = 'ALTER PUBLICATION events SET TABLE mt_events, mt_streams, beat';
	my $append = sub { "INSERT INTO mt_streams (id, type) VALUES ('$_[0]', 'Account');
		INSERT INTO mt_events (seq_id, id, stream_id, version, data, type) VALUES (ascii('$_[0]'), gen_random_uuid(), '$_[0]', 1, '{}', '$_[0]');" };

	here(q{SELECT create_store('public', stream_identity => 'text'); SELECT detach_store()});
	copy_schema($node->connstr($db), $publisher->connstr($db), qw(-t mt_events* -t mt_streams));
	there('ALTER PUBLICATION events SET TABLE mt_events, beat; CREATE PUBLICATION streams FOR TABLE mt_streams');
	here("$REFRESH; " . (subscribe($publisher->connstr($db), 'streams') =~ s/SUBSCRIPTION events/SUBSCRIPTION streams/r));
	like(error_here(q{SELECT attach_store('public')}), qr/not in the same subscription/, 'streams in another subscription are refused');

	there($both);
	here("DROP SUBSCRIPTION streams; $REFRESH");
	await_copy($node, $db);
	here(q{SELECT attach_store('public');} . (recorder('seen') =~ s/on_error =>/stream_type => 'Account', on_error =>/r));
	there($append->('a'));
	has_seen('a', 'in one subscription they are served');

	here(q{SELECT pause('seen')});
	there($append->('b') . q{BEGIN; DELETE FROM mt_events WHERE type = 'b'; DELETE FROM mt_streams WHERE id = 'b'; COMMIT});
	$node->wait_for_log(qr/cannot delete stream "b" before shard "seen:All"/);
	here(q{SELECT resume('seen')});
	has_seen('ab', 'a stream is not deleted before its events are read');
	becomes('SELECT count(*) FROM mt_events FULL JOIN mt_streams s ON s.id = stream_id', 1, 'but then it is');

	there('BEGIN;' . $append->('x') . q{DELETE FROM mt_events WHERE type = 'x'; DELETE FROM mt_streams WHERE id = 'x'; COMMIT;} . $append->('y'));
	has_seen('aby', 'a stream that its own transaction deletes holds nothing up');
	is(here(q{SELECT count(*) FROM dead_letters l WHERE l::text ~ 'cannot tell the type of stream'}), 1, 'and its event fails');

	there('ALTER PUBLICATION events DROP TABLE mt_streams');
	here($REFRESH);
	there($append->('c'));
	becomes(q{SELECT pause_reason ~ 'not in the same subscription' FROM shards}, 't', 'if the streams leave later, the shard stops');
}, bare => 1;

done_testing();
