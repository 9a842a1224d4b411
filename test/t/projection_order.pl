# Projections that follow others, and versions of one name side by side.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

# "Reader" fails on an event that it is given before "Audit" has applied it.
sub reader_after_audit
{
	recorder('reader');
	sql(q{
		CREATE FUNCTION read_audit(e event) RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM 1 / count(*) FROM audit WHERE (tenant_id, seq_id) = (e.tenant_id, e.seq_id);
			PERFORM reader(e);
		END $$;
		SELECT create_subscription('Reader', 'read_audit', after => '{Audit}')});
	return;
}

scenario 'a projection never overtakes the one that it is after' => sub {
	new_store(tenants => [qw(a b)]);
	subscribe('Audit', 'batch_size => 3', q{on_error => 'pause'});
	reader_after_audit();
	set_trap('audit', 5, undef, 'a');
	sql(join q{}, map { append_sql(1, $_) } (qw(a b)) x 30);
	becomes(q{SELECT tenant, last_seq_id, waiting_for ~ 'Audit' FROM shards WHERE projection = 'Reader' ORDER BY 1},
		"a|4|t\nb|30|", 'it waits tenant by tenant, and says for whom');
	clear_traps();
	exact('reader', 'it follows, and finds every row that it reads');
};

scenario 'a follower is woken by its leader' => sub {
	new_store();
	subscribe('Audit', 'paused => true');
	reader_after_audit();
	append_events(3);
	becomes(shard('Reader:All', 'last_seq_id, lag'), '0|3', 'it waits for a stopped leader');
	stop_polling();
	sql(q{CALL catch_up('Audit')});
	becomes(delivered('reader'), '1 2 3', 'and follows its catch_up');
};

scenario 'a follower waits for a late event to reach its leader' => sub {
	new_store();
	subscribe('Audit');
	reader_after_audit();
	subscribe('Witness');
	sql(q{SELECT nextval('es.mt_events_sequence');} . append_sql(1));
	settle();
	sql(q{SELECT pause('Audit'); SELECT insert_event(1, 'late')});
	becomes(delivered('witness'), '2 1', 'an independent projection gets it');
	sql(q{SELECT wait_for_non_stale('Reader', timeout => '300ms', raise => false); SELECT resume('Audit')});
	exact('reader', 'the follower gets it after its leader');
};

for my $store ([ partitioned => tenants => [qw(a b)] ], [ conjoined => tenancy => 'conjoined' ])
{
	my ($tenancy, %options) = @{$store};

	scenario "a follower waits while a tenant of its leader is rebuilt, on a $tenancy store" => sub {
		new_store(%options);
		recorder('audit');
		sql(q{SELECT create_projection('Audit', 'audit', '{audit}')});
		reader_after_audit();
		sql(q{SELECT pause('Reader');} . append_sql(4, 'a'));
		settle();
		sql(q{SELECT pause('Audit'); SELECT rebuild('Audit', tenant => 'a'); SELECT resume('Reader')});
		is_sql(q{SELECT wait_for_non_stale('Reader', timeout => '300ms', raise => false)}, 'f', 'it stands still');
		sql(q{SELECT resume('Audit')});
		exact('reader', 'and then finds every row');
	};
}

scenario 'a new version is built while the old one serves' => sub {
	new_store();
	recorder($_) for qw(first second);
	sql(q{SELECT create_projection('Audit', 'first', '{first}', on_error => 'dead_letter');} . append_sql(10));
	settle();
	set_trap('second', 4);
	sql(q{SELECT create_projection('Audit', 'second', '{second}', version => 2, on_error => 'pause');} . append_sql(2));
	becomes(progression('Audit'), 'Audit:All=12 Audit:V2:All=3', 'each has its own position');
	clear_traps();
	exact('second', 'the new one catches up');
	is_sql(delivered('second WHERE NOT replay AND seq_id <= 10'), q{}, 'going over old events as a replay');

	set_trap('first', 13);
	append_events(1);
	settle();
	is_sql('SELECT version, seq_id FROM dead_letters', '1|13', 'a dead letter belongs to one version');
	sql(q{SELECT rebuild('Audit', version => 2)});
	settle();
	is_sql('SELECT version, seq_id FROM dead_letters', '1|13', "and outlasts the other's rebuild");

	sql(q{SELECT drop_projection('Audit', version => 1);} . append_sql(1));
	exact('second', 'the new one goes on alone');
	is_sql(progression('Audit') . '; SELECT max(seq_id) FROM first', "Audit:V2:All=14\n12", 'the old one has stopped');
	is_sql('SELECT replay FROM second WHERE seq_id = 14', 'f', 'a new event is no replay');
};

scenario 'a replaced handler takes over at the position' => sub {
	new_store();
	subscribe('Audit');
	recorder('successor');
	append_events(2);
	settle();
	sql(q{SELECT create_subscription('Audit', 'successor', replace => true);} . append_sql(2));
	settle();
	is_sql(delivered('audit') . ';' . delivered('successor'), "1 2\n3 4", 'no worker keeps the old one');
};

scenario 'catch_up gives up on a tenant rebuild that its leader holds back' => sub {
	new_store(tenancy => 'conjoined');
	recorder($_) for qw(audit reader);
	sql(q{
		SELECT create_projection('Audit', 'audit', '{audit}');
		SELECT create_projection('Reader', 'reader', '{reader}', after => '{Audit}');} . append_sql(3, 'a'));
	settle();
	sql(q{SELECT pause('Audit'); SELECT rebuild('Audit'); SELECT rebuild('Reader', tenant => 'a')});
	like(launch(q{CALL catch_up('Reader')})->(), qr/WARNING.*runs after/, 'with a warning');
	sql(q{SELECT resume('Audit')});
	exact('reader', 'the rebuild ends once the leader runs');
};

done_testing();
