# Emmett, written by its own client.

use strict;
use warnings;

use DaemonTest qw(start_node);
use IPC::Run qw(run);
use Replication qw(record is_in_order);
use Test::More;

BAIL_OUT('NPM_DIR must name the directory that test/npm/build filled') unless $ENV{NPM_DIR};

my $node = start_node('emmett');
my $ATTACH = q{SELECT projection_daemon.attach_store('public', gap_grace => '100ms')};
my $EVENTS = q{SELECT count(*) FROM emt_messages WHERE message_kind = 'E'};

sub sql { return $node->safe_psql('postgres', shift) }

sub emmett
{
	my (@rounds) = @_;
	my $output;
	my $connection = sprintf 'postgresql://%s@localhost:%d/postgres?host=%s', scalar getpwuid $>, $node->port, $node->host;

	run([ 'node', "$ENV{NPM_DIR}/emmett.js", $connection, @rounds ], '>&', \$output) or die "Emmett failed: $output\n";
	return;
}

# Emmett's migration drops each function that has the name of one of its former ones, in whatever schema.
emmett();
is(sql(q{SELECT count(*) FROM pg_proc WHERE proname IN ('create_tenant', 'emt_append_to_stream')}), '2',
	'it migrates a database that has the extension');
my ($remedy) = ($node->psql('postgres', $ATTACH))[2] =~ /HINT: +(.*)/;
is($remedy, 'CREATE INDEX ON public.emt_messages (global_position);', 'the missing index is named');
sql("$remedy $ATTACH;" . record() . q{;
	CREATE TABLE carts (tenant_id text, id text, total int DEFAULT 0, PRIMARY KEY (tenant_id, id));
	SELECT projection_daemon.create_table_projection('Carts', 'carts', stream_type => 'cart',
		rules => $${"Added": "total = total + (e.data->'amount')::int"}$$)});
is(sql('SELECT kind, tenancy FROM projection_daemon.stores'), 'emmett|conjoined', 'it is recognized');

emmett(50);
is(sql(q{SELECT max(global_position) > count(*), count(*) FILTER (WHERE message_kind = 'C') FROM emt_messages}),
	't|1', 'the client has left holes, and a command');
is_in_order($node, sql($EVENTS), 'each event comes once and in order, and the command does not');
is( sql('SELECT id, total FROM carts ORDER BY 1'),
	sql(q{SELECT stream_id, sum((message_data->'amount')::int) FROM emt_messages
		JOIN emt_streams USING (stream_id) WHERE stream_type = 'cart' GROUP BY 1 ORDER BY 1}),
	q{the stream type is Emmett's});

sql(q{UPDATE emt_messages SET is_archived = true WHERE stream_id = 'cart-1';
	SELECT emt_add_partition('acme');
	SELECT emt_append_to_stream(ARRAY[gen_random_uuid()::text], ARRAY['{"amount": 7}'::jsonb], ARRAY['{}'::jsonb],
		'{1}', '{Added}', '{E}', 'cart-2', 'cart', NULL, 'acme')});
is_in_order($node, sql($EVENTS), 'a new partition is read, and archiving delivers nothing again');
sql(q{SELECT projection_daemon.rebuild('Carts')});
sql(q{SELECT projection_daemon.wait_for_non_stale(timeout => '60s')});
is( sql(q{SELECT string_agg(tenant_id || '/' || id, ' ' ORDER BY tenant_id COLLATE "C", id) FROM carts}),
	'*DEFAULT*/cart-1 *DEFAULT*/cart-2 *DEFAULT*/cart-3 *DEFAULT*/cart-4 acme/cart-2',
	'a partition is a tenant, and a rebuild keeps what is archived');
is(sql(q{SELECT * FROM projection_daemon.health() WHERE severity <> 'info'}), q{}, 'nothing needs attention');

done_testing();
