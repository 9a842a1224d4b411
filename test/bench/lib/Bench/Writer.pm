package Bench::Writer;

# Live appends, and how long each took to reach the handler.

use strict;
use warnings;

use Bench::Marten;
use Bench::Util qw(poll write_file);
use Exporter 'import';
use File::Temp;
use IPC::Run ();

our @EXPORT_OK = qw(start_script start_pgbench await_writer finish_pgbench append_steadily delays percentiles);

# Starts pgbench on a statement, in the background.
sub start_script
{
	my ($bench, $statement, @options) = @_;
	my $writer = { script => File::Temp->new };

	$bench->spoil_store;
	write_file("$writer->{script}", $statement);
	$writer->{harness} = IPC::Run::start(
		[ qw(pgbench -n -M prepared -f), "$writer->{script}", @options, $bench->{server}->conninfo ],
		'>', \$writer->{output}, '2>&1');
	return $writer;
}

# Starts appending for $tenant, an SQL expression.
sub start_pgbench
{
	my ($bench, $tenant, $owner, @options) = @_;

	return start_script($bench, "SELECT open_account($tenant, '$owner')", @options);
}

# Returns once table $events has an event of owner "live".
sub await_writer
{
	my ($bench, $events) = @_;
	my $newest = "SELECT data->>'Owner' FROM $events ORDER BY seq_id DESC LIMIT 1";

	poll(60, sub { $bench->sql($newest) eq 'live' }) or die "pgbench appends nothing\n";
	return;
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
