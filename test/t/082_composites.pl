# A composite's stages see each other as of each event, in the workers too.

use strict;
use warnings;

use Scenario;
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
	sql(q{SELECT add_tenant('c'); SELECT append('tea', 'priced', '{"Price": 3}', 'c'), append('s', 'sold', '{}', 'c')});
	becomes('SELECT tenant_id, paid FROM sales', 'c|3', 'is served');
	becomes(progression($_), "$_:All:a=0 $_:All:b=0 $_:All:c=2", "and has a row for $_") for qw(Shop Prices Sales);
};

done_testing();
