package Bench::Util;

# Files, clocks and arithmetic.

use strict;
use warnings;

use Exporter 'import';
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC sleep);

our @EXPORT_OK = qw(read_file write_file timed poll median thousands figure);

sub read_file
{
	my ($path) = @_;

	open my $file, '<', $path or die "cannot read $path: $!\n";
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text // q{};
}

sub write_file
{
	my ($path, $text) = @_;

	open my $file, '>', $path or die "cannot write $path: $!\n";
	print {$file} $text;
	close $file or die "cannot write $path: $!\n";
	return;
}

# The seconds that $work takes.
sub timed
{
	my ($work) = @_;
	my $start = clock_gettime(CLOCK_MONOTONIC);

	$work->();
	return clock_gettime(CLOCK_MONOTONIC) - $start;
}

# Whether $condition came true within $seconds.
sub poll
{
	my ($seconds, $condition) = @_;
	my $deadline = clock_gettime(CLOCK_MONOTONIC) + $seconds;

	until ($condition->())
	{
		return 0 if clock_gettime(CLOCK_MONOTONIC) > $deadline;
		sleep 0.02;
	}
	return 1;
}

sub median
{
	my (@values) = @_;
	my @sorted = sort { $a <=> $b } @values;

	return ($sorted[ $#sorted / 2 ] + $sorted[ @sorted / 2 ]) / 2;
}

sub thousands
{
	my ($number) = @_;

	return $number =~ s/(?<=\d)(?=(?:\d{3})+$)/,/gr;
}

# Three significant digits.
sub figure
{
	my ($number) = @_;
	my $rounded = 0 + sprintf '%.3g', $number;

	return $rounded >= 1000 ? thousands($rounded) : $rounded;
}

1;
