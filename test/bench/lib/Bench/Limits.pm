package Bench::Limits;

# The parts that make one input at a time ten times as large as is usual.
#
# A case takes a size.  It returns a projection in the form of Bench::Model,
# with the "payloads" and "stream_length" of a Bench::Store for it.

use strict;
use warnings;

use Bench::Growth;
use Bench::Util qw(median poll thousands);
use List::Util qw(max pairs);

my $CLOCK_TICK = 0.01;    # seconds, the least processor time that can be measured
my $TIME = q{'2024-03-01T10:00:00.1234567+02:00'};

# A stream's first event carries "first", and the rule "next" runs for each later one.
# The expression "counter" over the document must then give the stream's length.
sub documents
{
	my (%case) = @_;

	return {
		stream_length => 100,
		payloads => qq{
			SELECT 'first', jsonb_build_object('Value', $case{first}) WHERE version = 1
			UNION ALL SELECT 'next', jsonb_build_object('N', version, 'At', $TIME) WHERE version > 1},
		setup => 'DROP TABLE IF EXISTS mt_doc_large; ' . ($case{types} // q{}),
		create => qq{
			SELECT projection_daemon.create_document_projection('Large', members => \$\$$case{members}\$\$,
				rules => jsonb_build_object('first', \$\$Value = e.data->'Value'\$\$, 'next', \$\$$case{next}\$\$))},
		actual => "SELECT id, ($case{counter})::numeric FROM mt_doc_large",
		expected => sub { "SELECT stream_id, count(*) FROM $_[0] GROUP BY 1" }
	};
}

sub list
{
	my ($items) = @_;

	return documents(
		members => '"Value" jsonb',
		first => "(SELECT jsonb_agg(jsonb_build_object('Sku', 'SKU-' || i, 'N', 1)) FROM generate_series(1, $items) AS i)",
		next => qq{Value = list_update(Value, 'Sku', 'SKU-$items'::text,
			jsonb_build_object('N', (list_get(Value, 'Sku', 'SKU-$items'::text)->'N')::int + 1))},
		counter => q{data->'Value'->-1->'N'});
}

# No element stays as it was, so each is looked for among the stored ones in vain.
sub array
{
	my ($items) = @_;

	return documents(
		members => '"Value" numeric[]',
		first => "ARRAY(SELECT 1 + 1000 * i FROM generate_series(0, $items - 1) AS i)",
		next => 'Value = ARRAY(SELECT n + 1 FROM unnest(Value) AS n)',
		counter => q{data->'Value'->0});
}

# Assigning a time makes a new JSON value.
sub document
{
	my ($kilobytes) = @_;

	return documents(
		members => '"Value" text, "At" timestamptz, "N" integer DEFAULT 1',
		first => "repeat(md5(stream::text), 32 * $kilobytes)",
		next => q{N = N + 1, At = e.data->'At'},
		counter => q{data->'N'});
}

sub written_document
{
	my ($kilobytes) = @_;

	return { %{ document($kilobytes) }, stream_length => 1 };
}

sub members
{
	my ($count) = @_;

	return documents(
		members => join(', ', '"Value" integer DEFAULT 0', map { qq{"At$_" timestamptz} } 2 .. $count),
		first => '1',
		next => join(', ', 'Value = Value + 1', map { "At$_ = e.data->'At'" } 2 .. $count),
		counter => q{data->'Value'});
}

sub nesting
{
	my ($levels) = @_;
	my $path = '."In"' x ($levels - 1) . '."N"';
	my $types = 'DROP SCHEMA IF EXISTS nest CASCADE; CREATE SCHEMA nest; CREATE TYPE nest.t1 AS ("N" integer);';

	$types .= sprintf 'CREATE TYPE nest.t%d AS ("Name" text, "In" nest.t%d);', $_, $_ - 1 for 2 .. $levels;
	return documents(
		types => $types,
		members => qq{"Value" nest.t$levels},
		first => q{'} . '{"Name": "a", "In": ' x ($levels - 1) . '{"N": 1' . '}' x $levels . q{'::jsonb},
		next => "Value$path = (Value)$path + 1",
		counter => q{data->'Value'} . q{->'In'} x ($levels - 1) . q{->'N'});
}

# Table projections that each count the events of every stream.
sub projections
{
	my ($count) = @_;
	my $each = "FROM generate_series(1, $count) AS i \\gexec\n";

	return {
		stream_length => 20,
		payloads => q{SELECT 'counted', jsonb_build_object('N', 1)},
		setup => qq{
			SET synchronous_commit = off;
			SELECT format('CREATE TABLE IF NOT EXISTS p%s (id uuid PRIMARY KEY, n integer DEFAULT 0); DELETE FROM p%1\$s', i) $each
			RESET synchronous_commit},
		create => qq{
			SELECT format('SELECT projection_daemon.create_table_projection(%L, %1\$L, %L)', 'p' || i,
				'{"counted": "n = n + (e.data->''N'')::int"}') $each},
		actual => 'SELECT id, n FROM (' . join(' UNION ALL ', map { "TABLE p$_" } 1 .. $count) . ') AS p',
		expected => sub { "SELECT stream_id, count(*) FROM $_[0], generate_series(1, $count) AS i GROUP BY 1, i" }
	};
}

sub stages
{
	my ($count) = @_;
	my $case = projections($count);

	$case->{create} = qq{BEGIN; $case->{create}
		SELECT projection_daemon.create_composite('All', ARRAY(SELECT 'p' || generate_series(1, $count))); COMMIT};
	return $case;
}

# The events enter the chain at all its links, the last first.  Each link adds 1, so that all arrive with its length.
sub chain
{
	my ($links) = @_;
	my $link = "$links - 1 - seq_id % $links";

	return {
		%{ projections(1) },
		payloads => "SELECT 'v' || $link, jsonb_build_object('N', $link, 'Note', repeat('x', 500))",
		create => qq{
			SELECT projection_daemon.create_upcaster('v' || i - 1, 'v' || i,
				\$\$e.data || jsonb_build_object('N', (e.data->'N')::int + 1)\$\$) FROM generate_series(1, $links) AS i;
			SELECT projection_daemon.create_table_projection('p1', 'p1', \$\${"v$links": "n = n + (e.data->'N')::int"}\$\$)},
		expected => sub { "SELECT stream_id, $links * count(*) FROM $_[0] GROUP BY 1" }
	};
}

# The first event of each stream fails, and two wait behind it.  The retry follows a change of the rule.
sub parked
{
	my ($keys) = @_;
	my $create = q{SELECT projection_daemon.create_table_projection('p1', 'p1', '{"counted": "n = n + %s"}',
		on_error => 'park', replace => true)};

	return {
		%{ projections(1) },
		stream_length => 3,
		events => 3 * $keys,
		create => sprintf($create, '1 / (e.version - 1)'),
		retry => sprintf($create, 1) . q{; SELECT count(*) FROM projection_daemon.retry_dead_letters('p1')}
	};
}

# Each has its case, the usual size, the number of events, and what is reported besides applying them.
my @INPUTS = (
	'a list of %s items' => [ \&list, 100, 20_000 ],
	'an array member of %s elements' => [ \&array, 100, 2000 ],
	'changing a document of %s kB' => [ \&document, 20, 10_000 ],
	'writing a document of %s kB' => [ \&written_document, 200, 100 ],
	'%s members' => [ \&members, 20, 5000 ],
	'a member nested %s deep' => [ \&nesting, 6, 15_000 ],
	'%s projections' => [ \&projections, 30, 4000, 'registering' ],
	'a composite of %s stages' => [ \&stages, 5, 600 ],
	'a chain of %s upcasters' => [ \&chain, 5, 40_000 ],
	'%s parked keys' => [ \&parked, 1000, undef, 'retrying' ]);

sub load
{
	my ($bench, $case, $events) = @_;

	return $bench->store(%{$case}{qw(payloads stream_length)}, events => $bench->scaled($events, $case->{stream_length}));
}

sub cpu_seconds
{
	my ($bench, $work) = @_;
	my $before = $bench->{server}->cpu_seconds;

	$work->();
	return $bench->{server}->cpu_seconds - $before;
}

sub set_enabled
{
	my ($bench, $value) = @_;

	$bench->sql("ALTER SYSTEM SET projection_daemon.enabled = $value; SELECT pg_reload_conf()");
	poll(60, sub { $bench->sql('SHOW projection_daemon.enabled') eq $value }) or die "the setting did not change\n";
	return;
}

# Returns the server's processor time for "registering" and for "applying", and the workers' "memory".
sub run_once
{
	my ($bench, $case) = @_;
	my %cost;

	set_enabled($bench, 'off');
	$bench->prepare($case);
	$cost{registering} = cpu_seconds($bench, sub { $bench->start_ours($case) });
	$cost{applying} = cpu_seconds(
		$bench,
		sub {
			set_enabled($bench, 'on');
			$cost{memory} = $bench->peak_memory(sub { $bench->await_ours($_[0]) });
		});
	if ($case->{retry})
	{
		$cost{retrying} = cpu_seconds($bench, sub { $bench->sql($case->{retry}) });
	}
	return \%cost;
}

# The same, as medians.
sub measure
{
	my ($bench, $case, $events) = @_;
	my $store = load($bench, $case, $case->{events} // $events);
	my @runs = map { run_once($bench, $case) } 1 .. $bench->{runs};
	my %cost;

	$store->check($case);
	for my $name (keys %{ $runs[0] })
	{
		$cost{$name} = median(map { $_->{$name} } @runs);
	}
	return \%cost;
}

sub sizes
{
	my ($bench) = @_;

	for my $input (pairs @INPUTS)
	{
		my ($case, $size, $events, @also) = @{ $input->value };
		my ($against, $work) = map { sprintf $input->key, thousands($_) } $size, 10 * $size;
		my ($usual, $large) = map { measure($bench, $case->($_), $events) } $size, 10 * $size;

		for my $step ('applying', @also)
		{
			$bench->{report}->compare(
				work => $step eq 'applying' ? $work : "$step $work",
				against => $against,
				theirs => max($usual->{$step}, $CLOCK_TICK),
				ours => $large->{$step},
				unit => 's',
				at_most => $case == \&projections ? 12 : 13);
		}
		Bench::Growth::report_memory($bench, $work, $large->{memory});
	}
	return;
}

# Each document is made, and is read back for its second event.  Small events are
# the harder case, since many are then applied between two looks at the memory.
sub large_documents
{
	my ($bench) = @_;
	my $large = 'repeat(md5(e.stream_id), 65536)';
	my $case = documents(members => '"Value" text, "N" integer DEFAULT 1', first => 0, next => q{}, counter => q{data->'N'});
	my %kinds = (
		rules => qq{members => \$\$"Value" text DEFAULT '', "N" integer DEFAULT 1\$\$,
			rules => \$\${"first": "Value = $large", "next": "N = N + 1, Value = Value || 'x'"}\$\$},
		evolve => q{evolve => 'evolve'});
	my $store = load($bench, { %{$case}, stream_length => 2 }, 600);

	# The default method of compression would take most of the time.
	$bench->{server}->configure(default_toast_compression => 'lz4');
	$bench->sql(qq{
		CREATE OR REPLACE FUNCTION evolve(state jsonb, e projection_daemon.event) RETURNS jsonb LANGUAGE sql
		RETURN coalesce(state, jsonb_build_object('Value', $large)) || jsonb_build_object('N', coalesce((state->'N')::int, 0) + 1)});
	for my $kind (qw(rules evolve))
	{
		$case->{create} = "SELECT projection_daemon.create_document_projection('Large', $kinds{$kind})";
		my $peak = Bench::Growth::catch_up_memory($bench, $case);

		$store->check($case);
		Bench::Growth::report_memory($bench, $store->size / 2 . " documents of 2 MB, by `$kind`", $peak);
	}
	return;
}

1;
