# What receive(), acknowledge() and reject() deliver, and what they refuse.

use strict;
use warnings;

use DaemonTest;
use IO::Socket::UNIX;
use Test::More;

my $node = start_server('max_prepared_transactions = 1');

my $NUMBERS = q{string_agg(seq_id::text, ' ')};

# The statement that receives, and prints the numbers.
sub receive
{
	my (@arguments) = @_;

	return "SELECT $NUMBERS FROM receive(" . join(', ', q{'C'}, @arguments) . ');';
}

# Receives and acknowledges in one transaction, and returns the numbers.
sub take
{
	my (@arguments) = @_;

	return sql('BEGIN;' . receive(@arguments) . q{SELECT acknowledge('C') \gset} . "\nCOMMIT");
}

# Creates consumer C, and drain(), which reads so many portions into table audit and rejects what is in table poison.
sub consumer
{
	my (@options) = @_;

	return sql(
		'SELECT create_consumer(' . join(', ', q{'C'}, @options) . ');' . q{
		CREATE TABLE audit (n bigserial, tenant_id text, seq_id bigint, stream text, data jsonb);
		CREATE TABLE poison (seq_id bigint);
		CREATE PROCEDURE drain(portions int DEFAULT 1000, size int DEFAULT 1000) LANGUAGE plpgsql AS $$
		DECLARE
			e event;
			rejected boolean;
		BEGIN
			FOR i IN 1 .. portions LOOP
				rejected := false;
				FOR e IN SELECT * FROM receive('C', size) LOOP
					rejected := e.seq_id IN (TABLE poison);
					EXIT WHEN rejected;
					INSERT INTO audit (tenant_id, seq_id, stream, data) VALUES (e.tenant_id, e.seq_id, e.stream_id, e.data);
				END LOOP;
				EXIT WHEN NOT FOUND AND pg_current_xact_id_if_assigned() IS NULL;
				IF rejected THEN
					PERFORM reject('C', e.seq_id, 'poison');
				ELSIF FOUND THEN
					PERFORM acknowledge('C');
				END IF;
				COMMIT;
			END LOOP;
		END $$});
}

# Appends an event to each of the streams, whose names are letters.
sub append_to
{
	my ($streams) = @_;

	return sql(qq{SELECT count(append(s, 'noted', '{}')) FROM regexp_split_to_table('$streams', '') s});
}

sub is_in_order
{
	my ($key, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_sql("SELECT count(*) FROM (SELECT seq_id < lag(seq_id) OVER (PARTITION BY $key ORDER BY n) FROM audit) a (early) WHERE early",
		0, $name);
}

scenario 'no event is acknowledged that a limit has kept from the reader' => sub {
	new_store();
	consumer();
	append_events(6);
	sql(
		q{CREATE FUNCTION first_into() RETURNS bigint LANGUAGE plpgsql AS
			$$ DECLARE e event; BEGIN SELECT * INTO e FROM receive('C'); RETURN e.seq_id; END $$;
		CREATE FUNCTION count_into() RETURNS bigint LANGUAGE plpgsql AS
			$$ DECLARE n bigint; BEGIN SELECT count(*) INTO n FROM receive('C'); RETURN n; END $$;
		CREATE FUNCTION first_in_sql() RETURNS bigint RETURN (SELECT seq_id FROM receive('C') LIMIT 1);
		CREATE FUNCTION first_row() RETURNS event LANGUAGE sql AS $$ SELECT * FROM receive('C') $$;
		CREATE FUNCTION wrapped() RETURNS SETOF event LANGUAGE sql SECURITY DEFINER AS $$ SELECT * FROM receive('C') $$;
		CREATE FUNCTION wrapped_twice() RETURNS SETOF event LANGUAGE plpgsql AS
			$$ BEGIN RETURN QUERY SELECT * FROM wrapped(); END $$;
		CREATE FUNCTION wrapped_into() RETURNS bigint LANGUAGE plpgsql AS
			$$ DECLARE e event; BEGIN SELECT * INTO e FROM wrapped(); RETURN e.seq_id; END $$;
		CREATE FUNCTION summary() RETURNS TABLE (n bigint) LANGUAGE sql AS $$ SELECT count(*) FROM receive('C') $$});

	# Each statement, what it prints, and how many events are then acknowledged.
	for my $case (
		[q{SELECT seq_id FROM receive('C') LIMIT 2}, '1 2', 2],
		[q{SELECT seq_id FROM receive('C') ORDER BY seq_id FETCH FIRST 2 ROWS ONLY}, '1 2', 2],
		[q{SELECT seq_id FROM receive('C', 1) LIMIT 2}, '1', 1],
		[q{SELECT seq_id FROM receive('C') LIMIT 9223372036854775807 OFFSET 5}, '6', 6],
		[q{SELECT (receive('C')).seq_id LIMIT 2}, '1 2', 2],
		[q{PREPARE p AS SELECT seq_id FROM receive('C') LIMIT $1; EXECUTE p(3)}, '1 2 3', 3],
		[q{WITH r AS (SELECT * FROM receive('C')) SELECT seq_id FROM r JOIN es.mt_events USING (seq_id) ORDER BY 1 LIMIT 2}, '1 2', 2],
		[q{SELECT sum(seq_id) FROM (SELECT * FROM receive('C') LIMIT 3) r}, '6', 3],
		[q{WITH i AS (INSERT INTO audit (seq_id) SELECT seq_id FROM receive('C') LIMIT 2) SELECT 0; SELECT seq_id FROM audit}, '0 1 2', 2],
		[q{WITH r AS (SELECT * FROM receive('C') LIMIT 2), i AS (INSERT INTO audit (seq_id) SELECT seq_id FROM r) SELECT 0; SELECT seq_id FROM audit}, '0 1 2', 2],
		[q{SELECT seq_id FROM receive('C') UNION ALL SELECT 0 LIMIT 2}, '1 2', 2],
		[q{SELECT 0 UNION ALL SELECT seq_id FROM receive('C') LIMIT 3}, '0 1 2', 2],
		[q{SELECT seq_id FROM wrapped() LIMIT 2}, '1 2', 2],
		[q{SELECT seq_id FROM wrapped_twice() LIMIT 2}, '1 2', 2],
		[q{SELECT (wrapped_twice()).seq_id LIMIT 2}, '1 2', 2],
		[q{SELECT wrapped_into()}, '1', 1],
		[q{SELECT count(*) FROM wrapped() LIMIT 1}, '6', 6],
		[q{SELECT n FROM summary() LIMIT 1}, '6', 6],
		[q{SELECT first_into()}, '1', 1],
		[q{SELECT first_in_sql()}, '1', 1],
		[q{SELECT seq_id FROM first_row()}, '1', 1],
		[q{SELECT count_into()}, '6', 6],
		[q{SELECT count(*) FROM receive('C') LIMIT 1}, '6', 6],
		[q{SELECT max(seq_id) FROM receive('C'), (SELECT FROM es.mt_events LIMIT 1) other}, '6', 6],
		[q{DECLARE c CURSOR FOR SELECT seq_id FROM receive('C'); FETCH 1 FROM c; FETCH ALL FROM c}, '1 2 3 4 5 6', 6])
	{
		my ($statement, $rows, $count) = @{$case};

		is(sql("BEGIN; $statement; SELECT acknowledge('C'); ROLLBACK") =~ tr/\n/ /r, "$rows $count", $statement);
	}
};

# Speaks the extended protocol, since libpq cannot ask for some rows only.  Returns the rows, and then the result of acknowledge().
sub execute_portal
{
	my ($portal, @counts) = @_;
	my $socket = IO::Socket::UNIX->new(Peer => $node->host . '/.s.PGSQL.' . $node->port) or die "cannot connect: $!";
	my $user = sql('SELECT session_user');
	my $frame = sub { $_[0] . pack('N', length($_[1]) + 4) . $_[1] };
	my @rows;

	print {$socket} $frame->(q{}, pack('N(Z*)*', 3 << 16, user => $user, database => 'postgres', q{})),
	  $frame->('Q', "BEGIN\0"),
	  $frame->('P', pack('Z*Z*n', q{}, q{SELECT seq_id FROM receive('C')}, 0)),
	  $frame->('B', pack('Z*Z*nnn', $portal, q{}, 0, 0, 0)),
	  (map { $frame->('E', pack('Z*N', $portal, $_)) } @counts),
	  $frame->('S', q{}), $frame->('Q', "SELECT acknowledge('C'); ROLLBACK\0"), $frame->('X', q{});
	while (read($socket, my $header, 5))
	{
		my ($type, $length) = unpack('aN', $header);

		read($socket, my $body, $length - 4);
		push @rows, unpack('x2 N/a', $body) if $type eq 'D';
	}
	return "@rows";
}

scenario 'nor one that a driver has not asked for' => sub {
	new_store();
	consumer();
	append_events(6);
	is(execute_portal(q{}, 1), '1 1', 'the first row only');
	is(execute_portal(q{}, 0), '1 2 3 4 5 6 6', 'all rows');
	is(execute_portal('cursor', 2, 2, 0), '1 2 3 4 5 6 6', 'a named portal is fetched from in steps');
};

scenario 'the transaction is the lease' => sub {
	new_store();
	consumer();
	append_events(6);
	is_sql(receive(2), '1 2', 'events come in order, as soon as they are committed');
	is_sql('BEGIN;' . receive(2) . q{SELECT acknowledge('C'); ROLLBACK}, "1 2\n2", 'and again without an acknowledgement');
	is_sql('BEGIN;' . receive(4) . q{SELECT acknowledge('C', 1), acknowledge('C', 2), acknowledge('C', 1); COMMIT},
		"1 2 3 4\n1|1|0", 'and after a rollback; a part can be acknowledged');

	my $holder = begin_transaction(receive(1));
	is(take(), q{}, 'a second reader gets nothing of a held partition');
	is_sql("SELECT backend_xid, backend_xmin FROM pg_stat_activity WHERE pid = $holder->{pid}", '|', 'the holder holds back no vacuum');
	becomes(shard('C:All', 'pid'), $holder->{pid}, 'the view names it');
	sql("SELECT pg_terminate_backend($holder->{pid}, 20000)");

	is_sql('BEGIN;' . receive(1) . q{SAVEPOINT s; SELECT acknowledge('C'); ROLLBACK TO s; SELECT acknowledge('C');} . receive(1) . 'COMMIT',
		"3\n1\n1\n4", 'events come again after a lost connection, and a savepoint undoes an acknowledgement');
	is(sql(q{SELECT wait_for_non_stale('C', timeout => '50ms', raise => false)}), 'f', 'a wait needs the reader');
	becomes(shard('C:All', 'last_seq_id, lag, events_total, waiting_for'), '3|3|3|a reader to acknowledge its events', 'the view shows the lag');
	is(take(), '4 5 6', 'the rest follows');
	settle();
	is_sql(progression('C'), 'C:All=6', 'the position is in the progression row');
	is_sql('BEGIN;' . receive() . q{SELECT acknowledge('C'); COMMIT}, "\n0", 'acknowledging nothing is no error');
	is_sql(
		q{CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent INITIALLY DEFERRED);}
		  . append_sql(1) . 'BEGIN;' . receive() . 'INSERT INTO child VALUES (1); INSERT INTO parent VALUES (1); COMMIT',
		"1\n7", q{the reader's constraints stay deferred});
};

scenario 'misuse' => sub {
	new_store();
	consumer();
	subscribe('Other');
	append_events(3);
	settle('Other');
	my $received = 'BEGIN;' . receive(2);
	refuses($_->[0], $_->[1], $_->[0] =~ s/\Q$received\E/.../r)
	  for (
		[ q{SELECT acknowledge('C')}, 'has not called receive' ],
		[ q{BEGIN; SAVEPOINT s;} . receive() . q{ROLLBACK TO s; SELECT acknowledge('C')}, 'has not called receive' ],
		[ "$received SELECT acknowledge('C', 3)", 'event 3 is not among those received' ],
		[ "$received SELECT reject('C', 3, 'no')", 'event 3 is not among those received' ],
		[ "$received SELECT reject('C', 1, NULL)", 'message must not be null' ],
		[ "$received SELECT acknowledge('C'), reject('C', 1, 'no')", 'acknowledged already' ],
		[ "$received SELECT reject('C', 1, 'no'), acknowledge('C')", 'event 1 .* has been rejected' ],
		[ $received . receive(), 'not acknowledged them' ],
		[ "$received SELECT rewind('C', 3); SELECT acknowledge('C')", 'changed since receive' ],
		[ "$received SELECT wait_for_non_stale('C')", 'this transaction holds shard' ],
		[ "$received PREPARE TRANSACTION 'x'", 'cannot PREPARE' ],
		[ "$received DELETE FROM es.mt_events WHERE seq_id = 1", 'Call acknowledge\(\) first' ],
		[ 'BEGIN ISOLATION LEVEL REPEATABLE READ;' . receive(), 'needs a READ COMMITTED' ],
		[ 'BEGIN READ ONLY;' . receive(), 'read-only transaction' ],
		[ receive(0), 'invalid value for max_events' ],
		[ receive(q{wait => '-1s'}), 'invalid value for wait' ],
		[ q{SELECT receive('Other')}, 'is not a consumer' ],
		[ q{SELECT create_consumer('Other', replace => true)}, 'already exists, as a subscription' ],
		[ q{SELECT create_composite('Both', '{Other, C}')}, 'cannot be a member' ],
		[ q{SELECT rebuild('C')}, 'rebuil' ],
		[ q{SELECT create_consumer('D', 0)}, 'invalid value for partitions' ],
		[ q{SELECT create_consumer('D', 257)}, 'at most 256' ],
		[ q{SELECT create_consumer('D', 2, 'random()')}, 'depend on the event alone' ],
		[ q{SELECT create_consumer('D', 2, '(SELECT max(seq_id) FROM audit)')}, 'depend on the event alone' ],
		[ q{SELECT create_consumer('D', 2, 'e.type, e.version')}, 'must be one expression' ],
		[ q{BEGIN; CREATE ROLE keeper; ALTER TABLE es.mt_events OWNER TO keeper; SET ROLE keeper;} . receive(), 'permission denied for consumer' ]);
	refuses('DELETE FROM es.mt_events WHERE seq_id = 2', '"C(?::All)?"', 'the guard keeps an event that is not acknowledged');
	is(take(), '1 2 3', 'nothing is lost');
};

scenario 'partitions' => sub {
	new_store();
	consumer(4, q{key => $$e.data->>'k'$$});
	my $append = q{SELECT count(append('s', 'noted', jsonb_build_object('k', i % 16))) FROM generate_series(1, 160) i};
	sql($append);
	my %first = map { sql(receive(1)) => 1 } 1 .. 4;
	is(scalar keys %first, 4, 'a reader that never acknowledges still gets each partition in turn');

	my $holder = begin_transaction(q{CREATE TEMP TABLE held AS SELECT * FROM receive('C')});
	sql('CALL drain()');
	is($holder->query_safe(q{SELECT count(*) + (SELECT count(*) FROM audit), count(*) FILTER (WHERE data IN (SELECT data FROM audit)) FROM held}),
		'160|0', 'a held partition keeps back its own keys, and no other');
	end_transaction($holder, 'ROLLBACK');
	refuses(q{SELECT drop_projection('C', keep_progress => true)}, 'ahead of its position', 'uneven partitions are not handed over');

	for my $change (q{7, $$e.data->>'k'$$}, q{1, $$e.data->>'k'$$}, q{3, $$e.data->>'k'$$})
	{
		sql("$append; CALL drain(3, 17); SELECT create_consumer('C', $change, replace => true)");
	}
	sql(q{CALL drain(2, 9); SELECT create_upcaster('noted', 'renoted', $$jsonb_build_object('k', 'x' || (e.data->>'k'))$$); CALL drain(2, 9)});
	sql(q{SELECT create_consumer('C', 5, $$e.data->>'k' || 'y'$$, replace => true); CALL drain()});
	exact('audit', 'other partitions, upcasters and keys cause neither a loss nor a repeat');
	is_in_order(q{ltrim(data->>'k', 'x')}, 'and keep the order');
	is_sql(shard('C:All', 'events_total'), 640, 'each event is counted once');
};

scenario 'uneven partitions' => sub {
	new_store();
	sql(q{CREATE FUNCTION key_of(jsonb) RETURNS text IMMUTABLE LANGUAGE sql RETURN $1->>'k'});
	consumer(2, q{key => 'key_of(e.data)'});
	sql(q{SELECT count(append('s', 'noted', jsonb_build_object('k', i % 8))) FROM generate_series(1, 24) i});
	my $uneven = q{SELECT rewind('C'); TRUNCATE audit; CALL drain(1)};
	my $unread = 'seq_id = (SELECT min(seq_id) FROM es.mt_events WHERE seq_id NOT IN (SELECT seq_id FROM audit))';
	my $rekey = "UPDATE es.mt_events SET data = (SELECT data FROM audit LIMIT 1) WHERE $unread";
	sql($uneven);
	refuses($rekey, 'cannot change the key of event', 'an event cannot move under the receipt of another partition');
	sql(qq{UPDATE es.mt_events SET data = data || '{"other": 1}'; SELECT pause('C'); $rekey; SELECT resume('C'); CALL drain()});
	exact('audit', 'but it can change otherwise, or during a pause');

	my $define = sub { qq{CREATE OR REPLACE FUNCTION inner_key(jsonb) RETURNS text IMMUTABLE LANGUAGE plpgsql AS \$\$BEGIN RETURN \$1->>'k' || '$_[0]'; END\$\$;} };
	sql($define->('a') . q{CREATE FUNCTION outer_key(jsonb) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN inner_key($1); END';
		SELECT create_consumer('C', 2, 'outer_key(e.data)', replace => true)});
	for ([ $define->('b'), 'replaced' ], [ 'BEGIN; DROP FUNCTION inner_key;' . $define->('c') . 'COMMIT;', 'dropped and made again' ])
	{
		sql("$uneven; $_->[0] CALL drain()");
		exact('audit', "a function that the key calls indirectly can be $_->[1]");
	}
	sql(q{SELECT create_consumer('C', 2, $$e.data->>'k'$$, replace => true)});
	my $holder = begin_transaction(q{SELECT rewind('C'); COMMIT; BEGIN;} . receive());
	is_sql(q{SET lock_timeout = '10s';} . $define->('d'), q{}, 'that waits for no reader whose key calls none');
	end_transaction($holder);
	sql(q{SELECT create_upcaster('noted', 'keyed', $$jsonb_build_object('k', outer_key(e.data))$$)});
	sql("$uneven;" . $define->('e') . 'CALL drain()');
	exact('audit', q{an upcaster's function can be replaced too});

	sql(q{SELECT drop_upcaster('noted'); CREATE DOMAIN label AS text;
		SELECT create_consumer('C', 2, 'key_of(e.data)::label', replace => true)});
	sql("$uneven; ALTER DOMAIN label RENAME TO gone");
	refuses($_, 'which events the partitions', 'without the old key, partitions that are ahead cannot be given a new one')
	  for q{SELECT create_consumer('C', 2, 'key_of(e.data)', replace => true)}, q{SELECT create_upcaster('noted', 'renoted')},
	  q{ALTER FUNCTION key_of STRICT};
	sql(q{SELECT pause('C'); SELECT rewind('C'); SELECT create_consumer('C', 2, 'key_of(e.data)', replace => true)});
	sql(q{SELECT resume('C'); TRUNCATE audit; CALL drain()});
	exact('audit', 'the remedies work without it');
};

scenario 'a key that is looked up' => sub {
	my $attach = sub { qq{SELECT attach_table('outbox', 'seq_id = id, type = ''noted'', $_[0]')} };
	my $create = sub { qq{SELECT create_consumer('C', $_[0], replace => true)} };
	my $upcast = sub { qq{SELECT create_upcaster('noted', 'named', \$\$jsonb_build_object('k', $_[0])\$\$, replace => true)} };
	my $by_data = $create->(q{2, $$e.data->>'k'$$});
	sql(q{CREATE TABLE outbox (id bigserial PRIMARY KEY, stream text, body bytea DEFAULT '{}');
		CREATE TABLE alias AS SELECT i::text AS stream, i::text AS name FROM generate_series(0, 7) i;
		CREATE FUNCTION name_of(text) RETURNS text STABLE LANGUAGE sql RETURN (SELECT name FROM alias WHERE stream = $1);
		CREATE FUNCTION tidy(text) RETURNS text STABLE LANGUAGE sql RETURN lower($1);
		INSERT INTO outbox (stream) SELECT i % 8 FROM generate_series(1, 16) i;} . $attach->('stream_id = name_of(stream), data = body'));
	consumer(1);
	refuses($create->(2), 'for stream_id uses function name_of', 'partitions cannot go by a stream that the map looks up');
	refuses($by_data, 'for stream_id uses function name_of', 'nor fall back on it');
	sql($attach->('stream_id = stream, data = to_jsonb(name_of(stream))') . ';' . $create->(2));
	refuses($by_data, 'for data uses function name_of', 'nor go by a payload that it looks up');

	sql($attach->(q{stream_id = concat(tidy(stream), id::text), data = body}) . ";$by_data");
	refuses($attach->('stream_id = name_of(stream), data = body'), 'function name_of', 'a later map cannot bring that about');
	refuses($attach->('stream_id = stream, tenant_id = current_user, data = body'), 'for tenant_id', 'also for the tenant');
	refuses(q{CREATE OR REPLACE FUNCTION tidy(text) RETURNS text STABLE LANGUAGE sql RETURN name_of($1)}, 'function name_of', 'nor a function');
	refuses($upcast->('(SELECT min(name) FROM alias)'), 'upcaster of "noted" uses table public.alias', 'nor an upcaster');
	refuses($upcast->('now()'), 'function now', 'nor the time');
	sql($upcast->('(SELECT count(*) FROM jsonb_each(e.data)) || e.stream_id'));
	sql($create->(q{2, $$e.data->>'k'$$, event_types => '{named}'}) . q{; SELECT create_upcaster('named', 'other');} . $upcast->('name_of(e.stream_id)'));
	refuses(q{SELECT drop_upcaster('named')}, 'function name_of', 'nor the end of an upcaster that kept such events away');

	sql($create->(q{8, 'e.seq_id % 4'}) . q{; SELECT rewind('C');} . $attach->(q{stream_id = ''s'', data = body}));
	sql($upcast->('1 / (SELECT count(*) FROM alias WHERE name::int = e.seq_id / 2)'));
	sql(q{DELETE FROM alias WHERE name > '3'; SELECT count(*) FROM receive('C', wait => '10min'); CALL drain(2);
		INSERT INTO alias SELECT i, i FROM generate_series(4, 8) i; SELECT count(*) FROM retry_dead_letters('C'); CALL drain()});
	is_sql('SELECT count(*), count(DISTINCT seq_id) FROM audit', '16|16', 'a key that reads no payload does not depend on an upcaster');
};

scenario 'an outbox' => sub {
	sql(q{CREATE TABLE outbox (id bigserial PRIMARY KEY, stream text); SELECT attach_table('outbox', 'seq_id = id, stream_id = stream')});
	consumer(2, q{store => 'outbox'});
	my $fill = q{INSERT INTO outbox (stream) SELECT i % 8 FROM generate_series(1, 16) i;};
	my $relay = q{BEGIN; INSERT INTO audit (seq_id) SELECT seq_id FROM receive('C', wait => '10min'); SELECT acknowledge('C');
		DELETE FROM outbox WHERE id IN (SELECT seq_id FROM audit); COMMIT;};
	sql($fill . $relay x 2);
	is_sql('SELECT count(*), (SELECT count(*) FROM outbox) FROM audit', '16|0', 'a reader can delete what it has acknowledged');

	settle();
	sql(qq{$fill CALL drain(); SELECT wait_for_non_stale('C'); DELETE FROM outbox WHERE id = 20});
	my $import = begin_transaction(q{INSERT INTO outbox VALUES (20, 'late')});
	sql($fill);
	await('mark = 48 FROM projection_daemon.mark_state');
	end_transaction($import);
	is(take(), q{}, 'readers stop at an event that has been missed');
	is_sql(q{SELECT previous_seq_id FROM rewind('C', 19)} . ';' . q{CALL drain(); SELECT count(*) FROM audit WHERE stream = 'late'},
		"32\n1", 'and a rewind brings it');
};

scenario 'a rejected event parks its key' => sub {
	new_store();
	consumer(2, 'include_archived => false');
	append_to('abcabcabc');
	sql('INSERT INTO poison VALUES (4), (5); CALL drain()');
	settle();
	is_sql(q{SELECT string_agg(seq_id || ':' || waiting || ':' || message, ' ' ORDER BY seq_id) FROM dead_letters},
		'4:1:poison 5:1:poison', 'it is a letter, with the later events behind it');
	append_to('ac');
	sql('CALL drain()');
	is_sql('SELECT seq_id FROM audit WHERE seq_id > 9', '11', 'new events of its key wait too');
	refuses(q{SELECT wait_for_non_stale('C', sequence => 10)}, 'waits behind dead letter', 'a wait for one says so');

	is_sql(q{SELECT outcome FROM retry_dead_letters('C')}, "offered\noffered", 'a retry offers them');
	sql('DELETE FROM poison WHERE seq_id = 4; UPDATE es.mt_events SET is_archived = true WHERE seq_id = 7');
	append_to('a');
	sql('CALL drain(size => 2)');
	settle();
	is_sql(delivered('audit') . q{ WHERE stream = 'a'}, '1 4 7 10 12', 'in order, before new ones, and although archived since');
	is_sql(letters('C'), '5', 'one that fails again is a letter again');
	sql(q{SELECT discard_dead_letters('C'); CALL drain()});
	settle();
	is_sql(q{SELECT string_agg(seq_id::text, ' ' ORDER BY seq_id) FROM audit}, '1 2 3 4 6 7 8 9 10 11 12', 'a discard releases what has waited');
	is_sql(shard('C:All', 'parked, dead_letters'), '0|0', 'nothing stays parked');
};

scenario 'the other policies' => sub {
	new_store();
	consumer(q{on_error => 'dead_letter'});
	append_events(3);
	sql('INSERT INTO poison VALUES (2), (5); CALL drain()');
	is_sql(delivered('audit'), '1 3', 'dead_letter lets the key go on');

	sql(q{SELECT create_consumer('C', on_error => 'pause')});
	append_events(3);
	sql('CALL drain(1)');
	is_sql(shard('C:All', 'agent_status, failed_seq_id, pause_reason'), 'Paused|5|poison', 'pause stops at the event');
	is_sql('BEGIN;' . receive(q{wait => '60s'}) . q{SELECT reject('C', 5, 'still'); COMMIT}, "5 6\n", 'and offers it again after a delay');
	sql(q{SELECT skip_event('C', 5)});
	is(take(), '6', 'until it is skipped');
	sql(q{SELECT retry_dead_letters('C')});
	is(take(), '2 5', 'both letters can be retried');
	becomes(shard('C:All', 'agent_status, last_seq_id'), 'Running|6', 'the shard runs again');
};

scenario 'an event that cannot be handed out' => sub {
	new_store();
	sql(q{CREATE TABLE outbox (id bigserial PRIMARY KEY, stream text, payload text);
		SELECT attach_table('outbox', 'seq_id = id, stream_id = stream, data = payload::jsonb')});
	consumer(3, q{store => 'outbox'}, q{key => $$(e.data->>'k')::int$$});
	sql(q{INSERT INTO outbox (stream, payload)
		VALUES ('a', '{"k": 1}'), ('b', 'no json'), ('c', '{"k": "x"}'), ('b', '{}'), ('d', '{"k": 2}'); CALL drain()});
	settle();
	is_sql(q{SELECT string_agg(seq_id || ':' || sqlstate || ':' || waiting, ' ' ORDER BY seq_id) FROM dead_letters},
		'2:22P02:1 3:22P02:0', 'is a letter if its map or its key fails, and holds its stream');
	sql(q{UPDATE outbox SET payload = '{}' WHERE id IN (2, 3); SELECT retry_dead_letters('C'); CALL drain()});
	is_sql(q{SELECT string_agg(seq_id::text, ' ' ORDER BY seq_id) FROM audit}, '1 2 3 4 5', 'and comes once it is mended');
	is_in_order('stream', 'in order');
};

scenario 'late events' => sub {
	new_store();
	consumer(4);
	sql(q{SELECT setval('es.mt_events_sequence', 40)});
	sql(q{SELECT insert_event(i, 's' || i % 7) FROM generate_series(2, 40, 2) i});
	await('mark = 40 FROM projection_daemon.mark_state');
	sql('CALL drain(3)');
	sql(q{SELECT insert_event(i, 's' || i % 7) FROM generate_series(1, 40, 4) i; CALL drain()});
	settle();
	sql(q{SELECT insert_event(i, 's' || i % 7) FROM generate_series(3, 40, 4) i; CALL drain(2, 1)});
	sql(q{SELECT create_consumer('C', 3, replace => true); CALL drain()});
	exact('audit', 'each comes once, whichever partitions had passed its number');
};

scenario 'tenants, filters and control' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('First');
	append_events(2, 'a');
	consumer(q{event_types => '{noted}'}, q{start_from => 'present'}, q{after => '{First}'});
	sql(q{SELECT pause('First'); SELECT append('s', 'other', '{}', 'a')});
	append_events(4, $_) for qw(a b);
	is(take(), q{}, 'it does not overtake what it runs after');
	sql(q{SELECT resume('First')});
	settle('First');
	sql('CALL drain(4, 1)');
	is_sql(delivered('audit', 'a'), '4 5', 'it starts at its start, and takes only its types');
	is_sql(delivered('audit', 'b'), '1 2', 'tenants take turns');
	sql(q{SELECT pause('C', 'a')});
	is(take() . '/' . take(), '3 4/', 'a paused tenant has no events');
	is_sql(q{SELECT previous_seq_id FROM rewind('C', 2, tenant => 'b')}, 4, 'a rewind finds the position');
	sql(q{SELECT resume('C', 'a')});
	is(take(q{tenant => 'a'}) . '/' . take(q{tenant => 'a'}) . '/' . take(), '6 7//3 4', 'and concerns only its tenant');

	append_events(1, 'b');
	await(q{mark = 5 FROM projection_daemon.mark_state WHERE tenant = 'b'});
	my $removal = begin_transaction('LOCK es.mt_events_b');
	my $reader = launch(q{SELECT count(*) FROM receive('C')});
	await(q{count(*) = 1 FROM pg_stat_activity WHERE application_name = 'launched' AND wait_event_type = 'Lock'});
	$removal->query_safe(q{DELETE FROM es.mt_tenant_partitions WHERE partition_value = 'b'; DROP SEQUENCE es.mt_events_sequence_b});
	end_transaction($removal);
	is($reader->(), 0, 'a reader passes over a tenant that is being removed');
};

scenario 'another daemon' => sub {
	new_store();
	consumer();
	append_events(1);
	take();
	settle();
	append_events(2);
	await('mark = 3 FROM projection_daemon.mark_state');
	is_sql(q{BEGIN; UPDATE es.mt_event_progression SET last_seq_id = 2, last_updated = '2020-01-01' WHERE name = 'C:All';} . receive() . 'COMMIT',
		q{}, 'that has moved the position keeps the readers out at once');
	becomes(shard('C:All', 'agent_status, waiting_for'), 'Paused|another daemon, which moves the same position', 'and pauses the shard');
	sql(q{SELECT resume('C')});
	is_sql(receive(q{wait => '10min'}), '3', 'until resume()');
};

scenario 'a reset' => sub {
	new_store();
	consumer(4);
	append_to('abcdefgh');
	sql('CALL drain(2); BEGIN; TRUNCATE es.mt_events, es.mt_streams, es.mt_event_progression, audit; ALTER SEQUENCE es.mt_events_sequence RESTART; COMMIT');
	await('mark = 0 FROM projection_daemon.mark_state');
	await('count(valid_until) = 0 FROM projection_daemon.shard_state');
	append_to('abcdefgh');
	sql('CALL drain()');
	exact('audit', 'voids what was acknowledged');
};

done_testing();
