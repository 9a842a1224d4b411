# A composite moves from Marten's daemon to the workers and back, by the steps of the guide.

use strict;
use warnings;

use MartenTest qw(start_marten guide_blocks);
use Test::More;

start_marten();

my @members = qw(Account Branch);
my ($join, $drop) = guide_blocks('text', 'Composites');
my $rows = q{FROM mt_event_progression WHERE name ~ ':All'};

sub all_advance
{
	my ($app, $name) = @_;
	my $goal = 30 + $app->sql('SELECT max(seq_id) FROM mt_events');

	return $app->eventually("SELECT string_agg(name, ' ' ORDER BY name), min(last_seq_id) > $goal $rows",
		'Account:All Books:All Branch:All|t', $name);
}

my $writer = MartenTest->new(tenancy => 'single', reads => ['Books']);

$writer->prepare(@members);
$writer->write_events(saves => 10);
my $host = $writer->instance(reads => [], runs => ['Books'], daemon => 'HotCold');
$host->call('wait');
$writer->start_writers(writers => 2);
all_advance($writer, 'Marten runs the composite');

$host->deploy(reads => ['Books'], runs => []);
$writer->register($_, q{start_from => 'existing', paused => true}) for @members;
$writer->sql($join);
all_advance($writer, 'the workers take over');
is($writer->sql("SELECT count(DISTINCT last_seq_id) $rows"), '1', 'and move its rows as one');

$writer->sql($drop);
$host->deploy(reads => [], runs => ['Books']);
all_advance($writer, 'Marten takes it back');

$writer->finish_writers;
$writer->equals_live('mt_doc_account', 'live_accounts', 'the aggregate equals live aggregation');
$writer->same_rows(
	q{SELECT id, (data->'Cash')::integer FROM mt_doc_branch},
	q{SELECT data->>'Branch', sum((data->'Amount')::integer) FROM mt_events WHERE type = 'deposited' GROUP BY 1},
	'the second stage sums each event once');
$_->stop for $host, $writer;

done_testing();
