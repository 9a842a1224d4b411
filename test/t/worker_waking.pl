# Work starts without a poll, also after writers that the executor's hooks do not see.

use strict;
use warnings;

use DaemonTest;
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

scenario 'a commit wakes a worker without waiting for a poll' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	settle();
	stop_polling();
	for my $count (2 .. 4)
	{
		append_events(1);
		becomes('SELECT count(*) FROM audit', $count, "event $count is delivered");
	}
};

scenario 'an agent goes on by itself after a rewind that is rolled back' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	settle();
	stop_polling();
	subscribe('Witness');
	my $rewind = begin_transaction(q{SELECT rewind('Audit')});
	append_events(1);
	await('count(*) = 2 FROM witness');
	end_transaction($rewind, 'ROLLBACK');
	becomes(delivered('audit'), '1 2', 'with the event that came meanwhile');
};

# A new process waits for post_auth_delay before it listens to signals, and again before it shows in the view.
scenario 'a worker that is starting does not miss a reload' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	settle();
	sql(
		q{ALTER SYSTEM SET post_auth_delay = 1; SELECT pg_reload_conf();
		SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker';
		SELECT append(gen_random_uuid(), 'noted', '{}'), pg_sleep(0.3);
		ALTER SYSTEM RESET post_auth_delay; ALTER SYSTEM SET projection_daemon.enabled = off; SELECT pg_reload_conf();
		SELECT pg_sleep(2.5)});
	becomes(q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker'}, 0, 'so it exits when it is switched off');
};

done_testing();
