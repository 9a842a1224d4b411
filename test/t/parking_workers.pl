# Parking in the workers: beside shards that share their reads, during retries, and through a dump.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();

sub create_trails
{
	my ($name, $type, $key) = @_;

	return sql(qq{
		CREATE TABLE $name (id $type PRIMARY KEY, trail bigint[]);
		SELECT create_table_projection('$name', '$name', \$\${"*": "trail = trail || e.seq_id / (e.data->'By')::int"}\$\$,
			key => \$\$$key\$\$)});
}

sub put
{
	my ($stream, $by) = @_;

	return sql(qq{SELECT append('$stream', 'put', '{"By": $by}')});
}

sub mend
{
	return sql(q{UPDATE es.mt_events SET data = '{"By": 1}' WHERE data = '{"By": 0}'});
}

scenario 'shards that would share their reads' => sub {
	new_store();
	create_trails($_, 'text', 'e.stream_id') for qw(one two);
	for my $event ([ 'a', 1 ], [ 'a', 0 ], [ 'a', 1 ], [ 'b', 1 ], [ 'a', 1 ])
	{
		put(@{$event});
		settle();
	}
	is_sql('TABLE one INTERSECT TABLE two ORDER BY 1', "a|{1}\nb|{4}", 'each holds its own key');
	mend();
	sql(q{SELECT retry_dead_letters('one')});
	put('a', 1);
	settle();
	is_sql(q{SELECT one.trail, two.trail FROM one JOIN two USING (id) WHERE id = 'a'}, '{1,2,3,5,6}|{1}',
		'the one that was retried is live again');
};

scenario 'retries while events arrive' => sub {
	new_store();
	create_trails('trails', 'text', q{e.stream_id || '.'});
	for (1 .. 15)
	{
		mend();
		sql(q{SELECT append('s' || n % 7, 'put', jsonb_build_object('By', (n % 31 > 0)::int)) FROM generate_series(1, 200) n});
		sql(q{SELECT retry_dead_letters('trails')});
	}
	settle();
	mend();
	sql(q{SELECT retry_dead_letters('trails')});
	is_sql(
		q{SELECT count(*) FROM trails JOIN (SELECT stream_id || '.', array_agg(seq_id ORDER BY seq_id) FROM es.mt_events GROUP BY 1)
			AS wanted (id, trail) USING (id, trail)}, 7, 'every row has had its events once, and in order');
	is_sql('SELECT errors_total > 0, dead_letters, parked FROM shards', 't|0|0', 'events have failed, and none is left');
};

scenario 'a dump, which gives the values of an enum other numbers' => sub {
	new_store();
	sql(q{CREATE TYPE side AS ENUM ('left', 'right')});
	create_trails('trails', 'side', 'e.stream_id::side');
	put(@{$_}) for [ 'left', 0 ], [ 'left', 1 ];
	settle();

	my $dump = $node->basedir . '/parked.dump';
	my $restored = sub { $node->safe_psql('restored', "SET search_path = public, es, projection_daemon; $_[0]") };

	$node->command_ok([ 'pg_dump', '--format=custom', "--file=$dump", sql('SELECT current_database()') ], 'is taken');
	$node->safe_psql('postgres', 'CREATE DATABASE restored');
	$node->command_ok([ qw(pg_restore --exit-on-error --dbname=restored), $dump ], 'and restored');
	$restored->('SELECT resume_after_restore()');
	$restored->(q{SELECT append(side, 'put', '{"By": 1}') FROM unnest('{left,right}'::text[]) AS side; CALL catch_up()});
	is($restored->('SELECT seq_id, waiting FROM dead_letters'), '1|2', 'the key is still held');
	$restored->(q{UPDATE mt_events SET data = '{"By": 1}'; SELECT retry_dead_letters('trails')});
	is($restored->('SELECT * FROM trails ORDER BY 1'), "left|{1,2,3}\nright|{4}", 'and a retry applies what waited');
};

done_testing();
