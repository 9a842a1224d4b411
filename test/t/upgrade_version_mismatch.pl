# A library that meets another version of the SQL objects idles, and says so once.

use strict;
use warnings;

use DaemonTest qw(start_node is_exact);
use ServerLog qw(log_lines);
use Test::More;
use Workload qw(create_audited_store append_events load_events);

my $node = start_node('main', 'projection_daemon.poll_interval = 20ms');
$node->safe_psql('postgres', 'CREATE DATABASE current');
create_audited_store($node, db => $_) for qw(postgres current);

my $version = $node->safe_psql('postgres', q{SELECT extversion FROM pg_extension WHERE extname = 'projection_daemon'});
$node->safe_psql('postgres', q{UPDATE pg_extension SET extversion = '0.0.1' WHERE extname = 'projection_daemon'});
$node->stop;
my $offset = -s $node->logfile;
$node->start;
$node->wait_for_log(qr/0\.0\.1/, $offset);

for my $turn (1 .. 5)
{
	load_events($node, 1);
	append_events($node, 1, db => 'current');
	is_exact($node, 'audit', 'public', "another database is served, turn $turn", 'current');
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
is_exact($node, 'audit', 'public', 'the workers start once the versions agree');

done_testing();
