# A library that meets another version of the SQL objects idles, and says so once.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server('projection_daemon.poll_interval = 20ms');
new_database('current');
in_database($_, sub { new_store(); subscribe('Audit') }) for qw(postgres current);

my $version = $node->safe_psql('postgres', q{SELECT extversion FROM pg_extension WHERE extname = 'projection_daemon'});
$node->safe_psql('postgres', q{UPDATE pg_extension SET extversion = '0.0.1' WHERE extname = 'projection_daemon'});
$node->stop;
my $offset = -s $node->logfile;
$node->start;
$node->wait_for_log(qr/0\.0\.1/, $offset);

for my $turn (1 .. 5)
{
	load_events(1);
	in_database current => sub { append_events(1) };
	is_exact($node, 'audit', 'es', "another database is served, turn $turn", 'current');
}
is($node->safe_psql('postgres', 'SELECT count(*) FROM audit'), '0', 'appends succeed, and nothing is delivered');
is($node->safe_psql('postgres', q{SELECT projection_daemon.append(gen_random_uuid(), 'noted', '{}')}), '1', 'so does append()');
is(scalar(log_lines($node, qr/0\.0\.1/, $offset)), 1, 'the log has one message');
ok(log_lines($node, qr/ALTER EXTENSION projection_daemon UPDATE/, $offset), 'with the remedy');
like(($node->psql('postgres', 'TABLE projection_daemon.shards'))[2], qr/0\.0\.1.*ALTER EXTENSION/s, 'a view gives the same');

$node->safe_psql(
	'postgres', qq{
	UPDATE pg_extension SET extversion = '$version' WHERE extname = 'projection_daemon';
	SET client_min_messages = warning;
	ALTER EXTENSION projection_daemon UPDATE});
is_exact($node, 'audit', 'es', 'the workers start once the versions agree');

done_testing();
