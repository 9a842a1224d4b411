# A fault of the event itself follows on_error: a dead letter, or a pause just before it.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

scenario 'one event of 500 writes a row and then breaks a deferred foreign key' => sub {
	new_store();
	sql(q{
		CREATE TABLE parent (id int PRIMARY KEY);
		CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)});
	subscribe('Audit', 'batch_size => 500', q{on_error => 'dead_letter'});
	set_trap('audit', 250, 'INSERT INTO child VALUES (1)');
	append_events(500);
	settle();
	is_sql(delivered('audit'), join(q{ }, 1 .. 249, 251 .. 500), 'the others are applied once, and nothing of it');
	is_sql('SELECT seq_id, event_type, stream_id, sqlstate FROM dead_letters', '250|noted|s|23503', 'it has one letter');
	is_sql(shard('Audit:All', 'agent_status, last_seq_id, dead_letters, pause_reason'), 'Running|500|1|', 'the shard runs on');
};

scenario 'the bad events in the array of a handler are singled out' => sub {
	new_store();
	recorder('audit');
	set_trap('audit', $_) for 1, 40, 41, 100;
	sql(q{
		CREATE FUNCTION audit_all(batch event[]) RETURNS void LANGUAGE plpgsql AS
			$$ BEGIN PERFORM audit(e) FROM unnest(batch) e; END $$;
		SELECT create_subscription('Audit', 'audit_all', on_error => 'dead_letter');} . append_sql(100));
	settle();
	is_sql(letters('Audit'), '1 40 41 100', 'first, last and adjacent ones');
	is_sql(delivered('audit'), join(q{ }, 2 .. 39, 42 .. 99), 'the others are applied once, in order');
};

scenario 'many bad events cost work in proportion' => sub {
	new_store();
	sql(q{
		CREATE SEQUENCE handled;
		CREATE FUNCTION reject(batch event[]) RETURNS void LANGUAGE plpgsql AS
			$$ BEGIN PERFORM nextval('handled') FROM unnest(batch); RAISE 'rejected'; END $$;
		SELECT create_subscription('Reject', 'reject', batch_size => 1000, on_error => 'dead_letter');} . append_sql(1000));
	settle();
	is_sql('SELECT count(*), count(DISTINCT seq_id) FROM dead_letters', '1000|1000', 'each has one letter');
	cmp_ok(sql('SELECT last_value FROM handled'), '<', 15_000, 'and was handed over a few times');
};

# Stream s is created with a bad payload, updated and deleted, between the events of a healthy t.
sub two_streams
{
	my ($on_error) = @_;

	new_store();
	sql(qq{
		CREATE TABLE things (id text PRIMARY KEY, size int);
		SELECT create_table_projection('Things', 'things', \$\${
			"created": "size = (e.data->>'Size')::int",
			"grown": {"set": "size = size + 1", "insert": false},
			"deleted": "DELETE"}\$\$, on_error => '$on_error');
		SELECT append(stream, type, data::jsonb) FROM (VALUES
			('t', 'created', '{"Size": 1}'), ('s', 'created', '{"Size": "big"}'), ('t', 'grown', '{}'),
			('s', 'grown', '{}'), ('s', 'deleted', '{}'), ('t', 'grown', '{}')) e(stream, type, data)});
	return;
}

scenario 'under dead_letter a bad stream leaves the others whole' => sub {
	two_streams('dead_letter');
	settle();
	is_sql('SELECT seq_id, stream_id, sqlstate FROM dead_letters', '2|s|22P02', 'one letter');
	is_sql('TABLE things', 't|3', 'the healthy stream is whole');
};

scenario 'under pause the shard stops just before the event, until it is skipped' => sub {
	two_streams('pause');
	becomes(shard('Things:All', 'agent_status, last_seq_id, failed_seq_id, sqlstate, errors_total > 1'),
		'Paused|1|2|22P02|t', 'it stands there through its retries');
	is_sql('TABLE things; SELECT count(*) FROM dead_letters', "t|1\n0", 'with the events before it applied, and no letter');

	refuses(q{SELECT skip_event('Things', 3)}, qr/\b3\b/, 'another event cannot be skipped');
	sql(q{SELECT skip_event('Things', 2)});
	settle();
	is_sql('TABLE things;' . letters('Things'), "t|3\n2", 'skipping makes a letter and goes on');

	sql(q{SELECT rebuild('Things')});
	settle();
	is_sql('TABLE things;' . letters('Things'), "t|3\n2", 'a rebuild remembers the skip');
};

scenario 'a dead letter commits with the position' => sub {
	new_store();
	subscribe('Audit', q{on_error => 'dead_letter'});
	set_trap('audit', 2);
	my $gate = close_gate('audit', 3);
	append_events(4);
	await_gate();
	is_sql(shard('Audit:All', 'dead_letters = (last_seq_id >= 2)::int'), 't', 'neither shows without the other');
	restart_workers();
	end_transaction($gate);
	settle();
	is_sql(letters('Audit') . ';' . delivered('audit'), "2\n1 3 4", 'a batch that is cut short leaves no second letter');
};

scenario "dead letters follow the store's JSON casing" => sub {
	new_store();
	subscribe('Audit', q{on_error => 'dead_letter'});
	for my $case ([ 1, pascal => 'EventSequence' ], [ 2, camel => 'eventSequence' ], [ 3, snake => 'event_sequence' ])
	{
		my ($seq_id, $casing, $key) = @{$case};

		set_trap('audit', $seq_id);
		sql("SELECT attach_store('es', json_casing => '$casing');" . append_sql(1));
		settle();
		is_sql("SELECT data->'$key' FROM es.mt_doc_deadletterevent WHERE data ? '$key'", $seq_id, $casing);
	}
};

done_testing();
