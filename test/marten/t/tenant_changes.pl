# Marten adds and removes tenants while the workers run.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited);
use Test::More;

start_marten();

my $shards = q{SELECT string_agg(tenant, ',' ORDER BY tenant COLLATE "C") FROM projection_daemon.shards};
my $app = MartenTest->new(tenancy => 'partitioned');
$app->create_audit('audit');

# A suffix that is shared, one that differs from another in case alone, and an id that is no identifier.
my @tenants = qw(a b);
for my $new ([ one => 'shared' ], [ two => 'shared' ], [ red => 'red' ], [ RED => 'RED' ], [ Mixed => 'MiXed' ],
	[ q{it's: odd} => 'odd' ])
{
	my ($tenant, $suffix) = @{$new};

	$app->call('add_tenants', suffixes => { $tenant => $suffix });
	push @tenants, $tenant;
	$app->write_events(saves => 10, tenants => [ @tenants[ -2, -1 ] ]);
	$app->is_exact('audit', "tenant $tenant with suffix $suffix is served");
}
is($app->sql($shards), join(q{,}, sort @tenants), 'each tenant has a shard');

$app->sql(q{TRUNCATE audit; SELECT projection_daemon.rewind('audit', tenant => t) FROM unnest('{two,RED}'::text[]) t});
$app->wait_for_workers;
$app->same_rows(
	'SELECT tenant_id, seq_id FROM audit',
	q{SELECT tenant_id, seq_id FROM mt_events WHERE tenant_id IN ('two', 'RED')},
	'tenants that share a partition are rewound apart');
$app->stop;

$app = MartenTest->new(tenancy => 'partitioned');
$app->create_audit('audit');
$app->write_events(saves => 10);
$app->wait_for_workers;
$app->start_writers(tenants => ['a']);
$app->call('remove_tenant', name => 'b');
$app->eventually($shards, 'a', 'a removed tenant loses its shard');
$app->wait_for_workers;
is_deeply([ grep { /:b\z/x } keys %{ $app->call('progress') } ], [], 'and gets no progression row back');
is($app->sql(q{SELECT code FROM projection_daemon.health() WHERE severity = 'error'}), q{}, 'nothing is left broken');

$app->sql(q{DELETE FROM audit WHERE tenant_id = 'b'});
$app->add_tenants('b');
$app->start_stream('b', opened('Bo'), deposited(1));
$app->finish_writers;
$app->is_exact('audit', 'added again, it starts from its first event, and the other tenant missed nothing');
$app->stop;

for my $place (
	[ 'in the document schema', document_schema => 'documents' ],
	[ 'in a schema of its own', registry_schema => 'tenants' ])
{
	my ($where, %settings) = @{$place};

	$app = MartenTest->new(tenancy => 'partitioned', schema => 'events', %settings);
	$app->create_audit('audit');
	$app->call('add_tenants', suffixes => { late => 'Other' });
	$app->sql(q{SELECT projection_daemon.create_tenant('ours')});
	$app->deploy;
	$app->write_events(saves => 20, tenants => [qw(a late ours)]);
	$app->is_exact('audit', "registry $where: tenants of Marten and of create_tenant are served");
	$app->stop;
}

done_testing();
