# Marten appends on a publisher.  Subscribers split its tenants and keep the documents.

use strict;
use warnings;

use DaemonTest qw(start_node eventually);
use Manual qw(examples);
use MartenTest qw(start_marten opened deposited guide_blocks);
use Replication qw(copy_schema subscribe await_copy record is_in_order);
use Test::More;

my ($PUBLISH, $SUBSCRIBE, $LOST_SLOT, $CUT_OVER, $SPLIT) = map { $_->{sql} } examples('docs/replicas.md');
my $publisher = start_marten(conf => "wal_level = logical\nmax_wal_senders = 10\nmax_replication_slots = 10\n");
my @nodes = map {
	start_node("subscriber$_", "projection_daemon.node_number = $_\nwal_retrieve_retry_interval = 50ms\nmax_worker_processes = 24\n")
} 1, 2;

# An application whose database has no extension.
sub application
{
	my (%settings) = @_;
	my $app = MartenTest->empty;

	$app->sql('DROP EXTENSION projection_daemon');
	$app->deploy(%settings);
	return $app;
}

sub replicate
{
	my ($app, $node, $publication) = @_;
	my $db = $app->{db};

	$node->safe_psql('postgres', "CREATE DATABASE $db");
	copy_schema($publisher->connstr($db), $node->connstr($db), qw(-t mt_events* -t mt_streams* -t mt_tenant_partitions));
	$node->safe_psql($db, $SUBSCRIBE =~ s/CREATE SUBSCRIPTION[^;]*/subscribe($publisher->connstr($db), $publication, 'streaming = off')/er . record());
	return;
}

sub is_exact
{
	my ($app, $node, $condition, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_in_order($node, $app->sql("SELECT count(*) FROM mt_events WHERE type <> 'tombstone' AND $condition"), $name, $app->{db});
}

{
	my $app = application(tenancy => 'conjoined', append_mode => 'Rich');
	my @shares = (q{tenant_id < 'b'}, q{tenant_id >= 'b'});
	my $old = $app->start_stream('a', opened('Ada'), deposited(1));

	$app->sql($SPLIT =~ s/'m'/'b'/gr);
	$app->start_writers;
	replicate($app, $nodes[0], 'first_half');
	replicate($app, $nodes[1], 'second_half');
	$_->safe_psql($app->{db}, join q{}, guide_blocks('sql', 'Single-stream aggregate')) for @nodes;
	await_copy($_, $app->{db}) for @nodes;
	$app->call('roll_back', tenant => 'a', events => [ opened('Never') ]);
	$app->finish_writers;
	$app->start_stream($_, opened('New')) for qw(added zeta);
	is_exact($app, $nodes[$_], $shares[$_], "subscriber $_ has its tenants' events, a new tenant's too") for 0, 1;
	is(join(q{ }, map { $_->safe_psql($app->{db}, 'SELECT running_on_node FROM projection_daemon.shards LIMIT 1') } @nodes),
		'1 2', 'each shows its node number');

	$app->append('a', $old, deposited(2));
	my $number = $app->sql('SELECT max(seq_id) FROM mt_events');
	$nodes[0]->safe_psql($app->{db}, "SELECT projection_daemon.wait_for_non_stale(sequence => $number, timeout => '60s')");
	my $reader = $app->reader_on($nodes[0], reads => ['Account']);
	is_deeply(
		$reader->call('load', tenant => 'a', stream => $old),
		{ id => $old, version => 3, owner => 'Ada', balance => 3 },
		'C# reads its own write from the subscriber');

	$app->call('archive', tenant => 'a', stream => $old);
	$app->start_stream('a', opened('Later'));
	is_exact($app, $nodes[0], $shares[0], 'archiving delivers nothing again');
	is($nodes[0]->safe_psql($app->{db}, 'TABLE projection_daemon.dead_letters; SELECT * FROM projection_daemon.health() WHERE severity <> $$info$$'),
		q{}, 'and nothing needs attention');
	$_->stop for $reader, $app;
}

{
	my $app = application(features => ['archived_partitions']);
	my @streams = map { $app->start_stream(undef, opened('Ada'), deposited(1, 2)) } 1, 2;

	$app->call('archive', stream => $streams[0]);
	$app->sql($PUBLISH);
	replicate($app, $nodes[0], 'events');
	is_exact($app, $nodes[0], 'true', 'archived partitions are copied');
	$app->call('archive', stream => $streams[1]);
	$app->start_stream(undef, opened('Later'));
	is_exact($app, $nodes[0], 'true', 'rows that Marten inserts there again are not delivered again');

	my ($node, $db) = ($nodes[0], $app->{db});
	my $connection = '$$' . $publisher->connstr($db) . '$$';
	$node->safe_psql($db, 'ALTER SUBSCRIPTION events DISABLE');
	$app->start_stream(undef, opened('Meanwhile'));
	$node->safe_psql($db, $LOST_SLOT =~ s/'host=.*?'/$connection/r);
	is_exact($app, $node, 'true', 'the steps for a lost slot deliver only what is new');

	my $drawn = $app->sql('SELECT last_value FROM mt_events_sequence');
	my $findings = q{SELECT string_agg(code, ' ') FROM projection_daemon.health() WHERE severity <> 'info'};
	my ($drop, $advance) = split /\n/, $CUT_OVER;
	$node->safe_psql($db, $drop);
	like($node->safe_psql($db, $findings), qr/sequence_not_advanced/, q{at a cut-over Marten's sequence is behind});
	$node->safe_psql($db, $advance =~ s/1234/$drawn/r);
	is($node->safe_psql($db, $findings), 'subscription_missing', 'until it is set');
	$app->stop;
}

{
	my $app = application(tenancy => 'conjoined', features => ['archived_partitions']);
	my @streams = map { $app->start_stream($_, opened('Ada'), deposited(1)) } qw(a z);

	$app->sql($SPLIT);
	replicate($app, $nodes[1], 'first_half');
	await_copy($nodes[1], $app->{db});
	$app->call('archive', tenant => 'a', stream => $streams[0]);
	$app->start_stream($_, opened('Later')) for qw(a z);
	is_exact($app, $nodes[1], q{tenant_id = 'a'}, 'the row filters work on a partitioned table, and archiving under them');
	$app->stop;
}

{
	my $app = application(tenancy => 'partitioned');
	my ($node, $db) = ($nodes[1], $app->{db});

	$app->add_tenants(qw(a b));
	$app->write_events(saves => 10);
	$app->sql('CREATE PUBLICATION events FOR TABLE mt_events, mt_streams, mt_tenant_partitions');
	replicate($app, $node, 'events');
	$app->write_events(saves => 10);
	is_exact($app, $node, 'true', 'tenants with their own sequences');
	like(($node->psql($db, 'SELECT projection_daemon.wait_for_non_stale(sequence => 1)'))[2], qr/tenant/, 'a number needs its tenant');

	$app->add_tenants('c');
	$app->start_stream('c', opened('Cy'), deposited(1, 2));
	for my $code (qw(tenant_incomplete not_subscribed))
	{
		my $finding = "FROM projection_daemon.health() WHERE code = '$code' AND tenant = 'c'";

		eventually($node, "SELECT count(*) $finding", 1, "a new tenant is reported as $code", $db);
		$node->safe_psql($db, $node->safe_psql($db, "SELECT remedy $finding"));
	}
	is($node->safe_psql($db, q{SELECT projection_daemon.wait_for_non_stale(tenant => 'c', sequence => 3, timeout => '60s')}),
		't', 'after the two remedies its event can be waited for');
	is_exact($app, $node, 'true', 'and it is served');

	# The other subscriber keeps all tenants in one table.
	$node = $nodes[0];
	$app->sql('CREATE PUBLICATION whole FOR TABLE mt_events, mt_streams WITH (publish_via_partition_root)');
	$node->safe_psql('postgres', "CREATE DATABASE $db");
	$node->safe_psql(
		$db, q{CREATE EXTENSION projection_daemon;
		SELECT projection_daemon.create_store('public', 'conjoined'); SELECT projection_daemon.detach_store();
		ALTER TABLE mt_events DROP CONSTRAINT pkey_mt_events_seq_id, ADD PRIMARY KEY (seq_id, tenant_id);}
		  . subscribe($publisher->connstr($db), 'whole')
		  . q{; SELECT projection_daemon.attach_store('public');}
		  . record());
	$app->add_tenants('d');
	$app->start_stream('d', opened('Di'));
	my $wait = q{SELECT projection_daemon.wait_for_non_stale(tenant => 'd', raise => false};
	is($node->safe_psql($db, "$wait, sequence => 1, timeout => '60s'); $wait, sequence => 2, timeout => '10ms')"),
		"t\nf", q{in one table a new tenant needs no statement, and its numbers are not taken for another's});
	is_exact($app, $node, 'true', 'that subscriber has every event too');
	$app->stop;
}

done_testing();
