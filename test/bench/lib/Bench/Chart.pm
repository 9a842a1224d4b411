package Bench::Chart;

# Draws the ratios to Marten's daemon as an SVG bar chart on a logarithmic scale.

use strict;
use warnings;

use Bench::Util qw(figure thousands);
use Exporter 'import';
use List::Util qw(max min);
use POSIX qw(ceil floor log10);

our @EXPORT_OK = qw(draw_chart);

my ($WIDTH, $LEFT, $RIGHT, $TOP, $STEP) = (760, 250, 690, 68, 30);

sub text
{
	my ($x, $y, $content, $attributes) = @_;

	return sprintf qq{<text x="%.1f" y="%d" %s>%s</text>\n}, $x, $y, $attributes, $content;
}

sub vertical
{
	my ($x, $y, $height, $attributes) = @_;

	return sprintf qq{<path d="M%.1f %dv%d" %s/>\n}, $x, $y, $height, $attributes;
}

# Each bar has a "label" and a "ratio".
sub draw_chart
{
	my (@bars) = @_;
	my @powers = map { log10($_) } 1, 10, map { $_->{ratio} } @bars;
	my ($low, $high) = (floor(min @powers), ceil(max @powers));
	my $x = sub { $LEFT + ($RIGHT - $LEFT) * (log10($_[0]) - $low) / ($high - $low) };
	my $bottom = $TOP + $STEP * @bars;
	my $height = $bottom + 34;
	my $title = q{How many times better than Marten's daemon};
	my $svg = <<~"SVG";
		<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 $WIDTH $height" width="$WIDTH" role="img"
		 font-family="sans-serif" font-size="13" fill="#1f2328">
		<title>$title</title>
		<rect width="$WIDTH" height="$height" fill="#fff"/>
		SVG

	$svg .= text(16, 28, $title, 'font-size="16" font-weight="bold"');
	$svg .= text(16, 48, 'Logarithmic scale', 'fill="#59636e"');
	for my $tick (map { 10**$_ } $low .. $high)
	{
		$svg .= vertical($x->($tick), $TOP, $bottom - $TOP, 'stroke="#d1d9e0"');
		$svg .= text($x->($tick), $bottom + 18, thousands($tick) . 'x', 'text-anchor="middle" fill="#59636e"');
	}
	for my $i (0 .. $#bars)
	{
		my ($label, $ratio) = @{ $bars[$i] }{qw(label ratio)};
		my $y = $TOP + $STEP * $i;

		$svg .= text($LEFT - 10, $y + 20, $label, 'text-anchor="end"');
		$svg .= sprintf qq{<rect x="%.1f" y="%d" width="%.1f" height="18" fill="#4c8fd6"/>\n},
		  $x->(min(1, $ratio)), $y + 6, abs($x->($ratio) - $x->(1));
		$svg .= text($x->(max($ratio, 1)) + 8, $y + 20, figure($ratio) . 'x', 'font-weight="bold"');
	}
	return "$svg</svg>\n";
}

1;
