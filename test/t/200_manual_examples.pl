# Every sql block of the manual runs, and gives the result that the page shows.
# Each page has a fresh database and one session.  MANUAL_PAGES selects pages.

use strict;
use warnings;

use DaemonTest qw(start_node);
use IPC::Run qw(run timeout);
use Manual qw(pages examples);
use Test::More;

my $SEPARATOR = '-- end of example --';

# The guide for Marten users and the page on replicas need Marten, and test/marten runs them.
my @pages = split q{ }, $ENV{MANUAL_PAGES} // join q{ }, grep { !m{^docs/(?:marten|replicas)[.]md$} } pages();
my $node = start_node('manual', "timezone = 'UTC'\n");

# Output as lines, without psql's padding, rules and row counts.
sub significant_lines
{
	my ($output) = @_;

	return grep { length && !/^\(\d+ rows?\)$|^[-+]+$/ }
	  map { s/^\s+|\s+$//gr =~ s/\s+/ /gr } split /\n/, $output;
}

# Returns what each example has printed, results and messages in their order.
sub run_examples
{
	my ($db, @examples) = @_;
	my $script = join q{}, map { "$_->{sql}\\echo '$SEPARATOR'\n" } @examples;

	$node->safe_psql('postgres', "CREATE DATABASE $db");
	$node->safe_psql($db, 'CREATE EXTENSION projection_daemon')
	  if $script !~ /^CREATE EXTENSION projection_daemon/m;

	local $ENV{PGCLIENTENCODING} = 'UTF8';
	run([ 'psql', '-Xq', '-d', $node->connstr($db) ],
		'<', \$script, '>&', \my $output, timeout($PostgreSQL::Test::Utils::timeout_default));
	$node->safe_psql('postgres', "DROP DATABASE $db");
	return split /^\Q$SEPARATOR\E\n/m, $output, -1;
}

for my $page (@pages)
{
	my @examples = examples($page) or next;
	my @outputs = run_examples(lc $page =~ s/\W/_/gr, @examples);

	for my $example (@examples)
	{
		my $place = "$page:$example->{line}";
		my @printed = significant_lines(shift(@outputs) // 'ERROR: the session has ended');
		my @shown = significant_lines($example->{result} // q{});
		my @ending = splice @printed, @shown < @printed ? @printed - @shown : 0;

		is(join("\n", grep { /^(?:ERROR|FATAL|invalid command)/ } @printed), q{}, "$place runs")
		  or diag(join "\n", @printed);
		is(join("\n", @ending), join("\n", @shown), "$place gives the result shown") if @shown;
	}
}

$node->stop;
done_testing();
