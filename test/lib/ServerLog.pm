package ServerLog;

# Another name for DaemonTest.

use strict;
use warnings;

use DaemonTest;
use Exporter 'import';

our @EXPORT = @DaemonTest::EXPORT;

1;
