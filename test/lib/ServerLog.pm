package ServerLog;

# Questions about a test server's log.

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(log_faults log_lines);

# The lines that match, from $offset on.
sub log_lines
{
	my ($node, $pattern, $offset) = @_;

	return grep { /$pattern/ } split /\n/, slurp_file($node->logfile, $offset);
}

# The lines that tell of a crash, a sanitizer's report, a leaked resource or an
# internal error.  Only tests send signal 9.  Needs %e in log_line_prefix.
sub log_faults
{
	my ($node, $offset) = @_;
	my $crash = qr/terminated by signal (?!9\b)|PANIC:|TRAP:/;
	my $sanitizer = qr/Sanitizer|runtime error:/;
	my $leak = qr/WARNING: .*(?:leak|was not closed|still active|non-empty SPI stack|you don't own a lock)/;

	return log_lines($node, qr/$crash|$sanitizer|$leak|\] XX00\d .*(?:ERROR|FATAL):/, $offset);
}

1;
