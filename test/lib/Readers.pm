package Readers;

# Programs that read a consumer until they are killed, and their loops in the manual.

use strict;
use warnings;

use Exporter 'import';
use IPC::Run ();
use Manual qw(read_file);
use Test::More;

our @EXPORT_OK = qw(start_reader kill_reader manual_shows);

my @running;

END
{
	local $? = $?;
	$_->kill_kill for @running;
}

# Its errors go to the test's log.
sub start_reader
{
	my (@command) = @_;

	push @running, IPC::Run::start(\@command, '<', \undef);
	return $running[-1];
}

sub kill_reader
{
	my ($reader) = @_;

	$reader->signal('KILL');
	$reader->finish;
	@running = grep { $_ != $reader } @running;
	return;
}

# Passes if docs/consumers.md has the marked part of a program as a block.
sub manual_shows
{
	my ($language, $path) = @_;
	my ($loop) = read_file($path) =~ /begin manual\n(.*?)^[^\w\n]+end manual/ms or BAIL_OUT("$path has no marked part");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return ok(index(read_file('docs/consumers.md'), "```$language\n$loop```\n") >= 0, "the manual shows the loop of $path");
}

1;
