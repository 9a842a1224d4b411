# Rich appends draw their numbers in one transaction and insert them in another.

use strict;
use warnings;

use MartenTest qw(start_marten opened);
use Test::More;

start_marten();

# With no grace, the mark passes numbers that are still on their way, and their events arrive late.
for my $grace ('3s', '0s')
{
	my $app = MartenTest->new(append_mode => 'Rich', reads => ['Account']);

	$app->sql("SELECT projection_daemon.attach_store('public', gap_grace => '$grace')");
	$app->create_audit('audit');
	$app->define('Account');

	my @streams = map { $app->start_stream(undef, opened("owner $_")) } 1 .. 12;
	my $written = $app->write_events(writers => 16, saves => 30, contested => \@streams);

	cmp_ok($written->{conflicts}, '>', 0, "grace $grace: writers met version conflicts");
	cmp_ok($app->sql(q{SELECT count(*) FROM mt_events WHERE type = 'tombstone'}), '>', 0, "grace $grace: and left tombstones");
	$app->is_exact('audit', "grace $grace: each event is delivered once, and no tombstone");
	is($app->sql('SELECT count(*) FROM audit'), $written->{events} + @streams, "grace $grace: as many as were saved");
	is( $app->sql(
			q{
			SELECT count(*) FILTER (WHERE version <> arrival)
			FROM (SELECT version, row_number() OVER (PARTITION BY stream_id ORDER BY n) AS arrival
				FROM audit JOIN mt_events USING (seq_id)) e}),
		0,
		"grace $grace: each stream arrives in version order");
	$app->equals_live('mt_doc_account', 'live_accounts', "grace $grace: the documents equal live aggregation");
	$app->stop;
}

done_testing();
