# A mapped table under the workers: waking, the mark, concurrent writers, and dumps.

use strict;
use warnings;

use IPC::Run qw(run);
use Replication qw(record is_in_order);
use DaemonTest;
use Test::More;

my $node = start_server();

my $TABLES = q{
	CREATE SCHEMA es;
	CREATE TABLE streams (id int PRIMARY KEY, version int DEFAULT 0);
	INSERT INTO streams SELECT generate_series(1, 10);
	CREATE TABLE es.outbox (id bigserial, stream int, version int, payload json) PARTITION BY HASH (stream);
	CREATE TABLE es.outbox_0 PARTITION OF es.outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE public.outbox_1 PARTITION OF es.outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE INDEX ON es.outbox (id);
	CREATE PROCEDURE put(s int) LANGUAGE sql AS $$
		WITH next AS (UPDATE streams SET version = version + 1 WHERE id = s RETURNING version)
		INSERT INTO es.outbox (stream, version, payload) SELECT s, version, '{}' FROM next $$;
	SELECT attach_table('es.outbox', 'seq_id = id, stream_id = stream, version = version, data = payload');
	SELECT attach_store('outbox', gap_grace => '100ms');} . record();

scenario 'a commit wakes the workers, and an open transaction holds the mark' => sub {
	sql($TABLES);
	stop_polling();
	sql('CALL put(1)');
	becomes('SELECT count(*) FROM seen', 1, 'through the parent');
	sql('INSERT INTO public.outbox_1 (stream, version) VALUES (3, 1)');
	becomes('SELECT count(*) FROM seen', 2, 'straight into a partition in another schema');

	my $open = begin_transaction('CALL put(2)');
	sql('CALL put(1)');
	becomes('SELECT mark, blocked_by FROM high_water', "2|{$open->{pid}}", 'the holder is named');
	is_sql('SELECT count(*) FROM seen', 2, 'the later event waits');
	end_transaction($open, 'ROLLBACK');
	becomes('SELECT count(*) FROM seen', 3, 'until the rollback');
};

scenario 'a row that the map fails on is a dead letter of each projection that needs the field' => sub {
	sql(q{CREATE TABLE log (id serial PRIMARY KEY, head text, body text);
		SELECT attach_table('log', $$seq_id = id, type = head::jsonb->>'type', data = body$$);
		CREATE TABLE sums (id int PRIMARY KEY, total int DEFAULT 0);
		CREATE TABLE counts (LIKE sums INCLUDING ALL);
		SELECT create_table_projection('sums', 'sums', $${"a": "total = total + e.data::int"}$$, key => '1', on_error => 'dead_letter');
		SELECT create_table_projection('counts', 'counts', '{"a": "total = total + 1"}', key => '1', on_error => 'dead_letter');
		INSERT INTO log (head, body) VALUES ('{"type": "a"}', '1')});
	settle();
	sql(q{INSERT INTO log (head, body) VALUES ('torn', '2')});
	settle();
	sql(q{INSERT INTO log (head, body) VALUES ('{"type": "a"}', '4'), ('{"type": "a"}', 'torn'), ('{"type": "a"}', '8')});
	settle();
	is_sql('SELECT s.total, c.total FROM sums s, counts c', '13|4', 'the other events are applied');
	is_sql(letters('sums'), '2 4', 'the type and the payload fail one projection');
	is_sql(letters('counts'), '2', 'and only the type the other');
};

scenario 'concurrent writers with rollbacks, a crash, and a dump' => sub {
	my $script = $node->basedir . '/writer.sql';

	sql($TABLES);
	PostgreSQL::Test::Utils::append_to_file(
		$script, q{\set s random(1, 10)
		BEGIN; CALL put(:s);
		\if random(1, 4) = 1
		ROLLBACK;
		\else
		COMMIT;
		\endif
		});
	for my $round (1, 2)
	{
		run([ qw(pgbench -n -c 4 -t 200 -f), $script, $node->connstr('postgres') ], '>&', \my $output) or die "pgbench\n";
		next if $round == 2;
		$node->stop('immediate');
		$node->start;
	}
	my $count = sql('SELECT count(*) FROM es.outbox');
	is_in_order($node, $count, 'each event once, in order');

	sql(q{CREATE FUNCTION fail(e event) RETURNS void LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
		SELECT create_subscription('fail', 'fail', start_from => 'present', on_error => 'dead_letter'); CALL put(1); CREATE DATABASE restored});
	settle();
	run([ 'pg_dump', $node->connstr('postgres') ], '|', [ qw(psql -Xq -v ON_ERROR_STOP=1), $node->connstr('restored') ],
		'>', \my $output) or die "the restore failed\n";
	$node->safe_psql('restored', 'CALL put(1); SELECT resume_after_restore()');
	is_in_order($node, $count + 2, 'a restored dump goes on from its position', 'restored');
	eventually($node, 'SELECT count(*) FROM dead_letters', 2, 'and has its dead letter', 'restored');
};

done_testing();
