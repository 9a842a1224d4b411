# Handlers whose appends cause further appends without end are reported.

use strict;
use warnings;

use Scenario;
use Test::More;

start_server();

my $reported = q{SELECT string_agg(DISTINCT projection, ' ') FROM health() WHERE code = 'feeds_itself'};

# A subscription that answers each event of one type with one of another, while a condition holds.
sub relay
{
	my ($name, $from, $to, $condition) = @_;

	$condition //= 'true';
	return sql(qq{
		CREATE FUNCTION $name(e event) RETURNS void LANGUAGE sql
			AS \$\$ SELECT append('s', '$to', '{}') WHERE $condition \$\$;
		SELECT create_subscription('$name', '$name', event_types => '{$from}')});
}

scenario 'a handler feeds itself' => sub {
	new_store();
	relay('echo', 'noted', 'noted');
	append_events(1);
	becomes($reported, 'echo', 'health() names it');
	sql(sql(q{SELECT remedy FROM health() WHERE code = 'feeds_itself'}));
	is_sql($reported, q{}, 'the remedy ends it');
};

scenario 'two handlers feed each other, one by arrays' => sub {
	new_store();
	relay('ping', 'noted', 'answered');
	sql(q{
		CREATE FUNCTION pong(page event[]) RETURNS void LANGUAGE sql
			AS $$ SELECT append('s', 'noted', '{}') FROM unnest(page) $$;
		SELECT create_subscription('pong', 'pong', event_types => '{answered}')});
	append_events(1);
	becomes("SELECT ($reported) IN ('ping', 'pong')", 't', 'health() names one');
};

scenario 'appends that come to an end' => sub {
	new_store();
	relay('answer', 'noted', 'answered');
	subscribe('Slow');
	my $gate = close_gate('slow', 1);
	for (1 .. 30)
	{
		append_events(1);
		settle('answer');
	}
	is_sql($reported, q{}, 'many answers are no chain');
	end_transaction($gate);

	relay('countdown', 'step', 'step', 'e.version < 120');
	sql(q{SELECT append('s', 'step', '{}')});
	await(q{max(version) >= 120 FROM es.mt_streams});
	settle();
	becomes($reported, q{}, 'and a long chain is not reported once it has ended');
};

done_testing();
