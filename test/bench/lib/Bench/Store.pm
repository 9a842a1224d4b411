package Bench::Store;

# The benchmark's events: an event store, alone in its database.

use strict;
use warnings;

use Bench::Util qw(thousands);

# An append as Marten makes it, which needs neither .NET nor the library.
my $OPEN_ACCOUNT = <<'SQL';
CREATE FUNCTION open_account(tenant text, owner text, kind text DEFAULT 'account_opened') RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	stream uuid := gen_random_uuid();
	sequence text := 'mt_events_sequence' || CASE tenant WHEN '*DEFAULT*' THEN '' ELSE '_' || tenant END;
BEGIN
	INSERT INTO mt_streams (tenant_id, id, version) VALUES (tenant, stream, 1);
	INSERT INTO mt_events (seq_id, id, stream_id, version, data, type, "timestamp", tenant_id, mt_dotnet_type)
	VALUES (nextval(sequence), gen_random_uuid(), stream, 1,
		jsonb_build_object('Owner', owner, 'Currency', 'EUR', 'Amount', 1), kind, now(), tenant,
		'Bench.AccountOpened, Bench');
END $$
SQL

# Fills an empty store, or tenant.  In turn, a thousand streams at a time each get their next event.
my $LOAD = <<'SQL';
CREATE FUNCTION load_events(tenant text, suffix text, events int, length int, shuffled boolean, payloads text)
RETURNS void LANGUAGE plpgsql SET session_replication_role = replica SET work_mem = '256MB' AS $body$
DECLARE
	streams int := events / length;
	interleaved text := $$
		SELECT n + 1, first + n % (1000 * $3) % width, n % (1000 * $3) / width + 1
		FROM (SELECT generate_series(0, $2 * $3 - 1) AS n) AS numbers,
			LATERAL (SELECT n / (1000 * $3) * 1000 AS first) AS f, LATERAL (SELECT least(1000, $2 - first) AS width) AS w$$;
	random text := $$
		SELECT row_number() OVER (ORDER BY hashint4(n), n), n % $2,
			row_number() OVER (PARTITION BY n % $2 ORDER BY hashint4(n), n)
		FROM generate_series(0, $2 * $3 - 1) AS n ORDER BY 1$$;
BEGIN
	EXECUTE format($$
		INSERT INTO %I (tenant_id, id, version) SELECT $1, md5($1 || s)::uuid, $3 FROM generate_series(0, $2 - 1) AS s$$,
		'mt_streams' || suffix) USING tenant, streams, length;
	EXECUTE format($$
		INSERT INTO %I (seq_id, id, stream_id, version, data, type, "timestamp", tenant_id, mt_dotnet_type)
		SELECT seq_id, md5(seq_id || $1)::uuid, md5($1 || stream)::uuid, version, data, type, now(), $1,
			'Bench.' || replace(initcap(type), '_', '') || ', Bench'
		FROM (%s) AS e (seq_id, stream, version), LATERAL (%s) AS p (type, data) ORDER BY seq_id$$,
		'mt_events' || suffix, CASE WHEN shuffled THEN random ELSE interleaved END, payloads) USING tenant, streams, length;
	PERFORM setval('mt_events_sequence' || suffix, streams * length);
END $body$
SQL

my $ACCOUNT_EVENTS = <<'SQL';
SELECT CASE WHEN version = 1 THEN 'account_opened' WHEN (stream + version) % 3 > 0 THEN 'deposited' ELSE 'withdrawn' END,
	CASE version
		WHEN 1 THEN jsonb_build_object('Owner', 'owner ' || stream, 'Currency', 'EUR', 'Amount', 1000)
		ELSE jsonb_build_object('Reference', 'r' || seq_id, 'Currency', 'EUR', 'Amount', 1 + seq_id % 97)
	END
SQL

# "events" is per tenant where there are "tenants", and a multiple of "stream_length".
# "payloads" is a query for an event's type and data.
sub new
{
	my ($class, $server, %spec) = @_;
	my $self = bless { server => $server, tenants => 0, stream_length => 20, shuffled => 0, payloads => $ACCOUNT_EVENTS, %spec },
	  $class;
	my $tenancy = $self->{tenants} ? 'partitioned' : 'single';

	printf "   loading %s events\n", thousands($self->size) if $self->size >= 100_000;
	$server->recreate_database;
	$server->connect_anew->run(
		qq{CREATE EXTENSION projection_daemon;
		SELECT projection_daemon.create_store('public', '$tenancy');
		$OPEN_ACCOUNT;
		$LOAD});
	if ($self->{tenants})
	{
		$self->add_tenants($self->{events}, map { "t$_" } 1 .. $self->{tenants});
	}
	else
	{
		$server->session->run(
			qq{SELECT projection_daemon.detach_store();
			SELECT load_events('*DEFAULT*', '', $self->{events}, $self->{stream_length}, $self->{shuffled} = 1,
				\$p\$$self->{payloads}\$p\$);
			VACUUM (FREEZE, ANALYZE) mt_events, mt_streams; CHECKPOINT});
	}
	return $self;
}

sub size
{
	my ($self) = @_;

	return $self->{events} * ($self->{tenants} || 1);
}

sub add_tenants
{
	my ($self, $events, @tenants) = @_;
	my $each = "FROM unnest('{@{[ join q{,}, @tenants ]}}'::text[]) AS t \\gexec";

	$self->{server}->connect_anew->run(
		qq{SET synchronous_commit = off;
		SELECT projection_daemon.attach_store('public');
		SELECT format('SELECT projection_daemon.create_tenant(%L)', t) $each
		SELECT projection_daemon.detach_store();
		SELECT format('SELECT load_events(%L, %L, $events, $self->{stream_length}, false, %L)', t, '_' || t,
			\$p\$$self->{payloads}\$p\$) $each
		SELECT format('VACUUM (FREEZE, ANALYZE) mt_events_%s, mt_streams_%1\$s', t) $each
		CHECKPOINT});
	return;
}

# Forgets every projection, mark and dead letter, so that a daemon starts from nothing.
sub forget_progress
{
	my ($self) = @_;

	$self->{server}->session->run(
		q{SELECT projection_daemon.detach_store(store) FROM projection_daemon.stores;
		DELETE FROM mt_event_progression; TRUNCATE mt_doc_deadletterevent; VACUUM mt_event_progression});
	return;
}

# Reads the events into the server's cache, as far as they fit: a sequential scan would bypass it.
sub warm
{
	my ($self) = @_;

	return if $self->{tenants};
	$self->{server}->connect_anew->run(
		q{SET enable_seqscan = off; SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0;
		SELECT count(type) FROM mt_events WHERE seq_id > 0; SELECT count(*) FROM mt_streams});
	return;
}

# Dies unless the projection holds what the events amount to.  Tenants are read
# one at a time, since thousands of partitions overflow the lock table.
sub check
{
	my ($self, $projection) = @_;
	my $expected = $projection->{expected}->('@events@');
	my $wrong = $self->{server}->connect_anew->run(
		qq{SET work_mem = '256MB'; SET synchronous_commit = off;
		CREATE TEMPORARY TABLE expected AS $projection->{actual} WITH NO DATA;
		SELECT 'INSERT INTO expected ' || replace(\$query\$$expected\$query\$, '\@events\@', relname) FROM pg_class
		WHERE relkind = 'r' AND relname ~ '^mt_events(_|\$)' \\gexec
		SELECT format('%s rows missing, %s extra',
			(SELECT count(*) FROM (TABLE expected EXCEPT ALL $projection->{actual}) AS m),
			(SELECT count(*) FROM ($projection->{actual} EXCEPT ALL TABLE expected) AS x))});

	die "wrong result: $wrong in $projection->{actual}\n" if $wrong ne '0 rows missing, 0 extra';
	return;
}

1;
