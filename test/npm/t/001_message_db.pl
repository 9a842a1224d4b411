# Message DB, installed by its own script and written through write_message.

use strict;
use warnings;

use DaemonTest qw(start_node);
use IPC::Run qw(run);
use PostgreSQL::Test::Utils qw(append_to_file);
use Replication qw(record is_in_order);
use Test::More;

BAIL_OUT('NPM_DIR must name the directory that test/npm/build filled') unless $ENV{NPM_DIR};

my $node = start_node('message_db', "timezone = 'Asia/Tokyo'\n");
my $script = $node->basedir . '/writer.sql';
my $output;

sub sql { return $node->safe_psql('postgres', shift) }

{
	local @ENV{qw(PGHOST PGPORT DATABASE_NAME CREATE_DATABASE)} = ($node->host, $node->port, 'postgres', 'off');
	run([ 'bash', "$ENV{NPM_DIR}/node_modules/\@eventide/message-db/database/install.sh" ], '>&', \$output)
	  or die "Message DB could not be installed: $output\n";
}

sql(    q{SELECT projection_daemon.attach_store('message_store', gap_grace => '100ms');}
	  . record() . q{;
	CREATE TABLE accounts (id text PRIMARY KEY, total int DEFAULT 0, empty int DEFAULT 0, at timestamptz);
	SELECT projection_daemon.create_table_projection('Accounts', 'accounts', stream_type => 'account', rules => $${
		"Deposited": "total = total + (e.data->'amount')::int, at = e.timestamp",
		"Touched": "empty = empty + (e.data IS NULL)::int"}$$)});
is(sql('SELECT kind, events FROM projection_daemon.stores'), 'message_db|message_store.messages', 'it is recognized');

append_to_file(
	$script, q{\set s random(1, 5)
	\set amount random(1, 100)
	BEGIN;
	\if :amount % 3 = 0
	SELECT write_message(gen_random_uuid()::text, 'account:command-' || :s, 'Deposited', '{"amount": 1000}');
	\else
	SELECT write_message(gen_random_uuid()::text, 'account-' || :s, 'Deposited', jsonb_build_object('amount', :amount));
	SELECT write_message(gen_random_uuid()::text, 'account-' || :s, 'Touched', NULL);
	\endif
	\if random(1, 4) = 1
	ROLLBACK;
	\else
	COMMIT;
	\endif
	});
ok(run([ qw(pgbench -n -c 4 -t 150 -U message_store -f), $script, $node->connstr('postgres') ], '>&', \$output),
	'four clients write, and roll some transactions back');

is_in_order($node, sql('SELECT count(*) FROM message_store.messages'), 'each message comes once, with versions from 1');
is( sql('SELECT id, total, empty FROM accounts ORDER BY 1'),
	sql(q{SELECT stream_name, sum((data->'amount')::int), count(*) FILTER (WHERE data IS NULL)
		FROM message_store.messages WHERE stream_name ~ '^account-' GROUP BY 1 ORDER BY 1}),
	'a category is a stream type, and data can be NULL');
is(sql(q{SELECT bool_and(at BETWEEN now() - interval '1 hour' AND now()) FROM accounts}), 't', 'times are UTC');
is(sql(q{SELECT * FROM projection_daemon.health() WHERE severity <> 'info'}), q{}, 'nothing needs attention');

done_testing();
