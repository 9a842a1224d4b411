package Manual;

# Reads the pages of the manual.

use strict;
use warnings;

use Cwd qw(abs_path);
use Exporter 'import';
use File::Basename qw(dirname);
use File::Spec;
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(pages read_file source_files examples);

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

# A page's sql blocks, each with its line and, if the block right after it is
# psql output (a table or an error), that result.
sub examples
{
	my ($page) = @_;
	my $text = read_file($page);
	my @examples;

	while ($text =~ /^ *```sql\n(.*?)^ *```\n(?=\s*```(?:text)?\n(.*?)^ *```$|)/gms)
	{
		my ($sql, $next, $start) = ($1, $2 // q{}, $-[0]);
		my $is_result = $next =~ /\A\s*(?:ERROR|WARNING|NOTICE):|^ *-+(?:\+-+)*$/m;

		push @examples,
		  {
			line => 1 + (substr($text, 0, $start) =~ tr/\n//),
			sql => $sql,
			result => $is_result ? $next : undef
		  };
	}
	return @examples;
}

1;
