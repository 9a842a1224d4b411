# Three readers and an operator take random steps in a seeded order, beside the
# workers.  Each event must be handled once, and each stream in order.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $seed = $ENV{CONSUMER_SEED} // 1;
my $steps = $ENV{CONSUMER_STEPS} // 500;

start_server();
srand $seed;

sub pick
{
	my (@choices) = @_;

	return $choices[ rand @choices ];
}

sub handle
{
	my (@numbers) = @_;

	return "INSERT INTO audit (tenant_id, seq_id) SELECT '*DEFAULT*', unnest('{@{[ join q{,}, @numbers ]}}'::bigint[]);";
}

sub receive
{
	my ($reader, $most) = @_;

	$reader->{events} = [ split /\n/, $reader->query_safe("SELECT seq_id FROM receive('C', $most)") ];
	return scalar @{ $reader->{events} };
}

# Ends a reader's transaction in one of the ways that there are, and begins the next.
sub finish
{
	my ($reader, $way) = @_;
	my @events = @{ delete $reader->{events} // [] };
	my $cut = int rand @events;
	my %statements = !@events ? () : (
		all => handle(@events) . q{SELECT acknowledge('C'); COMMIT},
		part => handle(@events[ 0 .. $cut ]) . "SELECT acknowledge('C', $events[$cut]); COMMIT",
		reject => handle(@events[ 0 .. $cut - 1 ]) . "SELECT reject('C', $events[$cut], 'no'); COMMIT",
		undo => handle(@events) . q{SELECT acknowledge('C'); ROLLBACK});

	$reader->query_safe(($statements{$way} // 'COMMIT') . '; BEGIN');
	return;
}

new_store();
sql(q{CREATE TABLE audit (n bigserial, tenant_id text, seq_id bigint); SELECT create_consumer('C', 3, event_types => '{noted}')});

my @readers = map { begin_transaction(q{}) } 1 .. 3;
my @unused;

for my $step (1 .. $steps)
{
	my $reader = pick(@readers);
	my $dice = rand 100;

	if ($dice < 15)
	{
		sql(sprintf q{SELECT append('s' || (i * %d) %% 11, CASE WHEN i %% 5 = 0 THEN 'other' ELSE 'noted' END, '{}')
			FROM generate_series(%2$d, %2$d + 8) i}, 1 + rand 10, $step);
	}
	elsif ($dice < 18)
	{
		push @unused, sql(q{SELECT nextval('es.mt_events_sequence')});
	}
	elsif ($dice < 20 && @unused)
	{
		sql(sprintf q{SELECT insert_event(%1$d, 'late %1$d')}, shift @unused);
	}
	elsif ($dice < 26)
	{
		my $partitions = pick(1, 2, 5, 8);

		finish($_, pick(qw(all undo))) for @readers;
		sql(pick(
			"SELECT create_consumer('C', $partitions, event_types => '{noted}', replace => true)",
			q{SELECT retry_dead_letters('C')},
			q{SELECT retry_dead_letters('C', id => id) FROM (SELECT id FROM dead_letters ORDER BY seq_id DESC LIMIT 1) l},
			q{SELECT pause('C'), resume('C')}));
	}
	elsif ($reader->{events})
	{
		finish($reader, pick(qw(all all all part reject undo)));
	}
	else
	{
		receive($reader, pick(1, 3, 20));
	}
}

finish($_, 'all') for @readers;
sql(q{SELECT retry_dead_letters('C')});
await('mark >= (SELECT max(seq_id) FROM es.mt_events) FROM projection_daemon.mark_state');
finish($readers[0], 'all') while receive($readers[0], 1000);
end_transaction($_) for @readers;

sql(q{INSERT INTO audit (tenant_id, seq_id) SELECT tenant_id, seq_id FROM es.mt_events WHERE type = 'other'});
exact('audit', "each event is handled once, with seed $seed");
is_sql(
	q{SELECT count(*) FROM (SELECT seq_id < lag(seq_id) OVER (PARTITION BY stream_id ORDER BY n)
		FROM audit JOIN es.mt_events USING (seq_id) WHERE type = 'noted') a (early) WHERE early},
	0, 'each stream in order');
is_sql(shard('C:All', 'errors_total > 5, parked, dead_letters, lag'), 't|0|0|0', 'events were rejected, and none is left');

done_testing();
