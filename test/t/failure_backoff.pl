# Failures that are not the fault of the event pause, show, back off and recover alone.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server('deadlock_timeout = 50ms');

sub raise
{
	my ($sqlstate) = @_;

	return "DO \$\$ BEGIN RAISE 'out of luck' USING ERRCODE = '$sqlstate'; END \$\$";
}

sub is_paused_with
{
	my ($sqlstate) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return becomes(shard('Audit:All', 'agent_status, sqlstate, pause_reason IS NOT NULL, next_retry_at IS NOT NULL'),
		"Paused|$sqlstate|t|t", "shards shows $sqlstate and the next retry");
}

sub recovers
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	exact('audit', 'it recovers alone');
	return becomes(shard('Audit:All', 'agent_status, dead_letters, sqlstate, pause_reason, next_retry_at'),
		'Running|0|||', 'with no dead letter and no trace of the failure');
}

for my $sqlstate (qw(53100 53200 40001 57014))
{
	scenario "a handler meets SQLSTATE $sqlstate" => sub {
		new_store();
		subscribe('Audit');
		set_trap('audit', 2, raise($sqlstate));
		append_events(3);
		is_paused_with($sqlstate);
		clear_traps();
		recovers();
	};
}

scenario 'a handler meets a lock timeout' => sub {
	new_store();
	subscribe('Audit');
	sql('CREATE TABLE busy ()');
	set_trap('audit', 2, q{SET LOCAL lock_timeout = '10ms'; LOCK busy});
	my $holder = begin_transaction('LOCK busy');
	append_events(3);
	is_paused_with('55P03');
	end_transaction($holder);
	recovers();
};

scenario 'a handler meets a deadlock' => sub {
	new_store();
	subscribe('Audit');
	sql('CREATE TABLE busy ()');
	my $other = begin_transaction(q{SET deadlock_timeout = '1h'; LOCK busy});
	my $gate = close_gate('audit', 2);
	set_trap('audit', 2, 'LOCK busy');
	append_events(3);
	await_gate();
	my $offset = log_offset();

	# The worker closes the cycle, so it is the one to find it.
	$other->query_until(qr/locking/, "\\echo locking\nLOCK audit IN SHARE MODE;\n");
	await("EXISTS (SELECT FROM pg_locks WHERE pid = $other->{pid} AND NOT granted)");
	end_transaction($gate);
	becomes(shard('Audit:All', 'errors_total > 0'), 't', 'the failure is counted');
	end_transaction($other);
	recovers();
	like(log_since($offset), qr/deadlock detected/, 'the log has the cause');
};

for my $case (
	[ 'table is renamed', 'ALTER TABLE audit RENAME TO away', 'ALTER TABLE away RENAME TO audit', '42P01' ],
	[ 'grant on its table is revoked', 'REVOKE INSERT ON audit FROM author', 'GRANT INSERT ON audit TO author', '42501' ])
{
	my ($change, $break, $mend, $sqlstate) = @{$case};

	scenario "a handler's $change for a while" => sub {
		new_store();
		recorder('audit');
		sql(q{
			DROP ROLE IF EXISTS author;
			CREATE ROLE author;
			GRANT USAGE ON SCHEMA es TO author;
			GRANT SELECT ON es.mt_events, es.mt_streams, trap TO author;
			GRANT ALL ON audit, audit_n_seq TO author;
			SET ROLE author;
			SELECT create_subscription('Audit', 'audit')});
		append_events(1);
		settle();
		sql("$break;" . append_sql(2));
		is_paused_with($sqlstate);
		sql($mend);
		recovers();
	};
}

scenario 'retries back off, and the log gets one line per change of state' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	settle();
	sql('CREATE SEQUENCE attempts');
	set_trap('audit', 2, q{SELECT nextval('attempts'); } . raise('53100'));
	my $offset = log_offset();
	append_events(1);
	becomes(shard('Audit:All', q{next_retry_at > clock_timestamp() + '700ms'}), 't', 'the wait grows');
	my $attempts = sql('SELECT last_value FROM attempts');
	ok($attempts >= 3 && $attempts <= 20, 'after a few attempts') or diag("$attempts attempts");

	my @entries = grep { /Audit:All/ } split /^(?=.*\b(?:LOG|WARNING|ERROR):)/m, log_since($offset);
	is(scalar @entries, 1, 'which are logged once') or diag(@entries);
	like($entries[0], qr/out of luck(?s:.*)event 2\b/, 'with the shard, the error and the event');

	$offset = log_offset();
	clear_traps();
	recovers();
	is(scalar(() = log_since($offset) =~ /LOG:.*Audit:All/g), 1, 'the recovery is logged once');
};

scenario 'shards that fail together do not retry together' => sub {
	configure('projection_daemon.heartbeat_interval', 0);
	new_store(tenants => [ map { "t$_" } 1 .. 8 ]);
	subscribe('Audit');
	sql('CREATE TABLE waits (attempt bigint, wait interval)');
	set_trap('audit', 1, raise('53100'));
	sql(join q{}, 'BEGIN;', (map { append_sql(1, "t$_") } 1 .. 8), 'COMMIT');

	# A failure is published with a heartbeat, so the difference is the wait that was chosen.
	becomes(
		q{INSERT INTO waits SELECT errors_total, next_retry_at - heartbeat FROM shards WHERE errors_total >= 4;
		SELECT EXISTS (SELECT FROM waits GROUP BY attempt HAVING max(wait) > min(wait) * 1.1)},
		't', 'their waits differ at the same attempt');
};

for my $case (
	[ 'sleeps', 'SELECT pg_sleep(600)' ],
	[ 'swallows the cancel', 'DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$' ])
{
	scenario "a handler that overruns its timeout and $case->[0] starves nobody" => sub {
		new_store();
		subscribe('Audit', q{timeout => '200ms'});
		subscribe('Healthy');
		set_trap('audit', 2, $case->[1]);
		append_events(3);
		becomes(shard('Audit:All', 'agent_status, next_retry_at IS NOT NULL, dead_letters'), 'Paused|t|0', 'it backs off');
		append_events(1);
		becomes(delivered('healthy'), '1 2 3 4', 'another projection goes on');
		clear_traps();
		recovers();
	};
}

scenario 'a batch of events that are each quick enough gets through a short timeout' => sub {
	new_store();
	subscribe('Audit', q{timeout => '300ms'});
	sql(q{INSERT INTO trap SELECT 'audit', NULL, n, 'SELECT pg_sleep(0.02)' FROM generate_series(1, 40) n});
	append_events(40);
	recovers();
};

scenario 'batches that wait for a lock give way when workers are short' => sub {
	my @tenants = map { "t$_" } 0 .. sql('SHOW projection_daemon.max_workers');

	new_store(tenants => \@tenants);
	subscribe('Audit', q{timeout => '1h'});
	subscribe('Healthy');
	my $holder = begin_transaction('LOCK audit IN SHARE MODE');
	append_events(1, $_) for @tenants;
	becomes(q{SELECT DISTINCT sqlstate FROM shards WHERE agent_status = 'Paused'}, '55P03', 'they pause');
	append_events(1, $_) for @tenants;
	becomes('SELECT count(*) FROM healthy', 2 * @tenants, 'another projection is served');
	end_transaction($holder);
	exact('audit', 'they recover alone');
};

done_testing();
