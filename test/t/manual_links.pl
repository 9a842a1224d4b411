# Each link in the manual leads to a file, and to a heading if it names one.

use strict;
use warnings;

use File::Basename qw(dirname);
use Manual qw(pages read_file source_files);
use Test::More;

sub leads_somewhere
{
	my ($page, $link) = @_;
	my ($file, $anchor) = split /\#/, $link;
	my $path = length $file ? dirname($page) . "/$file" : $page;
	my $text = eval { read_file($path) } // return 0;

	return !defined $anchor || grep { lc(s/[^\w -]//gr =~ tr/ /-/r) eq $anchor } $text =~ /^\#+ (.*)/gm;
}

for my $page (pages(), 'CHANGELOG.md')
{
	my @links = grep { !/^https?:/ } read_file($page) =~ /\]\(([^)\s]+)\)/g;

	is(join(q{ }, grep { !leads_somewhere($page, $_) } @links), q{}, "$page has no broken link") if @links;
}

my $readme = read_file('README.md');
is(join(q{ }, grep { index($readme, "]($_") < 0 } source_files('docs/*.md')), q{}, 'the README links to every page');

done_testing();
