# Options of Marten that change its tables or its event types, and events that it did not write.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited);
use Test::More;

start_marten();

for my $case ([ [], q{} ], [ [], q{dotnet_type => 'Bank.Account'} ], [ ['bare_account'], q{} ])
{
	my ($features, $option) = @{$case};

	subtest "DisableInformationalFields() @{$features} $option" => sub {
		my $app = MartenTest->new(features => [ 'no_informational_fields', @{$features} ], reads => ['Account']);
		my $letters = q{SELECT seq_id, failed_at BETWEEN now() - interval '10 min' AND now()
			FROM projection_daemon.dead_letters};

		$app->sql(q{ALTER TABLE mt_doc_account ADD CONSTRAINT small CHECK ((data->'Balance')::integer < 100)});
		$app->register('Account', q{on_error => 'dead_letter'}, $option || ());
		my $id = $app->start_stream(undef, opened('Ada'), deposited(5, 100, 7));
		my $account = { id => $id, version => 4, owner => 'Ada', balance => 12 };

		$app->wait_for_workers;
		is_deeply($app->call('load', stream => $id), $account, 'Marten reads the document');
		is($app->sql($letters), '3|t', 'the dead letter has its time');
		is($app->call('dead_letters', name => 'Account')->[0]{event_sequence}, 3, 'Marten reads it');

		$app->sql(q{
			BEGIN; DELETE FROM mt_doc_account; SELECT projection_daemon.rewind('Account', keep_rows => true); COMMIT});
		$app->wait_for_workers;
		is_deeply($app->call('load', stream => $id), $account, 'a rewind replays');
		$app->sql(q{SELECT projection_daemon.retry_dead_letters('Account', out_of_order => true)});
		is($app->sql($letters), '3|t', 'a retry that fails writes the letter again');

		$app->sql(q{ALTER TABLE mt_doc_account DROP CONSTRAINT small; SELECT projection_daemon.rebuild('Account')});
		$app->wait_for_workers;
		is_deeply($app->call('load', stream => $id), { %{$account}, balance => 112 }, 'a rebuild replays');
		is($app->sql($letters), q{}, 'and deletes the letter');
		is($app->error_of('assert_schema'), q{}, 'the schema is as Marten wants it');
		$app->stop;
	};
}

for my $style (qw(ClassicTypeName SmarterTypeName FullTypeName))
{
	subtest $style => sub {
		my $app = MartenTest->new(naming_style => $style, append_mode => 'Rich', reads => ['Account']);
		my $id = $app->start_stream(undef, opened('Ada'), deposited(5, 7));

		$app->call('compact', stream => $id, version => 3);
		$app->sql('ALTER TABLE mt_events ADD CONSTRAINT no_fourth CHECK (version <> 4 OR data = $${}$$)');
		isnt($app->error_of('append', stream => $id, events => [ deposited(1) ]), q{}, 'a save fails');
		$app->eventually('SELECT count(*) FROM mt_events WHERE seq_id = 4', 1, 'and leaves a tombstone');

		$app->create_audit('audit');
		$app->define('Account');
		$app->wait_for_workers;
		is($app->sql('SELECT array_agg(seq_id) FROM audit'), '{3}', 'which is not delivered');
		is($app->sql(q{SELECT data->'Balance' FROM mt_doc_account}), 12, 'a document starts from the snapshot');
		like($app->sql_error("SELECT projection_daemon.append('$id', type, data) FROM mt_events WHERE seq_id = 4"),
			qr/is reserved/, q{append refuses the tombstone's type});
		$app->stop;
	};
}

subtest 'an unfiltered .NET shard reads what append wrote' => sub {
	my $app = MartenTest->new;

	$app->prepare('Outbox');
	$app->sql(q{
		SELECT projection_daemon.append(gen_random_uuid(), type, '{"Amount": 5}')
		FROM unnest('{deposited, unknown_to_dotnet, deposited}'::text[]) type});
	$app->deploy(runs => ['Outbox']);
	$app->eventually('SELECT array_agg(seq_id ORDER BY seq_id) FROM outbox', '{1,3}', 'and skips a type that it does not know');
	$app->sql(q{
		CREATE FUNCTION untyped(e projection_daemon.event) RETURNS void LANGUAGE sql
			AS 'INSERT INTO outbox SELECT NULL, -e.seq_id WHERE e.dotnet_type IS NULL';
		SELECT projection_daemon.create_subscription('Untyped', 'untyped')});
	$app->eventually('SELECT count(*) FROM outbox WHERE seq_id < 0', 3, 'a handler sees no .NET type');
	$app->stop;
};

done_testing();
