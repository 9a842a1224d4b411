package SmallDisk;

# A file system that can really be filled: a small tmpfs, which only this
# program and its children see.

use strict;
use warnings;

use File::Path qw(remove_tree);
use File::Temp qw(tempdir);

# A promotion needs room for two copies of a database that has grown for several rounds.
use constant SIZE => '400m';

# Runs the program again in namespaces of its own, where the system allows that.
# Call it before anything is started or redirected.
sub mount
{
	return if $ENV{TORTURE_DISK};

	my $directory = tempdir('torture.XXXX', TMPDIR => 1);
	my ($group) = split q{ }, $(;

	# Only a root may mount, and PostgreSQL refuses to be one: hence the second namespace.
	my @inside = (
		qw(unshare --map-root-user --mount sh -c),
		'mount -t tmpfs -o size=' . SIZE . ' tmpfs "$0" && exec "$@"',
		$directory, 'unshare', "--map-user=$<", "--map-group=$group");

	local $ENV{TORTURE_DISK} = $directory;
	exec @inside, $^X, $0 if system('sh', '-c', '"$@" 2>/dev/null', 'sh', @inside, 'true') == 0;
	rmdir $directory;
	return;
}

sub is_mounted
{
	return defined $ENV{TORTURE_DISK};
}

# A new directory on the disk or, without one, anywhere.
sub make_directory
{
	return tempdir('space.XXXX', is_mounted() ? (DIR => $ENV{TORTURE_DISK}) : (TMPDIR => 1, CLEANUP => 1));
}

sub remove_directory
{
	my ($directory) = @_;

	return remove_tree($directory);
}

# Calls a function again and again, each time with no byte free, until it returns true.
sub while_full
{
	my ($is_enough) = @_;
	my $block = "\0" x 2**20;

	# The file has no name, so closing it frees the space.
	my $filler = File::Temp::tempfile(DIR => $ENV{TORTURE_DISK});
	do
	{
		1 while syswrite $filler, $block;
		die "cannot fill the disk: $!" unless $!{ENOSPC};
	} until ($is_enough->());
	close $filler;
	return;
}

1;
