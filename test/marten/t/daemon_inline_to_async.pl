# An inline projection moves in by the steps of the guide, while old and new nodes write to the same streams.

use strict;
use warnings;

use MartenTest qw(start_marten opened guide_blocks);
use Test::More;

start_marten();

my ($option, $repair) = guide_blocks('text', 'Move an inline projection in');

# Passes once the writers have appended so many more events.
sub load_goes_on
{
	my ($app, $name) = @_;
	my $goal = 150 + $app->sql('SELECT count(*) FROM mt_events');

	return $app->eventually("SELECT count(*) > $goal FROM mt_events", 't', $name);
}

for my $tenancy (qw(single conjoined))
{
	my $tenant = $tenancy eq 'single' ? undef : 'a';
	my $old = MartenTest->new(tenancy => $tenancy, inline => ['Account']);

	# One writer a node: two inline ones on a stream would lose events by themselves.
	my %shared = (writers => 1, tenants => [$tenant], contested => [ map { $old->start_stream($tenant, opened("owner $_")) } 1 .. 8 ]);

	# Step 1.
	$old->start_writers(%shared);
	load_goes_on($old, "$tenancy: the projection is inline");
	my $began = $old->sql('SELECT now()');
	$old->prepare('Account');
	$old->register('Account', $option);
	load_goes_on($old, "$tenancy: it is registered");
	$old->finish_writers;
	$old->wait_for_workers;
	$old->equals_live('mt_doc_account', 'live_accounts', "$tenancy: no event is applied twice");

	# Step 2.  With the workers held up, an old node is sure to write past a new node's event.
	my $new = $old->instance(inline => [], reads => ['Account']);
	$old->sql(q{SELECT projection_daemon.pause('Account')});
	$_->start_writers(%shared) for $old, $new;
	load_goes_on($old, "$tenancy: both kinds of node write");
	$old->sql(q{SELECT projection_daemon.resume('Account')});
	load_goes_on($old, "$tenancy: and so do the workers");
	$old->finish_writers;
	$old->stop;

	# Step 3.
	$new->sql($repair =~ s/'2\d{3}-[^']*'/'$began'/xr);
	load_goes_on($new, "$tenancy: the load goes on");
	$new->finish_writers;
	$new->wait_for_workers;
	$new->equals_live('mt_doc_account', 'live_accounts', "$tenancy: each event is applied once");
	$new->stop;
}

done_testing();
