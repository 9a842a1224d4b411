# Readers in Python and JavaScript compete for one consumer, directly and through
# pgbouncer in transaction mode, while they are killed and the partitions change.

use strict;
use warnings;

use DaemonTest;
use PostgreSQL::Test::Utils qw(append_to_file);
use Readers qw(start_reader kill_reader manual_shows);
use Test::More;

BAIL_OUT('NPM_DIR must name the directory that test/npm/build filled') unless $ENV{NPM_DIR};

my $node = start_server();
my $user = getpwuid $>;
my $host = $node->host;
my $pooled = PostgreSQL::Test::Cluster::get_free_port();

sub start_pgbouncer
{
	my $directory = PostgreSQL::Test::Utils::tempdir();

	append_to_file("$directory/users", qq{"$user" ""\n});
	append_to_file(
		"$directory/pgbouncer.ini", join "\n",
		'[databases]', "postgres = host=$host port=" . $node->port,
		'[pgbouncer]', "unix_socket_dir = $host", "listen_port = $pooled",
		'auth_type = trust', "auth_file = $directory/users",
		'pool_mode = transaction', 'default_pool_size = 3', 'server_round_robin = 1', q{});
	start_reader('pgbouncer', "$directory/pgbouncer.ini");
	return await("(pg_stat_file('$host/.s.PGSQL.$pooled', true)).size IS NOT NULL");
}

# Debian's psycopg is for Debian's Python, whichever comes first on PATH.
sub psycopg
{
	my ($port) = @_;

	return start_reader('/usr/bin/python3', 'test/clients/reader.py', "host=$host port=$port dbname=postgres user=$user", 'Mailer');
}

sub pg
{
	my ($port) = @_;

	return start_reader('node', "$ENV{NPM_DIR}/reader.js", "postgresql://$user\@localhost:$port/postgres?host=$host", 'Mailer');
}

sub append_more
{
	return sql(q{SELECT count(append('s' || i % 23, 'noted', '{}')) FROM generate_series(1, 300) i});
}

manual_shows('python', 'test/clients/reader.py');
manual_shows('js', 'test/npm/reader.js');

# A reader stands still in the middle of its events while the test holds lock 1.
new_store();
sql(q{
	CREATE TABLE audit (n bigserial, tenant_id text, seq_id bigint, stream text, client text, alone boolean);
	CREATE TABLE poison (seq_id bigint);
	CREATE FUNCTION record(client text, number bigint, stream text) RETURNS boolean LANGUAGE sql AS $$
		SELECT pg_advisory_xact_lock_shared(1) WHERE number % 5 = 0;
		INSERT INTO audit (tenant_id, seq_id, stream, client, alone)
		SELECT '*DEFAULT*', number, stream, client, pg_try_advisory_xact_lock(2, hashtext(stream))
		WHERE number NOT IN (TABLE poison);
		SELECT number NOT IN (TABLE poison) $$;
	SELECT create_consumer('Mailer', partitions => 8)});
start_pgbouncer();

my @kinds = map { ([ \&psycopg, $_ ], [ \&pg, $_ ]) } $node->port, $pooled;
my @readers = map { $_->[0]->($_->[1]) } @kinds;

for my $partitions (5, 8, 6)
{
	my $gate = begin_transaction('SELECT pg_advisory_xact_lock(1)');

	append_more();
	becomes(q{SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted},
		4, 'all four readers work at once');
	kill_reader($_) for @readers;
	end_transaction($gate);
	@readers = map { $_->[0]->($_->[1]) } @kinds;
	await(q{count(*) > (SELECT count(*) - 300 FROM es.mt_events) FROM audit});
	append_more();
	sql("SELECT create_consumer('Mailer', partitions => $partitions, replace => true)");
	exact('audit', "each event is handled once, after killed readers and a change to $partitions partitions");
}
kill_reader($_) for @readers;

my $reader = pg($pooled);
append_more();
exact('audit', 'pg alone keeps up through pgbouncer');
kill_reader($reader);

$reader = psycopg($pooled);
my $poison = sql('INSERT INTO poison SELECT max(seq_id) + 30 FROM es.mt_events RETURNING seq_id');
append_more();
settle();
is_sql('SELECT seq_id, message, waiting FROM dead_letters', "$poison|it is poison|11", 'psycopg rejects an event, and its stream waits');
sql(q{DELETE FROM poison; SELECT retry_dead_letters('Mailer')});
exact('audit', 'a retry brings them again');

is_sql(q{SELECT count(*) FROM (SELECT seq_id < lag(seq_id) OVER (PARTITION BY stream ORDER BY n) FROM audit) a (early) WHERE early},
	0, 'each stream has come in order');
is_sql('SELECT bool_and(alone) FROM audit', 't', 'no stream was with two readers at once');

done_testing();
