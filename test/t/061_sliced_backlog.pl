# A fold's first backlog is cut into slices, and gives what ordinary batches give.

use strict;
use warnings;

use Scenario;
use Test::More;

plan skip_all => 'slices need two cores' if `getconf _NPROCESSORS_ONLN` < 2;    ## no critic (ProhibitBacktickOperators)

my $node = start_server('projection_daemon.batch_memory = 1MB');

# A backlog is measured in numbers, so a hole makes a few events a large one.
sub fill_store
{
	new_store();
	sql(q{
		SELECT setseed(0.5);
		SELECT count(append('s' || n % 7, CASE WHEN random() < 0.1 THEN 'gone' ELSE 'noted' END,
			jsonb_build_object('Keys', ARRAY[(random() * 1500)::int, (random() * 1500)::int])))
		FROM generate_series(1, 2000) n;
		SELECT setval('es.mt_events_sequence', 300000);
		SELECT append('s0', 'gone', '{"Keys": [0]}');
		CREATE TYPE tally AS ("Digest" bigint, "Filler" text);
		CREATE FUNCTION spring(seq bigint) RETURNS integer LANGUAGE plpgsql AS $$
		BEGIN
			EXECUTE coalesce((SELECT action FROM trap WHERE seq_id = seq), 'SELECT');
			RETURN 0;
		END $$;
		CREATE FUNCTION keys(seq bigint, data jsonb) RETURNS integer[] IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			RETURN ARRAY(SELECT value::int + CASE seq WHEN 1900 THEN spring(seq) ELSE 0 END
				FROM jsonb_array_elements_text(data->'Keys'));
		END $$});
	await('mark = 300001 FROM high_water');
	return;
}

# With a batch_size, it takes ordinary batches.
sub register
{
	my ($name, @options) = @_;
	my $rules = q{$${"gone": "delete",
		"noted": "\"Digest\" = (coalesce(\"Digest\", 0) * 31 + e.seq_id) % 1000003, \"Filler\" = repeat('x', 1500)"}$$};

	return sql('SELECT create_document_projection('
		  . join(', ', "'$name', shape => 'tally', rules => $rules, key => 'keys(e.seq_id, e.data)'", @options) . ')');
}

sub is_as_in_batches
{
	my ($name) = @_;
	my $digest = q{SELECT md5(string_agg(data::text || mt_version, '' ORDER BY id)),
		(SELECT (events_total, dead_letters) FROM shards WHERE projection = '%1$s') FROM es.mt_doc_%1$s};

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	settle();
	register('Batched', 'batch_size => 50');
	settle();
	return is_sql(sprintf($digest, 'Sliced'), sql(sprintf $digest, 'Batched'), $name);
}

scenario 'two workers share it, across a restart' => sub {
	fill_store();
	close_gate('keys', 1900);
	register('Sliced');
	await(q{count(*) = 2 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted});
	is_sql(shard('Sliced:All', 'last_seq_id, progress > 0'), '0|t', 'the position waits, and progress shows');
	$node->restart;
	is_as_in_batches('the documents are the same');
	is_sql('SELECT count(DISTINCT xmin::text) FROM es.mt_doc_sliced', 1, 'each was written once');

	sql(q{SELECT rebuild('Sliced')});
	is_sql(q{SELECT wait_for_rebuild('Sliced', timeout => '30s'); SELECT count(DISTINCT xmin::text) FROM es.mt_doc_sliced},
		"t\n1", 'so too in a rebuild');
	sql(q{INSERT INTO es.mt_events (seq_id, id, stream_id, version, data, type)
		VALUES (5000, gen_random_uuid(), 's0', 5000, '{"Keys": [9999]}', 'noted')});
	becomes('SELECT count(*) FROM es.mt_doc_sliced WHERE id = 9999', 1, 'a late event is delivered');
	becomes('SELECT count(*) FROM rebuild_part', 0, 'no scratch row stays');
};

scenario 'an event that fails leaves it to ordinary batches' => sub {
	fill_store();
	set_trap('keys', 1900);
	register('Sliced');
	is_as_in_batches('which make a dead letter');
	is_sql(letters('Sliced'), 1900, 'of that event');
};

scenario 'so does an event that lands while the slices are under way' => sub {
	fill_store();
	my $keeper = close_gate('keys', 1900);
	register('Sliced');
	await_gate();
	sql(q{INSERT INTO es.mt_events (seq_id, id, stream_id, version, data, type)
		SELECT 5000, gen_random_uuid(), 's0', 5000, jsonb_build_object('Keys', array_agg(n)), 'noted' FROM generate_series(1, 50) n});
	end_transaction($keeper);
	is_as_in_batches('it is applied once to each document');
};

scenario 'a pause holds' => sub {
	fill_store();
	my $keeper = close_gate('keys', 1900);
	register('Sliced');
	await_gate();
	my $pause = launch(q{SELECT pause('Sliced')});
	await_waiting();
	end_transaction($keeper);
	$pause->();
	becomes('SELECT count(*) FROM rebuild_state', 0, 'the slices are given up');
	is_sql('SELECT count(*) FROM es.mt_doc_sliced', 0, 'and nothing is written');
	sql(q{SELECT resume('Sliced')});
	is_as_in_batches('until it is resumed');
};

scenario 'a tenant is not sliced while another has a backlog too' => sub {
	new_store(tenants => [qw(a b)]);
	for my $tenant (qw(a b))
	{
		sql("SELECT setval('es.mt_events_sequence_$tenant', 300000);" . append_sql(1, $tenant));
	}
	sql(q{
		CREATE TABLE counts (tenant_id text, id text, n integer DEFAULT 0, PRIMARY KEY (tenant_id, id));
		CREATE FUNCTION one(bigint) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_advisory_xact_lock_shared(1);
			RETURN 1;
		END $$});
	await('count(*) = 2 FROM high_water WHERE mark = 300001');
	configure('projection_daemon.enabled', 'off');
	await(q{count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker'});
	sql(q{SELECT create_table_projection('Counts', 'counts', '{"noted": "n = n + one(e.seq_id)"}')});

	# The second tenant's shard cannot start its own backlog yet.
	my $keeper = begin_transaction('SELECT pg_advisory_xact_lock(1); LOCK es.mt_events_b');
	configure('projection_daemon.enabled', 'on');
	await('count(*) > 0 FROM rebuild_slice');
	is_sql('SELECT count(*) FROM rebuild_slice', 1, 'the first gets one worker');
	end_transaction($keeper);
	settle();
	is_sql('SELECT tenant_id, n FROM counts ORDER BY 1', "a|1\nb|1", 'both catch up');
};

$node->stop;
done_testing();
