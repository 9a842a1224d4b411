# A large backlog that several workers share gives the rows that one would.

use strict;
use warnings;

use DaemonTest;
use Test::More;

plan skip_all => 'there is only one core' if qx{nproc} < 2;

start_server(q{
	projection_daemon.batch_memory = 1MB
	log_min_messages = debug1});

my $EVENTS = 3000;
my $JOINED = q{FROM pg_stat_activity WHERE query ~ '^parallel part of'};

# The digest depends on the order of a row's events.  Its function takes its time, so that a worker can join.
# A worker's transaction is read-only, and waits for lock 1.  The leader waits for lock 2 at the key in "last_key".
sub prepare_store
{
	my (%option) = @_;

	new_store(%option);
	sql(q{
		CREATE TABLE last_key (id int);
		CREATE FUNCTION digest(before text, key int, seq_id bigint) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_sleep(0.001) WHERE seq_id % 50 = 0;
			IF current_setting('transaction_read_only')::boolean THEN
				PERFORM pg_advisory_xact_lock_shared(1);
			ELSE
				PERFORM pg_advisory_xact_lock_shared(2) FROM last_key WHERE id = key;
			END IF;
			RETURN md5(before || seq_id);
		END $$});
	return;
}

# Registers a paused table projection, and its twin "serial", which a batch size keeps from going parallel.
sub register
{
	my ($name, $options) = @_;

	for my $twin ([ $name, 'NULL' ], [ 'serial', 1_000_000 ])
	{
		sql(qq{
			CREATE TABLE $twin->[0] (id int PRIMARY KEY, n int DEFAULT 0, digest text DEFAULT '');
			SELECT create_table_projection('$twin->[0]', '$twin->[0]', key => \$\$(e.data->'Key')::int\$\$, paused => true,
				batch_size => $twin->[1], @{[ $options // q{} ]} rules => jsonb_build_object(
					'noted', \$\$n = n + 1 / (e.data->'One')::int, digest = digest(digest, id, e.seq_id)\$\$,
					'closed', '{"delete": true}'::jsonb))});
	}
	return;
}

sub load_backlog
{
	load_events($EVENTS, data => q{jsonb_build_object('Key', i * 7919 % 500, 'One', 1, 'Keys', jsonb_build_array(i % 90, i % 70 + 100))});
	load_events(20, type => 'closed', data => q{jsonb_build_object('Key', i * 3)});
	return;
}

sub catch_up_alone
{
	my ($name) = @_;

	sql(qq{SELECT resume('$name')});
	await(qq{last_seq_id = (SELECT max(seq_id) FROM es.mt_events) FROM shards WHERE projection = '$name'});
	sql(qq{SELECT pause('$name')});
	return;
}

# A worker may come too late, so the work is repeated until the log has this outcome of an attempt.
sub until_logged
{
	my ($outcome, $work) = @_;

	for (1 .. 20)
	{
		my $offset = log_offset();

		restart_workers() if $_ > 1;
		$work->();
		return pass("an attempt has ended with: $outcome") if log_since($offset) =~ /parallel attempt of .*$outcome/;
	}
	return fail("an attempt has ended with: $outcome");
}

sub equals_serial
{
	my ($label, $columns, $table, $twin) = @_;

	($columns, $table, $twin) = ($columns // q{*}, $table // 'shared', $twin // 'serial');
	catch_up_alone('serial');
	is_sql(
		qq{SELECT (SELECT count(*) > 100 FROM $table), count(*) FROM (
			(SELECT $columns FROM $table EXCEPT SELECT $columns FROM $twin)
			UNION ALL (SELECT $columns FROM $twin EXCEPT SELECT $columns FROM $table)) AS difference},
		't|0', $label);
	return;
}

sub share_backlog
{
	until_logged('done with workers', sub { load_backlog(); catch_up_alone('shared') });
	return;
}

scenario 'a table' => sub {
	prepare_store();
	register('shared');
	share_backlog();
	equals_serial('gets the same rows from empty');
	share_backlog();
	equals_serial('and on top of stored rows, with deletions');

	sql(q{UPDATE shared SET n = -1 WHERE id = 400; DELETE FROM shared WHERE id = 401; INSERT INTO shared VALUES (9000)});
	my $differences = q{SELECT string_agg(key || ' ' || difference, ',' ORDER BY key) FROM verify('shared')};
	my $found;
	until_logged('done with workers', sub { $found = sql($differences) });
	is($found, '400 changed,401 missing,9000 extra', 'verify finds just what differs');

	until_logged('done with workers',
		sub { sql(q{SELECT rebuild('shared', online => true)}); sql(q{SELECT wait_for_rebuild('shared')}) });
	equals_serial('and an online rebuild mends it');
};

scenario 'documents that an upcast event fans out to' => sub {
	prepare_store();
	sql(q{SELECT create_upcaster('noted', 'tagged', $$jsonb_build_object('Tags', e.data->'Keys')$$)});
	sql(qq{
		SELECT create_document_projection('$_->[0]', members => '"Digest" text DEFAULT ''''', paused => true, batch_size => $_->[1],
			key => \$\$string_to_array(btrim(e.data->>'Tags', '[]'), ', ')\$\$,
			rules => \$\${"tagged": "Digest = digest(Digest, 0, e.seq_id)"}\$\$)})
	  for [ 'shared', 'NULL' ], [ 'serial', 1_000_000 ];
	share_backlog() for 1, 2;
	equals_serial('are the same', 'id, data, mt_version', 'es.mt_doc_shared', 'es.mt_doc_serial');
};

scenario 'failures and holes' => sub {
	prepare_store(append_mode => 'rich');
	register('shared');
	my $failing = 100;
	until_logged(
		'division by zero',
		sub {
			load_events(1, data => qq{'{"Key": @{[ $failing++ ]}, "One": 0}'});
			load_backlog();
			catch_up_alone('shared');
		});
	restart_workers();

	my $late;
	until_logged(
		'done with workers',
		sub {
			load_events(10, data => q{'{"Key": 8, "One": 1}'});
			$late = sql(q{SELECT nextval('es.mt_events_sequence')});
			load_backlog();
			catch_up_alone('shared');
		});
	equals_serial('a parked key stays parked');
	is_sql(q{SELECT count(DISTINCT (dead_letters, events_total, parked)), min(parked) > 0 FROM shards},
		'1|t', 'with the same events waiting');

	sql(qq{
		INSERT INTO es.mt_events (seq_id, id, stream_id, version, type, data, "timestamp", tenant_id)
		SELECT $late, gen_random_uuid(), min(id), 0, 'noted', '{"Key": 1234, "One": 1}', now(), '*DEFAULT*' FROM es.mt_streams;
		SELECT resume('shared')});
	becomes('SELECT n FROM shared WHERE id = 1234', '1', 'and an event that lands in a hole is applied');
};

scenario 'a worker that stands still' => sub {
	prepare_store();
	register('shared');
	my $gate = begin_transaction('SELECT pg_advisory_xact_lock(1)');

	for (1 .. 20)
	{
		load_backlog();
		catch_up_alone('shared');
		last if sql("SELECT count(*) $JOINED AND wait_event = 'advisory'");
		restart_workers();
	}
	is_sql("SELECT count(*) $JOINED AND wait_event = 'advisory'", '1', 'does not hold the shard up');
	end_transaction($gate);
	equals_serial('and what it delivers too late is ignored');
};

scenario 'a row that someone changes after a worker has read it' => sub {
	prepare_store();
	register('shared');
	load_backlog();
	catch_up_alone($_) for qw(shared serial);

	# A key of the last bucket, by the hash that a fold gives an integer.
	sql(q{INSERT INTO last_key SELECT min(id) FROM shared WHERE (hashint4(id) + 2654435769) >> 27 & 31 = 31});
	until_logged(
		'has changed since it was read',
		sub {
			my ($workers, $leader) = map { begin_transaction("SELECT pg_advisory_xact_lock($_)") } 1, 2;

			load_events($EVENTS, data => q{jsonb_build_object('Key', i % 400 + 100, 'One', 1)});
			sql(q{SELECT resume('shared')});
			await(q{NOT granted FROM pg_locks WHERE locktype = 'advisory' AND objid = 2 AND NOT granted});
			sql(q{
				WITH changed AS (
					UPDATE shared SET n = n + 1000 WHERE id IN (SELECT id FROM shared FOR UPDATE SKIP LOCKED) RETURNING id)
				UPDATE serial SET n = n + 1000 WHERE id IN (TABLE changed)});
			end_transaction($workers);
			await("count(*) = 0 $JOINED");
			end_transaction($leader);
			catch_up_alone('shared');
		});
	equals_serial('keeps that change');
};

scenario 'a key that is another each time' => sub {
	prepare_store();
	sql(q{
		CREATE FUNCTION key_of(seq_id bigint) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN random() * 500; END';
		CREATE TABLE shared (id int PRIMARY KEY, n int DEFAULT 0);
		SELECT create_table_projection('shared', 'shared', '{"noted": "n = n + 1"}', key => 'key_of(e.seq_id)', paused => true)});
	until_logged('key has changed', sub { load_backlog(); catch_up_alone('shared') });
	is_sql(q{SELECT sum(n) = (SELECT count(*) FROM es.mt_events WHERE type = 'noted') FROM shared}, 't', 'loses no event');

	sql(q{SELECT create_upcaster('old', 'noted', $$jsonb_build_object('Id', gen_random_uuid())$$)});
	restart_workers();
	until_logged('an upcaster may give another result', sub { load_backlog(); catch_up_alone('shared') });
};

scenario 'a server that may use one core' => sub {
	prepare_store();
	register('shared');
	my $postmaster = sql(q{SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)});
	my ($core) = qx{taskset --cpu-list --pid $postmaster} =~ /: (\d+)/;

	qx{taskset --cpu-list --pid $core $postmaster};
	restart_workers();
	load_backlog();
	my $offset = log_offset();
	catch_up_alone('shared');
	unlike(log_since($offset), qr/parallel attempt/, 'leaves a backlog to one worker');
};

done_testing();
