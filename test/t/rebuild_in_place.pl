# rebuild() of a projection, a tenant or a stream, with the workers running.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();

# Projection "Audit" owns the recorder's table and a copy that a trigger keeps.
sub owning_projection
{
	my (@options) = @_;

	recorder('audit');
	sql(q{
		CREATE TABLE copy (LIKE audit);
		CREATE FUNCTION copy_row() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO copy VALUES (NEW.*); RETURN NULL; END $$;
		CREATE TRIGGER copy_row AFTER INSERT ON audit FOR EACH ROW EXECUTE FUNCTION copy_row();
		SELECT create_projection(} . join(', ', q{'Audit', 'audit', '{audit, copy}'}, @options) . ')');
	return;
}

# Restarts the server while the handler stands at the gate, which opens with that.
sub restart_at_gate
{
	await_gate();
	$node->restart;
	return;
}

scenario 'a rebuild under load survives a restart and goes live unaided' => sub {
	new_store();
	owning_projection('batch_size => 10');
	append_events(200);
	settle();
	close_gate('audit', 105);
	sql(q{SELECT rebuild('Audit')});
	await_gate();
	is_sql(shard('Audit:All', 'mode, last_seq_id BETWEEN 95 AND 104, round(progress * 200) = last_seq_id'),
		'rebuilding|t|t', 'shards shows mode and progress');
	append_events(20);
	restart_at_gate();
	sql(append_sql(1) x 50);
	exact('audit', 'each event is applied once');
	becomes(shard('Audit:All', 'mode, agent_status'), 'continuous|Running', 'and the shard is live');

	sql(q{BEGIN; SELECT rebuild('Audit'); ROLLBACK; SELECT pause('Audit')});
	$node->restart;
	subscribe('Witness');
	append_events(1);
	settle();
	is_sql(shard('Audit:All', 'mode, agent_status, last_seq_id, (SELECT count(*) FROM audit)'),
		'continuous|Stopped|270|270', 'a rolled-back rebuild changes nothing, and a pause outlasts a restart');
};

scenario 'is_replay() keeps side effects from repeating' => sub {
	new_store();
	owning_projection('batch_size => 7');
	sql(q{
		CREATE TABLE outbox (seq_id bigint);
		INSERT INTO trap SELECT 'audit', NULL, n, format('INSERT INTO outbox SELECT %s WHERE NOT is_replay()', n)
		FROM generate_series(1, 101) n});
	append_events(100);
	settle();
	close_gate('audit', 50);
	sql(q{SELECT rebuild('Audit')});
	await_gate();
	restart_at_gate();
	append_events(1);
	exact('audit', 'the table is rebuilt');
	is_sql('SELECT count(*), count(DISTINCT seq_id) FROM outbox', '101|101', 'each event has one outbox row');
};

scenario 'is_replay() is true for the deletions of a rebuild' => sub {
	new_store();
	owning_projection();
	append_events(3);
	settle();
	sql(q{
		CREATE TABLE deletions (replay boolean);
		CREATE FUNCTION note_deletion() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN INSERT INTO deletions SELECT is_replay(); RETURN NULL; END';
		CREATE TRIGGER note AFTER DELETE ON audit FOR EACH ROW EXECUTE FUNCTION note_deletion()});
	is_sql(q{BEGIN; SELECT FROM rebuild('Audit'); SELECT is_replay(); COMMIT}, 'f', 'it is false again after the call');
	is_sql('SELECT replay, count(*) FROM deletions GROUP BY 1', 't|3', 'the trigger saw a replay');
};

scenario 'a rebuild begun during a rebuild still knows what is a replay' => sub {
	new_store();
	owning_projection();
	append_events(5);
	settle();
	sql(q{SELECT pause('Audit'); SELECT rebuild('Audit'); SELECT rebuild('Audit');}
		  . append_sql(1) . q{SELECT resume('Audit')});
	settle();
	is_sql(delivered('audit WHERE replay') . ';' . delivered('audit WHERE NOT replay'),
		"1 2 3 4 5\n6", 'the events that were applied before');
};

for my $store ([ partitioned => tenants => [qw(a b)] ], [ conjoined => tenancy => 'conjoined' ])
{
	my ($tenancy, %options) = @{$store};

	scenario "one tenant of a $tenancy store is rebuilt, across a restart" => sub {
		new_store(%options);
		owning_projection('batch_size => 4', q{on_error => 'dead_letter'});
		set_trap('audit', 2, undef, 'a');
		set_trap('audit', 7, undef, 'b');
		sql(append_sql(5, 'a') . append_sql(5, 'b')) for 1 .. 4;
		settle();
		sql(q{
			DELETE FROM trap;
			INSERT INTO audit (tenant_id, seq_id) VALUES ('a', -1), ('b', -1)});
		my $rows_of_b = q{SELECT string_agg(n::text, ' ' ORDER BY n) FROM audit WHERE tenant_id = 'b' AND seq_id <= 20};
		my $before = sql($rows_of_b);

		close_gate('audit', 13, 'a');
		sql(q{SELECT rebuild('Audit', tenant => 'a')});
		await_gate();
		is_sql(q{SELECT shard FROM shards WHERE mode = 'rebuilding'},
			$tenancy eq 'conjoined' ? 'Audit:All' : 'Audit:All:a', 'the rebuild shows');
		sql(append_sql(1, 'a') . append_sql(1, 'b'));
		restart_at_gate();
		settle();

		is_sql('SELECT tenant_id FROM audit WHERE seq_id = -1 UNION ALL SELECT tenant_id FROM copy WHERE seq_id = -1',
			"b\nb", "only that tenant's strays go, from both tables");
		is_sql(letters('Audit'), 'b:7', "and only that tenant's dead letters");
		is_sql(delivered('audit', 'a'),
			sql(q{SELECT string_agg(seq_id::text, ' ' ORDER BY seq_id) FROM es.mt_events WHERE tenant_id = 'a'}),
			'its events are applied once, in order');
		is_sql($rows_of_b, $before, "the other tenant's rows are the same rows");
		is_sql('SELECT tenant_id, count(*) FILTER (WHERE replay), count(*) FILTER (WHERE NOT replay) FROM audit GROUP BY 1 ORDER BY 1',
			"a|19|2\nb|0|20", 'neither a new event nor a former letter is a replay');
		is_sql('SELECT DISTINCT mode FROM shards', 'continuous', 'the rebuild is over');
	};
}

scenario 'rebuilds of two tenants of a conjoined store overlap' => sub {
	new_store(tenancy => 'conjoined');
	owning_projection('batch_size => 2');
	sql(join q{}, map { append_sql(1, $_) } (qw(a b c)) x 6);
	settle();
	my $gate = close_gate('audit', 10);
	sql(q{SELECT rebuild('Audit', tenant => 'a')});
	await_gate();
	my $second = launch(q{SELECT rebuild('Audit', tenant => 'b')});
	await_waiting();
	end_transaction($gate);
	is($second->(), q{}, 'the second is accepted');
	exact('audit', 'both come out whole');
	is_sql('SELECT DISTINCT tenant_id FROM audit WHERE replay ORDER BY 1', "a\nb", 'and the third is left alone');
};

scenario 'one stream is rebuilt while it is appended to' => sub {
	new_store(tenants => [qw(a b)]);
	sql(q{
		CREATE TABLE totals (tenant_id text, id text, total int NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
		SELECT create_table_projection('Totals', 'totals', '{"noted": "total = total + 1"}');}
		  . append_sql(2, 'a', 's') . append_sql(2, 'a', 't') . append_sql(2, 'b', 's'));
	settle();
	sql('UPDATE totals SET total = 99');
	my $rebuild = begin_transaction(q{SELECT rebuild('Totals', tenant => 'a', stream => 's')});
	append_events(1, 'a', 's');
	end_transaction($rebuild);
	settle();
	is_sql('SELECT * FROM totals ORDER BY 1, 2', "a|s|3\na|t|99\nb|s|99", 'that row alone is right again');
};

# With archived partitioning, archiving moves rows: the same numbers are inserted again.
my $split_by_archived = q{
	ALTER TABLE es.mt_events RENAME TO plain_events;
	CREATE TABLE es.mt_events (LIKE es.plain_events INCLUDING DEFAULTS, PRIMARY KEY (seq_id, is_archived))
		PARTITION BY LIST (is_archived);
	CREATE TABLE es.mt_events_archived PARTITION OF es.mt_events FOR VALUES IN (true);
	CREATE TABLE es.mt_events_default PARTITION OF es.mt_events DEFAULT;
	ALTER SEQUENCE es.mt_events_sequence OWNED BY es.mt_events.seq_id;
	DROP TABLE es.plain_events};

for my $partitioning (0, 1)
{
	scenario 'include_archived decides' . ($partitioning ? ', with archived partitioning' : q{}) => sub {
		new_store(append_mode => 'rich', gap_grace => '1h');
		sql("BEGIN; $split_by_archived; COMMIT") if $partitioning;
		recorder($_) for qw(live everything);
		sql(q{
			SELECT create_projection('Live', 'live', '{live}', include_archived => false);
			SELECT create_projection('Everything', 'everything', '{everything}');}
			  . append_sql(1, undef, 'old'));
		settle();
		sql(q{SELECT pause('Live'), pause('Everything'); BEGIN;} . append_sql(3, undef, 'old') . q{
			UPDATE es.mt_events SET is_archived = true;
			UPDATE es.mt_streams SET is_archived = true;
			COMMIT;} . append_sql(1) . q{SELECT resume('Live'), resume('Everything')});
		settle();
		my $both = delivered('live') . ';' . delivered('everything');
		is_sql($both, "1 5\n1 2 3 4 5", 'archived rows are neither holes nor new events');
		sql(q{SELECT rebuild('Live'), rebuild('Everything')});
		settle();
		is_sql($both, "5\n1 2 3 4 5", 'in a rebuild too');
	};
}

done_testing();
