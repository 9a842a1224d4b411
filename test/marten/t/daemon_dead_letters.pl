# Both daemons keep their dead letters in one table, and each reads those of the other.

use strict;
use warnings;

use MartenTest qw(start_marten opened deposited);
use Test::More;

start_marten();

for my $case ([qw(pascal single)], [qw(camel conjoined)], [qw(snake partitioned)])
{
	my ($casing, $tenancy) = @{$case};
	my $tenant = $tenancy eq 'single' ? undef : 'b';
	my $tenant_id = $tenant // '*DEFAULT*';
	my $app = MartenTest->new(casing => $casing, tenancy => $tenancy);

	$app->sql(
		q{
		CREATE FUNCTION picky(e projection_daemon.event) RETURNS void LANGUAGE plpgsql AS
		$$ BEGIN IF e.version = 2 THEN RAISE 'no second events'; END IF; END $$;
		SELECT projection_daemon.create_subscription('Picky', 'picky')});
	my $stream = $app->start_stream($tenant, opened('Ada'), deposited(5, -1, 7));
	$app->wait_for_workers;

	my @letters = @{ $app->call('dead_letters', name => 'Picky', tenant => $tenant) };
	is_deeply(
		[ map { [ @{$_}{qw(id projection_name shard_name event_sequence tenant_id)} ] } @letters ],
		[ [ $app->sql('SELECT id FROM projection_daemon.dead_letters'), 'Picky', 'All', 2, $tenant_id ] ],
		"$casing: Marten lists our dead letter");
	like($letters[0]{exception_message}, qr/no second events/, "$casing: with its message");
	is($app->sql("SELECT now() - '$letters[0]{timestamp}' BETWEEN '0' AND '10 min'"), 't', "$casing: and its time");

	$app->deploy(runs => ['Vault']);
	$app->eventually(
		q{
		SELECT tenant, seq_id, event_type, stream_id, message ~ 'Failure to apply event #3', failed_at > now() - interval '10 min'
		FROM projection_daemon.dead_letters WHERE projection = 'Vault'},
		"$tenant_id|3|deposited|$stream|t|t",
		"$casing: our view shows Marten's");

	is($app->sql(q{SELECT projection_daemon.discard_dead_letters('Picky')}), 1, "$casing: ours is discarded");
	is_deeply([ map { scalar @{ $app->call('dead_letters', name => $_, tenant => $tenant) } } qw(Picky Vault) ],
		[ 0, 1 ], "$casing: Marten's stays");
	$app->stop;
}

done_testing();
