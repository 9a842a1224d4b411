# Writers that the executor's hooks do not see wake the workers too, and
# commands that only look like writers hold no mark.

use strict;
use warnings;

use Scenario;
use Test::More;

start_server();

sub copy_event
{
	my ($table, $sequence, $tenant) = @_;
	my $seq_id = sql("SELECT last_value + 1 FROM es.$sequence");
	my $row = "$seq_id,00000000-0000-0000-0000-00000000000$seq_id,s,$seq_id,{},noted,$tenant";

	return sql(qq{
		SELECT setval('es.$sequence', $seq_id);
		COPY es.$table (seq_id, id, stream_id, version, data, type, tenant_id) FROM PROGRAM 'echo "$row"' (FORMAT csv)});
}

scenario 'COPY wakes a worker' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	append_events(1, $_) for qw(a b);
	settle();
	stop_polling();

	copy_event('mt_events', 'mt_events_sequence_a', 'a');
	becomes(delivered('audit', 'a'), '1 2', 'into the parent');
	copy_event('mt_events_b', 'mt_events_sequence_b', 'b');
	becomes(delivered('audit', 'b'), '1 2', 'into a partition');
};

scenario 'a projection that is created in a prepared transaction starts at its commit' => sub {
	new_store();
	recorder('audit');
	append_events(2);
	sql(q{BEGIN; SELECT create_subscription('Audit', 'audit'); PREPARE TRANSACTION 'deploy'});
	stop_polling();
	sql(q{COMMIT PREPARED 'deploy'});
	becomes(delivered('audit'), '1 2', 'without a poll');
};

scenario 'an index build does not hold the mark' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	append_events(1);
	settle();

	my $reader = begin_transaction('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	my $build = launch('CREATE INDEX CONCURRENTLY ON es.mt_events (type)');
	await_waiting();
	sql('BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(1));
	becomes(delivered('audit'), '1 3', 'a hole is passed while it waits');
	end_transaction($reader);
	is($build->(), q{}, 'and the build ends');
};

done_testing();
