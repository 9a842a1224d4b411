package DaemonTest;

# What the TAP tests share: a server with the extension, the audit fixture, and
# waiting for a condition.

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Cluster;
use Test::More;
use Time::HiRes qw(time usleep);

our @EXPORT_OK = qw(start_node create_audit eventually is_exact);

my @nodes;

# PostgreSQL::Test::Cluster stops its servers in a way that loses their coverage counters.
END
{
	local $? = $?;
	$_->stop('fast', fail_ok => 1) for ($ENV{BUILD} // q{}) eq 'coverage' ? @nodes : ();
}

# Starts a server that preloads the library, with the extension in "postgres".
sub start_node
{
	my ($name, $conf, %init) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	push @nodes, $node;
	$node->init(%init);
	$node->append_conf('postgresql.conf',
		"shared_preload_libraries = 'projection_daemon'\nlog_statement = none\n" . ($conf // q{}));
	$node->start;
	$node->safe_psql('postgres', 'CREATE EXTENSION projection_daemon');
	return $node;
}

# Creates table $name and a handler $name(event) that fills it.  The table has
# no key, so that an event delivered twice shows; "n" is the delivery order.
sub create_audit
{
	my ($node, $name, $db) = @_;

	$node->safe_psql(
		$db // 'postgres', qq{
		CREATE TABLE $name (n bigserial, tenant_id text, seq_id bigint);
		CREATE FUNCTION $name(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
		\$\$ BEGIN INSERT INTO $name (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id); END \$\$});
	return;
}

# Passes once the query returns $expected; fails with its last result otherwise.
sub eventually
{
	my ($node, $query, $expected, $name, $db) = @_;
	my $deadline = time + ($ENV{PG_TEST_TIMEOUT_DEFAULT} // 60);
	my $got;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	while (1)
	{
		my ($status, $out, $err) = $node->psql($db // 'postgres', $query);
		$got = $status ? $err : $out;
		last if $got eq $expected || time > $deadline;
		usleep(20_000);
	}
	return is($got, $expected, $name);
}

# Passes once the audit table holds each event of the store exactly once.
sub is_exact
{
	my ($node, $audit, $store, $name, $db) = @_;
	my $seen = "SELECT tenant_id, seq_id FROM $audit";
	my $events = "SELECT tenant_id, seq_id FROM $store.mt_events WHERE type <> 'tombstone'";

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually(
		$node, qq{
		SELECT format('%s missing, %s extra',
			(SELECT count(*) FROM ($events EXCEPT ALL $seen) m),
			(SELECT count(*) FROM ($seen EXCEPT ALL $events) x))},
		'0 missing, 0 extra', $name, $db);
}

1;
