# A composite's stages see each other as of each event, in the workers too.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();

# Each sale is made at the latest price before it.
my $WRONG_SALES = q{
	SELECT count(*) FILTER (WHERE s.paid IS DISTINCT FROM
		(SELECT (data->'Price')::int FROM es.mt_events p WHERE type = 'priced' AND p.tenant_id = e.tenant_id AND p.seq_id < e.seq_id
		 ORDER BY seq_id DESC LIMIT 1)), count(s.id)
	FROM es.mt_events e LEFT JOIN sales s ON (s.tenant_id, s.id) = (e.tenant_id, e.stream_id) WHERE type = 'sold'};

sub open_shop
{
	my (@options) = @_;
	my $options = join q{}, map { ", $_" } @options;

	new_store(tenants => [qw(a b)]);
	return sql(qq{
		CREATE TABLE prices (tenant_id text, id text, price int, PRIMARY KEY (tenant_id, id));
		CREATE TABLE sales (tenant_id text, id text, paid int, PRIMARY KEY (tenant_id, id));
		SELECT create_table_projection('Prices', 'prices', \$\${"priced": "price = (e.data->'Price')::int"}\$\$ $options);
		SELECT create_table_projection('Sales', 'sales', '{"sold": "paid = (SELECT price FROM prices p WHERE p.tenant_id = e.tenant_id)"}');
		SELECT create_composite('Shop', '{Prices, Sales}')});
}

sub trade
{
	my ($count) = @_;

	return sql(qq{
		SELECT count(CASE WHEN random() < 0.5 THEN append('tea', 'priced', jsonb_build_object('Price', n), t) END),
			count(append(gen_random_uuid()::text, 'sold', '{}', t))
		FROM generate_series(1, $count) n, unnest('{a, b}'::text[]) t});
}

for my $size (qw(NULL 1 7))
{
	scenario "batch size $size" => sub {
		open_shop("batch_size => $size");
		sql('SELECT setseed(0.5)');
		trade($_) for 1, 1, 1, 1, 296;
		settle('Sales');
		is_sql($WRONG_SALES, '0|600', 'live');
		sql(q{SELECT rebuild('Sales')});
		trade(5);
		settle('Prices');
		is_sql($WRONG_SALES, '0|610', 'and after a rebuild');
	};
}

scenario 'a stage that waits holds the others back, and a crash parts nobody' => sub {
	new_store();
	subscribe($_) for qw(One Two);
	subscribe('Next', q{after => '{One}'});
	sql(q{SELECT create_composite('Both', '{One, Two}')});
	append_events(1);
	settle();
	close_gate('two', 2);
	append_events(1);
	await_gate();
	is_sql(q{SELECT (SELECT count(*) FROM one), (SELECT count(*) FROM next)}, '1|1', 'nothing of the event shows, nor is followed');
	$node->stop('immediate');
	$node->start;
	exact($_, "$_ has each event once") for qw(one two next);
};

scenario 'joining and parting under load' => sub {
	new_store();
	subscribe($_) for qw(One Two);
	sql(q{CREATE PROCEDURE drip() LANGUAGE plpgsql AS $$
		BEGIN FOR i IN 1 .. 300 LOOP PERFORM append('s', 'noted', '{}'); COMMIT; PERFORM pg_sleep(0.002); END LOOP; END $$});
	my $writer = launch('CALL drip()');
	my $joined = 0;
	until ($joined >= 5 && sql('SELECT count(*) = 300 FROM es.mt_events') eq 't')
	{
		sql(q{DO $$ BEGIN PERFORM create_composite('Both', '{One, Two}'); EXCEPTION WHEN object_not_in_prerequisite_state THEN NULL; END $$});
		$joined += sql(q{SELECT count(composite) FROM projections}) / 2;
		sql(q{SELECT drop_composite('Both', if_exists => true)});
	}
	$writer->();
	exact($_, "$_ has each event once") for qw(one two);
};

scenario 'a tenant that comes later' => sub {
	open_shop();
	sql(q{SELECT create_tenant('c'); SELECT append('tea', 'priced', '{"Price": 3}', 'c'), append('s', 'sold', '{}', 'c')});
	becomes('SELECT tenant_id, paid FROM sales', 'c|3', 'is served');
	becomes(progression($_), "$_:All:a=0 $_:All:b=0 $_:All:c=2", "and has a row for $_") for qw(Shop Prices Sales);
};

scenario 'a wait outlasts the composite' => sub {
	new_store();
	subscribe($_, q{on_error => 'pause'}) for qw(One Two);
	sql(q{SELECT create_composite('Both', '{One, Two}')});
	set_trap('one', 1);
	append_events(1);
	my $wait = launch(q{SELECT wait_for_non_stale('One', timeout => '2s', raise => false)});
	await_waiting();
	sql(q{SELECT drop_composite('Both')});
	is($wait->(), 'f', 'and still waits for its member');
};

scenario 'what members bring with them' => sub {
	new_store(append_mode => 'rich');
	subscribe('Two');
	sql(q{SELECT nextval('es.mt_events_sequence');} . append_sql(1));
	becomes(progression('Two'), 'Two:All=2', 'a hole is passed');
	subscribe('One', q{start_from => 'present'});
	sql(q{SELECT create_composite('Both', '{One, Two}'); SELECT insert_event(1)});
	becomes(delivered('two'), '2 1', 'its late event comes');
	refuses(q{SELECT create_subscription('One', 'one', after => '{Two}', replace => true)},
		qr/after itself/, 'a stage cannot run after a later one');
};

scenario 'floors and skips hold in a rebuild' => sub {
	new_store();
	append_events(5);
	sql(q{
		CREATE TABLE IF NOT EXISTS es.mt_event_projection_floors (name text, tenant_id text, floor bigint);
		INSERT INTO es.mt_event_projection_floors VALUES ('One', '', 2), ('Two', '', 2)});
	recorder($_) for qw(one two);
	set_trap('one', 4);
	sql(qq{SELECT create_projection('$_', '\L$_\E', tables => '{\L$_\E}', on_error => 'pause')}) for qw(One Two);
	await(q{pause_reason IS NOT NULL FROM shards WHERE shard = 'One:All'});
	sql(q{SELECT skip_event('One', 4); SELECT create_composite('Both', '{One, Two}', rebuild => true)});
	becomes(delivered('one'), '3 5', 'of the composite');
	sql(q{UPDATE es.mt_event_projection_floors SET floor = 1 WHERE name = 'Two'});
	refuses(q{SELECT rebuild('Both')}, qr/different start floors/, 'unless the floors differ');
};

scenario 'a member of another role' => sub {
	new_store();
	subscribe('Two');
	sql(q{
		CREATE ROLE carol;
		GRANT USAGE ON SCHEMA es, projection_daemon TO carol;
		GRANT SELECT ON es.mt_events TO carol;
		CREATE FUNCTION own(e event) RETURNS void LANGUAGE plpgsql AS $$ BEGIN ASSERT current_user = 'carol'; END $$;
		SET ROLE carol; SELECT create_subscription('Own', 'own'); RESET ROLE});
	refuses(q{SET ROLE carol; SELECT create_composite('Both', '{Own, Two}')}, qr/42501/, 'cannot take in the others');
	sql(q{SELECT create_composite('Both', '{Own, Two}')});
	append_events(1);
	exact('two', 'runs as its owner');
	is_sql('SET ROLE carol; SELECT shard FROM shards; RESET ROLE', 'Own:All', 'who sees its row');
};

done_testing();
