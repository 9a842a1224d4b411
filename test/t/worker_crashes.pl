# Workers, the launcher and the server end at the worst moments; delivery stays exact.

use strict;
use warnings;

use PostgreSQL::Test::Utils qw(append_to_file run_command system_or_bail);
use DaemonTest;
use Test::More;

use Time::HiRes qw(usleep);

my $node = start_server("projection_daemon.heartbeat_interval = 100ms\nrestart_after_crash = on");

# After a crash the sequence jumps, which leaves a hole from before the start.
sub crash_and_start
{
	$node->stop('immediate');
	$node->start;
	return;
}

scenario 'an immediate stop in the middle of a batch' => sub {
	new_store();
	subscribe('Audit', 'batch_size => 25');
	subscribe('Idle', q{event_types => '{none}'});
	close_gate('audit', 40);
	append_events(60);
	await_gate();
	my $blocked_at = sql('SELECT clock_timestamp()');
	becomes("SELECT heartbeat > '$blocked_at' FROM es.mt_event_progression WHERE name = 'Idle:All'",
		't', 'heartbeats run while a handler blocks');
	is_sql(shard('Audit:All', 'last_seq_id BETWEEN 15 AND 39, last_seq_id = (SELECT count(*) FROM audit)'),
		't|t', 'and publish no position of the open batch');
	crash_and_start();
	append_events(1);
	exact('audit', 'each event is applied once');
};

scenario 'immediate stops at random points' => sub {
	srand($ENV{TEST_SEED} // 1);
	new_store(tenants => [qw(a b)]);
	subscribe('Audit', 'batch_size => 7');
	sql(q{INSERT INTO trap SELECT 'audit', NULL, n, 'SELECT pg_sleep(0.005)' FROM generate_series(1, 1000, 2) n});
	for (1 .. 4)
	{
		my $applied = sql('SELECT count(*) FROM audit');

		sql(append_sql(100, 'a') . append_sql(100, 'b'));
		await("count(*) > $applied FROM audit");
		usleep(rand 100_000);

		# A synchronous commit flushes the workers' commits so far, and some of the open batch.
		append_events(1, 'a');
		crash_and_start();
	}
	exact('audit', 'each event is applied once');
};

for my $process (qw(worker launcher))
{
	for my $signal (qw(cancel terminate))
	{
		scenario "$signal the $process, idle and busy" => sub {
			my $send = "SELECT bool_or(pg_${signal}_backend(pid)) FROM pg_stat_activity
				WHERE backend_type = 'projection_daemon $process'";

			new_store();
			subscribe('Audit');
			append_events(2);
			settle();
			is_sql($send, 't', 'while idle');
			my $gate = close_gate('audit', 4);
			append_events(3);
			await_gate();
			becomes($send, 't', 'in a batch');
			end_transaction($gate);
			append_events(1);
			exact('audit', 'work resumes');
			is_sql('SELECT count(*) FROM dead_letters', '0', 'and no event is blamed');
			becomes(q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon launcher'},
				'1', 'under one launcher');
		};
	}
}

# The handler's own backend is the parent of the shell that COPY starts.
for my $case (
	[ 'ends its backend', 'SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600)', qr/FATAL: +terminating/ ],
	[ 'crashes the server', q{COPY (SELECT) TO PROGRAM 'kill -KILL $PPID'}, qr/was terminated by signal 9/ ])
{
	my ($deed, $action, $exit) = @{$case};

	scenario "a handler that $deed backs off" => sub {
		new_store();
		subscribe('Audit', 'paused => true');
		subscribe('Healthy');
		set_trap('audit', 7, $action);
		append_events(10);
		my $offset = log_offset();
		launch(q{SELECT resume('Audit')})->();

		becomes(shard('Audit:All', q{agent_status, pause_reason IS NOT NULL, errors_total >= 2,
			next_retry_at > clock_timestamp() + '700ms'}), 'Paused|t|t|t', 'the exits are recorded and the wait grows');
		becomes(append_sql(1) . 'DELETE FROM trap', '1', 'the server takes appends in between');
		my $exits = () = log_since($offset) =~ /$exit/g;
		ok($exits >= 2 && $exits <= 5, 'the handler ran a few times only') or diag("$exits exits");
		becomes('SELECT count(*) > 10 FROM healthy', 't', 'another projection goes on');

		exact('audit', 'once mended, each event is applied once');
		exact('healthy', 'by the other projection too');
		is_sql('SELECT sum(dead_letters) FROM shards', '0', 'and none is blamed');
	};
}

# A batch's timers are still set when a FATAL error ends it.  An exit that takes long gives them time to strike.
scenario 'a worker that is slow to exit' => sub {
	my $library = $node->basedir . '/linger.so';
	my @includes = map { "-I$_" } split /\n/, (run_command([qw(pg_config --includedir-server --includedir)]))[0];

	append_to_file("$library.c", <<'C');
#include "postgres.h"
#include "fmgr.h"
#include "storage/ipc.h"
PG_MODULE_MAGIC;
static void linger(int code, Datum arg) { for (int i = 0; i < 30; i++) pg_usleep(10000); }
PGDLLEXPORT void _PG_init(void) { on_proc_exit(linger, 0); }
C
	system_or_bail(qw(cc -shared -fPIC -D_GNU_SOURCE), @includes, '-o', $library, "$library.c");
	new_store();
	subscribe('Audit');
	set_trap('audit', 1, "LOAD '$library'; SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600)");
	my $offset = log_offset();
	append_events(1);

	my $end = qr/worker" \(PID \d+\) (exited with exit code 1|was terminated)/;
	$node->wait_for_log($end, $offset);
	is((log_since($offset) =~ $end)[0], 'exited with exit code 1', 'it does not crash the server');
};

done_testing();
