package Workload;

# An audited store in schema "public", and ways to put events into it.

use strict;
use warnings;

use DaemonTest qw(create_audit);
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(create_audited_store append_events load_events start_writer hold_handlers set_setting);

# Creates the store with text streams, and subscription "Audit" on table "audit".
sub create_audited_store
{
	my ($node, %options) = @_;
	my $db = $options{db} // 'postgres';
	my $tenancy = $options{tenancy} // 'single';
	my $batch_size = $options{batch_size} // 'NULL';

	$node->safe_psql(
		$db, qq{
		SET client_min_messages = warning;
		CREATE EXTENSION IF NOT EXISTS projection_daemon;
		SELECT projection_daemon.create_store('public', '$tenancy', 'text');
		SELECT projection_daemon.attach_store('public', gap_grace => '100ms')});
	create_audit($node, 'audit', $db);
	$node->safe_psql($db, "SELECT projection_daemon.create_subscription('Audit', 'audit', batch_size => $batch_size)");
}

# Appends $count events in one transaction.
sub append_events
{
	my ($node, $count, %options) = @_;
	my $tenant = defined $options{tenant} ? "'$options{tenant}'" : 'NULL';

	$node->safe_psql($options{db} // 'postgres',
		"SELECT count(projection_daemon.append('s' || i % 10, 'noted', '{}', $tenant)) FROM generate_series(1, $count) i");
}

# Inserts a backlog with one statement.  "data" is an SQL expression over i.
sub load_events
{
	my ($node, $count, %options) = @_;
	my $tenant = $options{tenant} // '*DEFAULT*';
	my $sequence = 'mt_events_sequence' . ($options{tenant} ? "_$tenant" : q{});
	my $type = $options{type} // 'noted';
	my $data = $options{data} // q{'{}'};

	$node->safe_psql(
		'postgres', qq{
		WITH stream AS (
			INSERT INTO mt_streams (id, tenant_id, version) VALUES (gen_random_uuid(), '$tenant', $count) RETURNING id)
		INSERT INTO mt_events (seq_id, id, stream_id, version, type, data, "timestamp", tenant_id)
		SELECT nextval('$sequence'), lpad(to_hex(i), 32, '0')::uuid, stream.id, i, '$type', $data, now(), '$tenant'
		FROM stream, generate_series(1, $count) i});
}

# Appends about a hundred events a second until kill_kill() is called on the result.
sub start_writer
{
	my ($node, $db) = @_;
	my $script = "SELECT projection_daemon.append('writer', 'noted', '{}');\n";
	my $file = PostgreSQL::Test::Utils::tempdir() . '/writer.sql';

	append_to_file($file, $script);
	return IPC::Run::start(
		[ qw(pgbench --no-vacuum --rate=100 --time=120), "--file=$file", $node->connstr($db // 'postgres') ],
		'>&' => \my $ignored);
}

# Makes the handler of "audit" sleep inside its batch at event $seq_id, for as
# long as table "hold" has a row.  Returns the query that counts the sleepers.
sub hold_handlers
{
	my ($node, $seq_id, $db) = @_;

	$node->safe_psql(
		$db // 'postgres', qq{
		SET client_min_messages = warning;
		CREATE TABLE IF NOT EXISTS hold (seq_id bigint);
		INSERT INTO hold VALUES ($seq_id);
		CREATE OR REPLACE FUNCTION audit(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
			INSERT INTO audit (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id);
			WHILE EXISTS (SELECT FROM hold WHERE seq_id = e.seq_id) LOOP
				PERFORM pg_sleep(0.02);
			END LOOP;
		END \$\$});
	return q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'projection_daemon worker' AND wait_event = 'PgSleep'};
}

sub set_setting
{
	my ($node, $name, $value) = @_;

	$node->safe_psql('postgres', "ALTER SYSTEM SET projection_daemon.$name = '$value'; SELECT pg_reload_conf()");
}

1;
