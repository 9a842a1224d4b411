# With too few background worker slots, databases take turns and the shortage shows.

use strict;
use warnings;

use DaemonTest;
use Test::More;

# The two launchers, ours and that of logical replication, leave one slot.
my $node = start_server("max_worker_processes = 3\nprojection_daemon.poll_interval = 20ms");
my @databases = map { "db$_" } 1 .. 5;

for my $db (@databases)
{
	new_database($db);
	in_database $db => sub { new_store(); subscribe('Audit') };
}
for my $turn (1, 2)
{
	in_database($_, sub { append_events(5) }) for @databases;
	is_exact($node, 'audit', 'es', "$_ gets turn $turn", $_) for @databases;
}

in_database db1 => sub {
	stall('audit', 11);
	append_events(1);
	await_stall();
};
in_database db2 => sub {
	append_events(1);
	becomes(q{SELECT waiting_for ~ 'worker slot' FROM shards}, 't', 'while a batch occupies the only slot, shards shows the shortage');
	like(sql(q{SELECT remedy FROM health() WHERE code = 'no_worker_slot'}), qr/max_worker_processes/, 'health() names the setting');

	in_database('db1', \&clear_traps);
	is_exact($node, 'audit', 'es', 'the waiting database is served once the slot is free', 'db2');
	becomes('SELECT waiting_for FROM shards', q{}, 'and waits for nothing');
};
is(scalar(log_lines($node, qr/(?:LOG|WARNING): .*worker slot/)), 1, 'the log has one line about it');

done_testing();
