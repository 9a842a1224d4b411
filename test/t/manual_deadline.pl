# The cookbook's deadline cancels each unpaid order once, and never a paid one, whatever transactions are open.

use strict;
use warnings;

use DaemonTest;
use Manual qw(examples);
use Test::More;

my ($RECIPE) = map { $_->{sql} } grep { $_->{heading} eq 'A deadline' } examples('docs/cookbook.md');
my $JOB = q{CALL cancel_unpaid('0 min')};

sub event
{
	my ($order, $type) = @_;

	return "SELECT append('$order', 'order_$type', '{}', 'acme');";
}

sub history_is
{
	my ($order, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_sql("SELECT string_agg(substr(type, 7), ' ' ORDER BY version) FROM mt_events WHERE stream_id = '$order'",
		$expected, $name);
}

# Waits until so many jobs are past their wait, and have come to a stream that another transaction is appending to.
sub await_blocked
{
	my ($count) = @_;

	return await("count(*) = $count FROM pg_stat_activity WHERE wait_event IN ('transactionid', 'tuple')");
}

my $node = start_server();
sql("SELECT create_store('public', 'conjoined', 'text'), attach_store('public', append_mode => 'quick'); $RECIPE");

sql(event('late', 'placed') . event('late', 'amended'));
sql(q{CALL cancel_unpaid('15 min')});
history_is('late', 'placed amended', 'an order that is not due stays');
sql($JOB);
history_is('late', 'placed amended cancelled', 'one that is due is cancelled, whatever other events it has');

for my $case ([ COMMIT => 'placed paid' ], [ ROLLBACK => 'placed cancelled' ])
{
	my ($end, $history) = @{$case};

	sql(event($end, 'placed'));
	my $payment = begin_transaction(event($end, 'paid'));
	my @jobs = map { launch($JOB) } 1, 2;

	await_blocked(2);
	end_transaction($payment, $end);
	is(join(q{}, map { $_->() } @jobs), q{}, "two jobs wait for an open payment until its $end");
	sql($JOB);
	history_is($end, $history, 'and the order is paid or cancelled, once');
}

# An open append keeps the projection from seeing a payment that has committed.
sql(event('paid', 'placed') . event('unpaid', 'placed'));
settle();
my $other = begin_transaction(event('other', 'amended'));
sql(event('paid', 'paid'));
is_sql(q{SELECT count(*) FROM unpaid WHERE id = 'paid'}, 1, 'behind an open append, a paid order looks unpaid');

my $job = launch($JOB);
await_waiting();
end_transaction($other);
is($job->(), q{}, 'the job waits for that transaction');
history_is('paid', 'placed paid', 'leaves the paid order alone');
history_is('unpaid', 'placed cancelled', 'and cancels the other');

sql(event('archived', 'placed') . q{UPDATE mt_streams SET is_archived = true WHERE id = 'archived'});
is(error_of($JOB), q{}, 'an archived order does not fail the job');

$node->stop;
done_testing();
