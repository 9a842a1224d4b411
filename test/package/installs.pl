# Installed from the release archive, from the Debian package and from a git URL,
# each into a PostgreSQL copy of its own, the extension runs the README's first
# example.

use strict;
use warnings;

use Cwd qw(getcwd);
use File::Temp qw(tempdir);
use IPC::Run qw(run);
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Utils;
use Test::More;

my $tree = getcwd();
my $work = tempdir(CLEANUP => 1);
my $system = $ENV{SOURCE_PG_CONFIG};

my ($version) = slurp_file('projection_daemon.control') =~ /^default_version = '(.*)'/m;
my ($example) = slurp_file('README.md') =~ /^```sql\n(.*?)^```/ms;
my $release = "projection_daemon-$version";

# Returns the output of a shell command that is run in the scratch directory.
sub shell
{
	my ($command) = @_;
	my ($out, $err);

	run(['bash', '-ec', "cd '$work'; $command"], '<', \undef, '>', \$out, '2>', \$err)
	  or die "$command failed:\n", substr($out . $err, -4000);
	chomp $out;
	return $out;
}

# Returns the bin directory of a new PostgreSQL copy that lacks the extension.
sub copy_postgres
{
	my ($root) = @_;
	my $bindir = shell("$tree/test/bin/copy-postgres $system $root");

	is(shell("find $root -mindepth 1 -name 'projection_daemon*'"), q{}, 'the extension is absent at first');
	return $bindir;
}

sub runs_the_example
{
	my ($bindir) = @_;
	local $ENV{PATH} = "$bindir:$ENV{PATH}";

	my @psql = qw(psql --no-psqlrc --no-align --tuples-only --set=ON_ERROR_STOP=1);
	my ($out, $err);
	ok(run(['test/bin/with-server', '--preload', @psql], '<', \$example, '>', \$out, '2>', \$err),
		'the example runs')
	  or diag($err);
	like($out, qr{^/\|2\|40\|1$}m, 'a worker has counted the page views');
}

# Leaves the compiled files in "objects", and nothing else of the source.
sub install_from_source
{
	my ($source) = @_;
	my $bindir = copy_postgres("$source-root");

	# Optimizing takes time, and has no bearing on what is installed.
	my $make = "make -C $source PG_CONFIG=$bindir/pg_config COPT='-O0 -g0'";

	shell("$make; $make install; rm -rf objects; mv $source/src objects; rm -rf $source");
	return $bindir;
}

# The work tree is what is under test, committed or not.
shell(
	"git init --quiet --bare origin.git
	export GIT_DIR=$work/origin.git GIT_WORK_TREE=$tree
	git add --all
	git -c user.name=test -c user.email=test\@example.org commit --quiet --message=Release");
shell("git clone --quiet file://$work/origin.git maintainer; make -C maintainer dist");

subtest 'the release archive' => sub {
	shell("unzip -q maintainer/dist/$release.zip");

	my $meta = decode_json(slurp_file("$work/$release/META.json"));
	my $provided = $meta->{provides}{projection_daemon};
	is($meta->{version}, $version, 'META.json has the version of the control file');
	is($provided->{version}, $version, 'so has the extension that it provides');
	ok(-f "$work/$release/$_", "$_ is included") for @{$provided}{qw(file docfile)}, 'LICENSE';

	runs_the_example(install_from_source($release));
};

subtest 'a git URL' => sub {
	shell("git clone --quiet file://$work/origin.git clone");

	# Its C files are those of the archive, so they need not be compiled again.
	is(shell(q{diff --recursive --exclude='*.o' objects clone/src || true}), q{}, 'it has the same source');
	shell('cp --recursive --no-clobber objects/. clone/src');
	runs_the_example(install_from_source('clone'));
};

SKIP:
{
	my ($major) = $system =~ m{^/usr/lib/postgresql/(\d+)/}
	  or skip('the Debian package is for Debian\'s PostgreSQL', 1);

	subtest 'the Debian package' => sub {
		my $package = "postgresql-$major-projection-daemon";
		my $bindir = copy_postgres('debian-root');

		local $ENV{DEB_BUILD_OPTIONS} = 'nocheck noopt';
		local $ENV{DEB_BUILD_PROFILES} = 'nocheck';
		local $ENV{PG_SUPPORTED_VERSIONS} = $major;
		shell('make -C maintainer deb');

		if (-e 'CHANGELOG.md')
		{
			my $shipped = shell(
				"dpkg-deb --extract maintainer/dist/${package}_$version-*.deb contents
				zcat contents/usr/share/doc/$package/changelog.gz");
			is("$shipped\n", slurp_file('CHANGELOG.md'), 'it has the changelog');
		}

		# dpkg checks the dependencies against a copy of the machine's database.
		my $dpkg = "dpkg --root=$work/debian-root --log=$work/dpkg.log --force-not-root,bad-path";
		shell(
			"mkdir -p debian-root/var/lib/dpkg/{info,updates}
			cp /var/lib/dpkg/status debian-root/var/lib/dpkg
			$dpkg --install maintainer/dist/${package}_$version-*.deb");
		runs_the_example($bindir);

		shell("$dpkg --purge $package");
		is(shell('find debian-root -name "*projection?daemon*"'), q{}, 'purging leaves nothing');
	};
}

done_testing();
