package Manual;

# Reads the pages of the manual, and runs their examples.

use strict;
use warnings;

use Cwd qw(abs_path);
use Exporter 'import';
use File::Basename qw(dirname);
use File::Spec;
use IPC::Run qw(run timeout);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

our @EXPORT_OK = qw(pages read_file source_files examples check_examples);

my $SEPARATOR = '-- end of example --';
my $top = abs_path(dirname(__FILE__) . '/../..');

# The files that match a pattern, relative to the top of the source tree.
sub source_files
{
	my ($pattern) = @_;

	return map { File::Spec->abs2rel($_, $top) } glob qq{"$top/$pattern"};
}

sub pages
{
	return ('README.md', source_files('docs/*.md'));
}

sub read_file
{
	my ($path) = @_;

	return slurp_file("$top/$path");
}

# A page's sql blocks, each with its place, its heading and, if the block right
# after it is psql output (a table or an error), that result.
sub examples
{
	my ($page) = @_;
	my $text = read_file($page);
	my @examples;

	while ($text =~ /^ *```sql\n(.*?)^ *```\n(?=\s*```(?:text)?\n(.*?)^ *```$|)/gms)
	{
		my ($sql, $next, $start) = ($1, $2 // q{}, $-[0]);
		my $before = substr $text, 0, $start;
		my $is_result = $next =~ /\A\s*(?:ERROR|WARNING|NOTICE):|^ *-+(?:\+-+)*$/m;

		push @examples,
		  {
			place => "$page:" . (1 + $before =~ tr/\n//),
			heading => ($before =~ /^#+ (.*)/gm)[-1],
			sql => $sql,
			result => $is_result ? $next : undef
		  };
	}
	return @examples;
}

# Output as lines, without psql's padding, rules and row counts.
sub _significant_lines
{
	my ($output) = @_;

	return grep { length && !/^\(\d+ rows?\)$|^[-+]+$/ }
	  map { s/^\s+|\s+$//gr =~ s/\s+/ /gr } split /\n/, $output;
}

# Runs examples in one session.  Each passes if it raises no error but the one
# that is shown, and if its output ends with the result that is shown.
sub check_examples
{
	my ($connstr, @examples) = @_;
	my $script = join q{}, map { "$_->{sql}\\echo '$SEPARATOR'\n" } @examples;

	local $ENV{PGCLIENTENCODING} = 'UTF8';
	run([ 'psql', '-Xq', '-d', $connstr ],
		'<', \$script, '>&', \my $output, timeout($PostgreSQL::Test::Utils::timeout_default));
	my @outputs = split /^\Q$SEPARATOR\E\n/m, $output, -1;

	for my $example (@examples)
	{
		my @printed = _significant_lines(shift(@outputs) // 'ERROR: the session has ended');
		my @shown = _significant_lines($example->{result} // q{});
		my @ending = splice @printed, @shown < @printed ? @printed - @shown : 0;

		is(join("\n", grep { /^(?:ERROR|FATAL|invalid command)/ } @printed), q{}, "$example->{place} runs")
		  or diag(join "\n", @printed);
		is(join("\n", @ending), join("\n", @shown), "$example->{place} gives the result shown") if @shown;
	}
	return;
}

1;
