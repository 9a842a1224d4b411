# A partition's own generation expression does not make a fold's result depend on its batches.

use strict;
use warnings;

use DaemonTest;
use Test::More;

start_server();

scenario 'a partition that generates a column in its own way' => sub {
	new_store();
	append_events(3);
	sql(q{
		CREATE TABLE sums (id text PRIMARY KEY, n integer DEFAULT 0, seen integer[] DEFAULT '{}',
			scaled integer GENERATED ALWAYS AS (n * 2) STORED) PARTITION BY LIST (id)});
	my $partition = 'CREATE TABLE own PARTITION OF sums (scaled GENERATED ALWAYS AS (n * 10) STORED) DEFAULT';

	return like(error_of($partition), qr/generat/, 'cannot exist before PostgreSQL 16') if sql('SHOW server_version_num') < 160_000;
	sql($partition);
	sql(q{SELECT create_table_projection('Sums', 'sums', '{"*": "n = n + 1, seen = seen || scaled"}', key => $$'all'$$)});
	becomes('SELECT seen FROM sums', '{NULL,10,20}', q{each event sees the partition's value});
};

done_testing();
