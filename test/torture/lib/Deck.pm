package Deck;

# Deals names from a shuffled deck, so that even a short run meets everything.

use strict;
use warnings;

use List::Util qw(shuffle);

# Takes each name with its number of cards.
sub new
{
	my ($class, %counts) = @_;

	return bless { cards => [ map { ($_) x $counts{$_} } sort keys %counts ], left => [] }, $class;
}

sub deal
{
	my ($self) = @_;

	$self->{left} = [ shuffle @{ $self->{cards} } ] unless @{ $self->{left} };
	return pop @{ $self->{left} };
}

1;
