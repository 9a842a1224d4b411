# Each tenant of a partitioned store has its own mark, agent and failures.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();
my $statuses = q{SELECT string_agg(tenant || '=' || agent_status, ' ' ORDER BY tenant) FROM shards};

scenario 'each tenant has its own shard and mark row' => sub {
	new_store(tenants => [qw(a b idle)]);
	subscribe('Audit');
	sql(append_sql(3, 'a') . append_sql(5, 'b'));
	exact('audit', 'equal numbers of two tenants are different events');
	becomes(progression('Audit'), 'Audit:All:a=3 Audit:All:b=5 Audit:All:idle=0', 'a row per tenant, none store-wide');
	becomes(progression('HighWaterMark') . q{ AND name <> 'HighWaterMark'},
		'HighWaterMark:a=3 HighWaterMark:b=5', 'a mark row per tenant that has events');
	is_sql('SELECT DISTINCT tenant_id, shard FROM audit ORDER BY 1',
		"a|Audit:All:a\nb|Audit:All:b", 'current_shard() is the identity');
};

scenario 'an open append holds its own tenant only' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	sql(append_sql(1000, 'a') . append_sql(3, 'b'));
	my $slow = begin_transaction(append_sql(1, 'a', 'slow'));
	append_events(1, 'a');
	append_events(1, 'b');
	becomes(delivered('audit', 'b'), '1 2 3 4', "the other tenant's next event applies");
	sql('BEGIN;' . append_sql(1, 'b') . 'ROLLBACK;' . append_sql(1, 'b'));
	becomes(delivered('audit', 'b'), '1 2 3 4 6', 'and one behind a hole of its own');
	is(settle('Audit:All:b'), 't', 'waiting for that tenant returns');
	becomes('SELECT tenant, mark, blocked_by FROM high_water ORDER BY 1', "a|1000|{$slow->{pid}}\nb|6|", 'one mark is held');
	end_transaction($slow);
	exact('audit', 'the held tenant follows');
};

scenario 'lag is counted per tenant' => sub {
	new_store(tenants => [qw(a b c)]);
	sql(q{
		INSERT INTO es.mt_event_progression (name, last_seq_id) VALUES ('Retired:All:a', 1);
		SELECT count(append('s' || n % 500, 'noted', '{}', tenant => 'a')) FROM generate_series(1, 9000) n});
	append_events(10, 'c');
	subscribe('Audit', 'paused => true');
	sql(q{SELECT resume('Audit', 'a'), resume('Audit', 'b')});
	is(settle(), 't', 'waiting ignores a retired row and a stopped shard');
	becomes('SELECT tenant, lag FROM shards ORDER BY 1', "a|0\nb|0\nc|10", 'no tenant is measured by another');
	is_sql(progression('Audit') . q{ AND name = 'Audit:All:c'}, q{}, 'the lagging one has no row yet');
	is_sql(progression('Retired'), 'Retired:All:a=1', 'the retired row is left alone');
};

scenario 'a failure pauses its own tenant only' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit', q{on_error => 'pause'});
	set_trap('audit', 2, undef, 'a');
	sql(append_sql(3, 'a') . append_sql(3, 'b'));
	becomes('SELECT tenant, agent_status, last_seq_id FROM shards ORDER BY 1', "a|Paused|1\nb|Running|3", 'one shard pauses');
	sql(q{SELECT skip_event('Audit:All:a', 2)});
	settle();
	is_sql(letters('Audit'), 'a:2', "skip_event takes the tenant's identity");
	clear_traps();
	is_sql(q{SELECT count(*) FROM retry_dead_letters('Audit:All:b'); SELECT discard_dead_letters('Audit:All:b')},
		"0\n0", "the other tenant's identity reaches no letter");
	is_sql(q{SELECT outcome FROM retry_dead_letters('Audit:All:a')}, 'applied', 'its own does');
	exact('audit', 'nothing is lost');
};

scenario "one tenant's agent is stopped and started alone" => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	sql(q{SELECT pause('Audit:All:a');} . append_sql(1, 'a') . append_sql(1, 'b'));
	settle();
	is_sql($statuses, 'a=Stopped b=Running', 'by its identity');
	is_sql('SELECT tenant_id FROM audit', 'b', 'only the other tenant is served');
	sql(q{CALL catch_up('Audit:All:a')});
	exact('audit', 'catch_up takes the identity too');

	sql(q{SELECT pause('Audit'); SELECT create_tenant('c'); SELECT resume('Audit', tenant => 'a')});
	$node->restart;
	sql(join q{}, map { append_sql(1, $_) } qw(a b c));
	settle();
	is_sql($statuses, 'a=Running b=Stopped c=Stopped', 'a new tenant inherits the pause, and all lasts a restart');
	is_sql('SELECT tenant_id, seq_id FROM audit ORDER BY 1, 2', "a|1\na|2\nb|1", 'stopped agents deliver nothing');
	sql(q{SELECT resume('Audit')});
	exact('audit', 'resuming the projection starts every agent');
};

scenario 'a tenant id may look like a part of an identity' => sub {
	new_store(tenants => [qw(All V2)]);
	subscribe('Audit');
	sql(q{SELECT pause('Audit:All:All')});
	is_sql($statuses, 'All=Stopped V2=Running', "a tenant's identity names that tenant");
	sql(q{SELECT pause('Audit:All')});
	is_sql($statuses, 'All=Stopped V2=Stopped', 'the store-wide identity wins over a tenant of that name');
};

scenario 'tenants come and go while the workers run' => sub {
	new_store(tenants => ['a']);
	subscribe('Audit');
	append_events(1, 'a');
	settle();
	my $offset = log_offset();
	my $slow = begin_transaction(append_sql(1, 'a'));
	sql(q{SELECT create_tenant('b');} . append_sql(2, 'b'));
	becomes(delivered('audit', 'b'), '1 2', 'a tenant added during an append is served');
	end_transaction($slow);

	# Marten adds and removes a tenant in several transactions.
	sql(q{
		INSERT INTO es.mt_tenant_partitions VALUES ('Acme Ltd', 'acme');
		CREATE TABLE es.mt_streams_acme PARTITION OF es.mt_streams FOR VALUES IN ('Acme Ltd');
		CREATE TABLE es.mt_events_acme PARTITION OF es.mt_events FOR VALUES IN ('Acme Ltd')});
	becomes(q{SELECT tenant FROM health() WHERE code = 'tenant_incomplete'}, 'Acme Ltd', 'a half-made tenant shows');
	sql('CREATE SEQUENCE es.mt_events_sequence_acme;' . append_sql(1, 'Acme Ltd'));
	becomes(delivered('audit', 'Acme Ltd'), '1', 'and is served once it is whole');

	sql(q{
		DELETE FROM es.mt_tenant_partitions WHERE partition_value = 'b';
		ALTER TABLE es.mt_events DETACH PARTITION es.mt_events_b CONCURRENTLY;
		ALTER TABLE es.mt_streams DETACH PARTITION es.mt_streams_b CONCURRENTLY;
		DROP TABLE es.mt_events_b, es.mt_streams_b;
		DROP SEQUENCE es.mt_events_sequence_b;
		DELETE FROM es.mt_event_progression WHERE split_part(name, ':', -1) = 'b'});
	append_events(1, 'a');
	settle();
	is_sql(
		q{SELECT tenant FROM shards UNION ALL SELECT tenant FROM high_water UNION ALL SELECT tenant FROM health()
		UNION ALL SELECT split_part(name, ':', -1) FROM es.mt_event_progression INTERSECT SELECT 'b'
		EXCEPT VALUES ('a'), ('Acme Ltd')}, q{}, 'a removed tenant leaves no trace');
	unlike(log_since($offset), qr/ERROR|FATAL/, 'and no error');
};

done_testing();
