# A handler may append: its events commit with its position and reach every shard.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

# Answers each "noted" event with an "echoed" one, for the tenant that the expression gives.
sub echo
{
	my ($tenant) = @_;

	recorder('echoes');
	sql(qq{
		CREATE FUNCTION echo(e event) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
			PERFORM append('echo-' || e.tenant_id, 'echoed', jsonb_build_object('Of', e.seq_id), tenant => $tenant);
			PERFORM echoes(e);
		END \$\$;
		SELECT create_subscription('Echo', 'echo', event_types => '{noted}', batch_size => 4, on_error => 'dead_letter')});
	return;
}

my $echoed = q{SELECT string_agg(data->>'Of', ' ' ORDER BY seq_id) FROM es.mt_events WHERE type = 'echoed'};

scenario 'each event is answered once' => sub {
	new_store(gap_grace => '1h');
	subscribe('Audit');
	echo('NULL');
	set_trap('echoes', 6);
	append_events(10);
	settle();
	is_sql($echoed, '1 2 3 4 5 7 8 9 10', 'the append of a failed event is rolled back with it');
	exact('audit', 'another projection gets the answers, with no wait at the numbers burnt');
};

scenario 'a batch that has appended holds the mark like any writer' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	echo('NULL');
	my $gate = close_gate('echoes', 1);
	append_events(1);
	await_gate();
	sql(q{SELECT append('s', 'other', '{}')});
	becomes(q{SELECT mark, blocked_by = ARRAY(SELECT pid::text FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)
		FROM high_water}, '1|t', 'high_water names the worker');
	end_transaction($gate);
	becomes(delivered('audit'), '1 2 3', 'its event is delivered in order');
};

scenario 'a handler appends for another tenant' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit');
	echo(q{'b'});
	append_events(5, 'a');
	becomes(delivered('audit', 'b'), '1 2 3 4 5', "that tenant's agent is woken");
	is_sql($echoed, '1 2 3 4 5', 'with one answer for each event');
};

scenario 'a handler feeds itself' => sub {
	new_store();
	sql(q{
		CREATE FUNCTION count_down(e event) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM append('s', 'tick', to_jsonb(e.data::int - 1)) WHERE e.data::int > 0;
		END $$;
		SELECT create_subscription('Countdown', 'count_down');
		SELECT append('s', 'tick', '50')});
	becomes(shard('Countdown:All', 'last_seq_id, (SELECT count(*) FROM es.mt_events)'), '51|51', 'until it stops');
};

done_testing();
