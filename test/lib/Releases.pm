package Releases;

# Servers that run a released version.  The sandbox builds each release of
# releases.txt from git, for any test that uses this module.

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

our @EXPORT_OK = qw(for_each_release release_tree with_release);

# Runs $body->($version) as a subtest for each release, or skips it where git lacks the commit.
sub for_each_release
{
	my ($body) = @_;
	my @versions = slurp_file('test/lib/releases.txt') =~ /^(\d\S*) [0-9a-f]{40}$/mg;

	die 'releases.txt names no release' unless @versions;
	die 'the sandbox has not built the releases' unless $ENV{RELEASES_DIR};
	for my $version (@versions)
	{
		subtest "from $version" => sub {
			plan skip_all => "building $version needs a git clone with its commit" unless -d release_tree($version);
			$body->($version);
		};
		diag("$version is left out: building it needs a git clone with its commit") unless -d release_tree($version);
	}
	return;
}

# The directory with the release's source.
sub release_tree
{
	my ($version) = @_;

	return "$ENV{RELEASES_DIR}/$version";
}

# A server that $body starts or restarts has the release's files.  Started at any other time, it has the current ones.
sub with_release
{
	my ($version, $body) = @_;
	local $ENV{PATH} = "$ENV{RELEASES_DIR}/$version-bin:$ENV{PATH}";

	return $body->();
}

1;
