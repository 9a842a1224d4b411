# Every sql block of the manual runs, and gives the result that the page shows.
# Each page has a fresh database and one session.  MANUAL_PAGES selects pages.

use strict;
use warnings;

use DaemonTest qw(start_node);
use Manual qw(pages examples check_examples);
use Test::More;

# These pages need Marten, and test/marten runs them.
my %needs_marten = map { ("docs/$_.md" => 1) } qw(application-tests marten replicas tutorial);
my @pages = split q{ }, $ENV{MANUAL_PAGES} // join q{ }, grep { !$needs_marten{$_} } pages();
my $node = start_node('manual', "timezone = 'UTC'\n");

for my $page (@pages)
{
	my @examples = examples($page) or next;
	my $db = lc $page =~ s/\W/_/gr;

	$node->safe_psql('postgres', "CREATE DATABASE $db");
	$node->safe_psql($db, 'CREATE EXTENSION projection_daemon')
	  if !grep { $_->{sql} =~ /^CREATE EXTENSION projection_daemon/m } @examples;
	check_examples($node->connstr($db), @examples);
	$node->safe_psql('postgres', "DROP DATABASE $db");
}

$node->stop;
done_testing();
