package Bench::Report;

# Collects the measurements, judges them, and writes them as Markdown.

use strict;
use warnings;

use Bench::Util qw(figure);

sub new
{
	my ($class) = @_;

	return bless { rows => [] }, $class;
}

sub amount
{
	my ($value, $unit) = @_;

	return figure($value) . ($unit =~ /^[\w]/ ? " $unit" : $unit);
}

# Later rows belong to this table.
sub begin
{
	my ($self, $table) = @_;

	$self->{table} = $table;
	return;
}

sub add
{
	my ($self, %row) = @_;
	my $verdict = !defined $row{met} ? q{} : $row{met} ? 'met' : '**missed**';

	$row{cells} = [ map { $_ // q{} } @row{qw(work ours other ratio target)}, $verdict ];
	push @{ $self->{rows} }, { %row, table => $self->{table} };
	print '   ', join(' | ', grep { length } @{ $row{cells} }), "\n";
	return;
}

# Our figure beside "theirs", which "against" names.  The ratio is ours over
# theirs, or with "inverse" theirs over ours; "at_least" or "at_most" is its
# target.  "censored" says that theirs is only a lower bound.  "chart" is the
# row's label there.
sub compare
{
	my ($self, %row) = @_;
	my ($ours, $theirs, $unit) = @row{qw(ours theirs unit)};
	my $more = $row{censored} ? 'over ' : q{};
	my %shown = (work => $row{work}, ours => amount($ours, $unit));

	$shown{target} = "at least $row{at_least}x" if $row{at_least};
	$shown{target} = "at most $row{at_most}x" if $row{at_most};
	return $self->add(%shown, other => "$row{against}: not run") if !defined $theirs;

	my $ratio = $row{inverse} ? $theirs / $ours : $ours / $theirs;
	return $self->add(
		%shown,
		other => "$row{against}: $more" . amount($theirs, $unit),
		ratio => $more . figure($ratio) . 'x',
		met => $row{at_least} ? $ratio >= $row{at_least} : $row{at_most} ? $ratio <= $row{at_most} : undef,
		bar => $row{chart} && { label => $row{chart}, ratio => $ratio });
}

# A figure that stands alone; "at_least" or "at_most" is its target.
sub observe
{
	my ($self, %row) = @_;
	my ($ours, $unit, $least, $most) = @row{qw(ours unit at_least at_most)};
	my %shown = (work => $row{work}, ours => amount($ours, $unit));

	return $self->add(%shown, target => 'at least ' . amount($least, $unit), met => $ours >= $least) if defined $least;
	return $self->add(%shown, target => 'at most ' . amount($most, $unit), met => $ours <= $most) if defined $most;
	return $self->add(%shown);
}

sub markdown
{
	my ($self, $table) = @_;
	my @rows = map { $_->{cells} } grep { $_->{table} eq $table } @{ $self->{rows} };

	return q{} if !@rows;
	return join q{}, map { '| ' . join(' | ', @{$_}) . " |\n" }
	  [ 'work', 'projection_daemon', 'compared with', 'ratio', 'target', 'result' ],
	  [qw(--- --: --- --: --- ---)], @rows;
}

sub bars
{
	my ($self) = @_;

	return grep { $_ } map { $_->{bar} } @{ $self->{rows} };
}

sub summary
{
	my ($self) = @_;
	my @judged = grep { defined $_->{met} } @{ $self->{rows} };

	return sprintf '%d of %d targets met', scalar(grep { $_->{met} } @judged), scalar @judged;
}

1;
