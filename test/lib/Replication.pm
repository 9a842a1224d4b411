package Replication;

# A publisher without the extension, subscribers with it, and a recorder that
# shows whether each event came once and in its stream's order.

use strict;
use warnings;

use DaemonTest qw(eventually);
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Cluster;
use Test::More;

our @EXPORT_OK = qw(start_publisher copy_schema subscribe await_copy record is_in_order);

my $subscriptions = 0;

sub start_publisher
{
	my ($conf) = @_;
	my $node = PostgreSQL::Test::Cluster->new('publisher');

	$node->init;
	$node->append_conf('postgresql.conf', "wal_level = logical\nmax_wal_senders = 10\nlog_statement = none\n" . ($conf // q{}));
	$node->start;
	return $node;
}

# Takes two connection strings, and pg_dump's options.
sub copy_schema
{
	my ($from, $to, @options) = @_;

	IPC::Run::run([ qw(pg_dump --schema-only --no-publications), @options, '-d', $from ],
		'|', [ qw(psql -Xq -v ON_ERROR_STOP=1 -d), $to ], '>', \my $output)
	  or die "could not copy the schema\n";
	return;
}

# The statement that makes subscription "events".
sub subscribe
{
	my ($connection, $publication, @options) = @_;
	my $with = join ', ', 'slot_name = slot' . ++$subscriptions, @options;

	return "CREATE SUBSCRIPTION events CONNECTION \$\$$connection\$\$ PUBLICATION $publication WITH ($with)";
}

sub await_copy
{
	my ($node, $db) = @_;

	$node->poll_query_until($db // 'postgres', q{SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel})
	  or die "the initial copy does not end\n";
	return;
}

# The statements that fill table "seen", which has no key, with all events.
sub record
{
	return q{
		CREATE TABLE seen (n bigserial, tenant_id text, stream_id text, version bigint);
		CREATE FUNCTION see(events projection_daemon.event[]) RETURNS void LANGUAGE sql AS
			'INSERT INTO public.seen (tenant_id, stream_id, version) SELECT tenant_id, stream_id, version FROM unnest(events)';
		SELECT projection_daemon.create_subscription('seen', 'see')};
}

# Passes once "seen" has so many events, and each stream's versions came as 1, 2, 3 and so on.
sub is_in_order
{
	my ($node, $count, $name, $db) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually(
		$node, q{
		DO 'BEGIN PERFORM projection_daemon.wait_for_non_stale(raise => false); END';
		SELECT format('%s events, %s out of place', count(*), count(*) FILTER (WHERE version <> place))
		FROM (SELECT version, row_number() OVER (PARTITION BY tenant_id, stream_id ORDER BY n) AS place FROM seen) s},
		"$count events, 0 out of place", $name, $db);
}

1;
