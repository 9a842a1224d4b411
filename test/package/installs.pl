# Installed from the release archive, from the Debian package and from a git URL,
# each into a PostgreSQL copy of its own, the extension runs the README's
# examples: over the last release, and by itself.

use strict;
use warnings;

use Cwd qw(getcwd);
use DaemonTest qw(start_node create_audit is_exact);
use File::Temp qw(tempdir);
use IPC::Run qw(run);
use JSON::PP qw(decode_json);
use Manual qw(examples check_examples);
use PostgreSQL::Test::Utils;
use Releases qw(release_tree);
use Test::More;

my $tree = getcwd();
my $work = tempdir(CLEANUP => 1);
my $system = $ENV{SOURCE_PG_CONFIG};

my ($version) = slurp_file('projection_daemon.control') =~ /^default_version = '(.*)'/m;
my $previous = (slurp_file('test/lib/releases.txt') =~ /^(\d\S*) /mg)[-1];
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

# The tests' servers have the extension already.
sub runs_the_readme
{
	my ($node) = @_;

	check_examples($node->connstr('postgres'),
		map { +{ %{$_}, sql => $_->{sql} =~ s/^CREATE EXTENSION\K/ IF NOT EXISTS/r } } examples('README.md'));
	$node->stop;
}

# Copies the last release's installed files to the same paths under $root.
sub copy_previous_release
{
	my ($root) = @_;

	shell(
		"cd " . release_tree($previous) . "-postgres
		find . -name 'projection_daemon*' -exec cp --parents --target-directory='$work/$root' {} +");
}

# Tries an installation.  Each of the three steps is a function; the first installs the last release.
sub try_installation
{
	my ($root, %step) = @_;
	local $ENV{PATH} = copy_postgres($root) . ":$ENV{PATH}";

	subtest "over $previous" => sub {
		plan skip_all => "building $previous needs a git clone with its commit" unless -d release_tree($previous);
		$step{previous}->();

		my $node = start_node("$root-updated");
		my $append = q{SELECT projection_daemon.append(gen_random_uuid(), 'noted', '{}');};

		is($node->safe_psql('postgres', q{SELECT extversion FROM pg_extension WHERE extname = 'projection_daemon'}),
			$previous, 'the release runs');
		create_audit($node, 'audit');
		$node->safe_psql('postgres',
			"SELECT projection_daemon.create_store('public'), projection_daemon.create_subscription('Audit', 'audit'); $append");
		$step{install}->();
		$node->restart;
		$node->safe_psql('postgres', "$append SET client_min_messages = error; ALTER EXTENSION projection_daemon UPDATE");
		is_exact($node, 'audit', 'public', 'its subscription goes on after the update');
		runs_the_readme($node);

		$step{remove}->();
		is(shell("find $root -mindepth 1 -name '*projection?daemon*'"), q{}, 'removing it leaves nothing');
	};

	$step{install}->();
	runs_the_readme(start_node($root));
}

sub try_source
{
	my ($source, $root) = @_;

	# Optimizing takes time, and has no bearing on what is installed.
	my $make = "make -C $source PG_CONFIG=pg_config COPT='-O0 -g0'";

	try_installation(
		$root,
		previous => sub { copy_previous_release($root) },
		install => sub { shell("$make; $make install") },
		remove => sub { shell("$make uninstall") });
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

	try_source($release, 'archive-root');
};

subtest 'a git URL' => sub {
	shell("git clone --quiet file://$work/origin.git clone");

	# Its C files are those of the archive, so they need not be compiled again.
	is(shell(qq{diff --recursive --exclude='*.o' $release/src clone/src || true}), q{}, 'it has the same source');
	shell("cp --recursive --no-clobber $release/src/. clone/src");
	try_source('clone', 'clone-root');
};

SKIP:
{
	my ($major) = $system =~ m{^/usr/lib/postgresql/(\d+)/}
	  or skip('the Debian package is for Debian\'s PostgreSQL', 1);

	subtest 'the Debian package' => sub {
		my $package = "postgresql-$major-projection-daemon";
		my $deb = "maintainer/dist/${package}_$version-*.deb";

		local $ENV{DEB_BUILD_OPTIONS} = 'nocheck noopt';
		local $ENV{DEB_BUILD_PROFILES} = 'nocheck';
		local $ENV{PG_SUPPORTED_VERSIONS} = $major;
		shell('make -C maintainer deb');

		my $documents = "contents/usr/share/doc/$package";
		shell("dpkg-deb --extract $deb contents");
		is(shell("zcat $documents/changelog.gz") . "\n", slurp_file('CHANGELOG.md'), 'it has the changelog');
		is(shell("diff --recursive $documents/docs/metrics $tree/docs/metrics || true"), q{}, 'and the files for monitoring');

		# dpkg checks the dependencies against a copy of the machine's database.
		my $dpkg = "dpkg --root=$work/debian-root --log=$work/dpkg.log --force-not-root,bad-path";
		shell('mkdir -p debian-root/var/lib/dpkg/{info,updates}; cp /var/lib/dpkg/status debian-root/var/lib/dpkg');

		# The last release is packed from the files that the sandbox has built, which saves compiling it again.
		my $install_previous = sub {
			shell("mkdir -p previous/DEBIAN; dpkg-deb --field $deb | sed 's/^Version: .*/Version: $previous-1/' >previous/DEBIAN/control");
			copy_previous_release('previous');
			shell("dpkg-deb -Znone --build previous; $dpkg --install previous.deb");
		};
		try_installation(
			'debian-root',
			previous => $install_previous,
			install => sub { shell("$dpkg --install $deb") },
			remove => sub { shell("$dpkg --purge $package") });
	};
}

done_testing();
