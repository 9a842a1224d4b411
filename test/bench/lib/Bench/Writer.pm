package Bench::Writer;

# Live appends, and how long each took to reach the handler.

use strict;
use warnings;

use Bench::Marten;
use Exporter 'import';
use IPC::Run ();

our @EXPORT_OK = qw(start_pgbench finish_pgbench append_steadily delays percentiles);

# Starts appending for $tenant, an SQL expression, in the background.
sub start_pgbench
{
	my ($bench, $tenant, $owner, @options) = @_;
	my $writer = { script => "SELECT open_account($tenant, '$owner')" };

	$bench->spoil_store;
	$writer->{harness} = IPC::Run::start(
		[ qw(pgbench -n -M prepared -f -), @options, $bench->{server}->conninfo ],
		'<', \$writer->{script}, '>', \$writer->{output}, '2>&1');
	$writer->{harness}->pump_nb while length $writer->{script};
	$writer->{harness}->pump_nb;
	return $writer;
}

# Waits for its end and returns its appends per second.
sub finish_pgbench
{
	my ($writer) = @_;

	$writer->{harness}->finish or die "pgbench failed:\n$writer->{output}";
	return ($writer->{output} =~ /^tps = ([\d.]+)/m)[0];
}

# Appends "events" at "rate" after four seconds' warm-up, to random tenants if
# the store has any: through Marten, or through pgbench where .NET is missing.
sub append_steadily
{
	my ($bench, %option) = @_;
	my $store = $bench->{store};
	my $warmup = 4 * $option{rate};

	$bench->spoil_store;
	if (Bench::Marten::program())
	{
		system(Bench::Marten::command($store, 'append', %option, warmup => $warmup)) == 0
		  or die "Marten's writer failed\n";
		return;
	}

	my $tenant = $store->{tenants} ? "'t' || (1 + floor(random() * $store->{tenants}))" : q{'*DEFAULT*'};
	finish_pgbench(start_pgbench($bench, $tenant, 'warm-up', '-R', $option{rate}, '-t', $warmup));
	finish_pgbench(start_pgbench($bench, $tenant, 'live', '-R', $option{rate}, '-t', $option{events}));
	return;
}

# A query for the milliseconds from commit to handler of $owner's events in table $events.
sub delays
{
	my ($owner, $events) = @_;

	return qq{
		SELECT committed_at, handled_at, 1000 * extract(epoch FROM handled_at - committed_at) AS delay
		FROM (SELECT tenant_id, seq_id, pg_xact_commit_timestamp(xmin) AS committed_at
			FROM @{[ $events // 'mt_events' ]} WHERE data->>'Owner' = '$owner') AS e
		JOIN seen USING (tenant_id, seq_id)};
}

# The median and the 99th percentile of such a query.
sub percentiles
{
	my ($bench, $delays) = @_;
	my @found = split /\n/,
	  $bench->sql("SELECT unnest(percentile_cont('{0.5, 0.99}'::float8[]) WITHIN GROUP (ORDER BY delay)) FROM ($delays) AS d");

	die "no live event reached the handler\n" if !@found;
	return @found;
}

1;
