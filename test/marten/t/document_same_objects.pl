# For the same events, C# reads the same objects from the extension's table as from Marten's own,
# and the same queries find them.  Driver/Bugs.cs has the class and Marten's projection.

use strict;
use warnings;

use MartenTest qw(start_marten);
use Test::More;

my $SAVES = 200;

# Names in [brackets] are spelt in the serializer's casing.
my $DEFINITION = <<'SQL';
CREATE TYPE place AS ("[City]" text, "[Since]" timestamptz);
SELECT projection_daemon.create_document_projection('Bug', id_member => '[BugId]', start_from => 'existing_or_beginning',
	members => $$
		"[Version]" text, "[Title]" text NOT NULL, "[Reporter]" uuid NOT NULL, "[Severity]" <enum>, "[Platforms]" <enum>,
		"[Seen]" timestamptz, "[Until]" timestamptz, "[Utc]" timestamptz, "[Wall]" timestamp, "[Day]" date, "[Hour]" time,
		"[Cost]" numeric, "[Score]" float8, "[Ratio]" float4, "[Big]" bigint, "[Dump]" bytea, "[Grade]" char(1), "[Page]" text,
		"[Spent]" interval DEFAULT '0', "[Due]" timestamptz, "[DueUtc]" projection_daemon.utc_datetime, "[DueDay]" date,
		"[DueHour]" time, "[Place]" place, "[Tags]" text[] DEFAULT '{}', "[Reminders]" timestamptz[] DEFAULT '{}',
		"[Attachments]" jsonb DEFAULT '[]', "[Steps]" jsonb, "[Votes]" jsonb DEFAULT '{}'$$,
	columns => $$
		title = data->>'[Title]', severity = (data->>'[Severity]')::<enum>, until = data->'[Until]', tags = data->'[Tags]',
		<city> = data->'[Place]'->>'[City]',
		mt_doc_type = CASE WHEN mt_dotnet_type IS NULL AND (e.data->'[Crashed]')::boolean THEN 'crash' ELSE mt_doc_type END,
		mt_dotnet_type = coalesce(mt_dotnet_type, CASE WHEN (e.data->'[Crashed]')::boolean THEN 'Bugs.Crash' ELSE 'Bugs.Bug' END)$$,
	rules => (
		SELECT jsonb_object_agg(type, jsonb_build_object('set', assignments, 'insert', type = 'reported')) || '{"dismissed": "DELETE"}'
		FROM (VALUES
			('reported', $$[Title] = e.data->>'[Title]', [Reporter] = e.data->'[Reporter]', [Place] = e.data->'[Place]',
				[Steps] = e.data->'[Steps]', <facts>$$),
			('revised', $$<facts>$$),
			('released', $$[Version] = e.data->>'[Label]'$$),
			('worked', $$[Spent] = [Spent] + (e.data->>'[Time]')::interval,
				[Cost] = [Cost] + (e.data->'[Cost]')::numeric$$),
			('scheduled', $$[Due] = <due>, [DueUtc] = <due>, [DueDay] = <due> AT TIME ZONE 'UTC', [DueHour] = <due> AT TIME ZONE 'UTC'$$),
			('relocated', $$[Place]."[City]" = e.data->>'[City]'$$),
			('tagged', $$[Tags] = [Tags] || (e.data->>'[Tag]'),
				[Votes][e.data->>'[Tag]'] = to_jsonb(coalesce(([Votes]->(e.data->>'[Tag]'))::integer, 0) + 1)$$),
			('reminded', $$[Reminders] = [Reminders] || (e.data->>'[At]')::timestamptz$$),
			('attached', $$[Attachments] = [Attachments] || (e.data->'[Attachment]')$$),
			('step_written', $$[Steps] = list_upsert([Steps], '[Number]', e.data->'[Step]')$$),
			('step_reworded', $$[Steps] = list_update([Steps], '[Number]', e.data->'[Number]', e.data)$$),
			('step_dropped', $$[Steps] = list_remove([Steps], '[Number]', e.data->'[Number]')$$)) AS rules (type, assignments)));
SQL

sub definition
{
	my (%settings) = @_;
	my $casing = $settings{casing} // 'pascal';
	my $enums_are_text = ($settings{enums} // q{}) eq 'AsString';
	my @texts = (qw(Grade Page), $enums_are_text ? qw(Severity Platforms) : ());
	my @others = (qw(Seen Until Utc Wall Day Hour Cost Score Ratio Big Dump), $enums_are_text ? () : qw(Severity Platforms));
	my %parts = (
		enum => $enums_are_text ? 'text' : 'integer',
		city => $casing eq 'pascal' ? 'place_city' : 'placecity',
		due => q{(e.timestamp + interval '1 hour' * (e.data->'[Hours]')::integer)},
		facts => join q{, },
		(map { "[$_] = e.data->'[Facts]'->>'[$_]'" } @texts), map { "[$_] = e.data->'[Facts]'->'[$_]'" } @others);
	my %spell = (pascal => sub { $_[0] }, camel => sub { lcfirst $_[0] }, snake => sub { lc($_[0] =~ s/\B([A-Z])/_$1/gxr) });

	return $DEFINITION =~ s/<(\w+)>/$parts{$1}/gxr =~ s/\[([A-Z]\w+)\]/$spell{$casing}->($1)/gexr;
}

# The table but for the JSON, the times only as present or not, and what is archived.
sub columns
{
	my ($app) = @_;

	return [
		split /\n/x, $app->sql(
			q{SELECT to_jsonb(b) - '{data, mt_last_modified, mt_created_at, mt_deleted_at}'::text[],
				mt_last_modified IS NULL, mt_created_at IS NULL, mt_deleted_at IS NULL FROM mt_doc_bug b ORDER BY id;
			SELECT id, version FROM mt_streams WHERE is_archived ORDER BY id;
			SELECT count(*) FROM mt_events WHERE is_archived;
			SELECT count(*) FROM mt_doc_deadletterevent})
	];
}

start_marten(conf => q{timezone = 'Asia/Kolkata'});

my $seed = 0;
my %found;
for my $settings (
	[], [ enums => 'AsString', casing => 'snake', features => [qw(deleted_partition archived_partitions)] ],
	[ serializer => 'Newtonsoft' ], [ serializer => 'Newtonsoft', enums => 'AsString', casing => 'camel' ])
{
	my %settings = @{$settings};
	my $name = join(q{ }, grep { !ref } map { $settings{$_} // () } qw(serializer enums casing)) || 'defaults';
	my $marten = MartenTest->new(%settings, runs => ['Bug']);
	my $moving = MartenTest->new(%settings, reads => ['Bug']);
	my ($type, $register) = split /^(?=SELECT)/mx, definition(%settings);

	$moving->sql($type);
	for my $turn ('the extension starts', 'Marten takes over', 'the extension takes over')
	{
		my $is_ours = $turn =~ /extension/x;

		# Marten cannot bring a document back from the partition of deleted ones.
		$seed++;
		$_->call('write_bugs', load => { seed => $seed, saves => $SAVES }, revives => $settings{features} ? \0 : \1)
		  for $marten, $moving;
		$is_ours ? $moving->sql($register) : $moving->deploy(reads => [], runs => ['Bug']);
		$_->call('wait') for $marten, $moving;

		is_deeply($moving->call('read_bugs'), $marten->call('read_bugs'), "$name, $turn: C# reads and finds the same");
		is_deeply(columns($moving), columns($marten), "$name, $turn: the columns and the archive are the same");

		$is_ours
		  ? $moving->sql(q{SELECT projection_daemon.drop_projection('Bug', keep_progress => true)})
		  : $moving->deploy(reads => ['Bug'], runs => []);

		# What an inline projection leaves, and a daemon does not keep.
		$_->sql(q{UPDATE mt_doc_bug SET correlation_id = 'a', causation_id = 'b', last_modified_by = 'c', headers = '{}'})
		  for $marten, $moving;
	}

	my $seen = $marten->call('read_bugs');
	$found{$_} .= $seen->{$_} for keys %{$seen};
	$_->stop for $marten, $moving;
}

is_deeply([ grep { $found{$_} eq q{} } sort keys %found ], [], 'every query has found something');

done_testing();
