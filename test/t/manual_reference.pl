# The reference names every public function, argument, column, setting and
# health code, each in its own section.

use strict;
use warnings;

use DaemonTest qw(start_node);
use Manual qw(read_file source_files);
use Test::More;

my $node = start_node('reference');
my $reference = read_file('docs/reference.md');

# The text under the heading that matches, up to the next heading.
sub section
{
	my ($heading) = @_;

	return $reference =~ /^#+ [^\n]*(?<!\w)\Q$heading\E(?!\w)[^\n]*\n(.*?)(?=^#|\z)/ms ? $1 : q{};
}

# Passes if each name stands in the code of the text, in a span or in a block.
sub mentions
{
	my ($text, $test, @names) = @_;
	my $code = join q{ }, $text =~ /```.*?```|`[^`]+`/gs;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return fail("$test: there is nothing to look for") if !@names;
	return is(join(q{ }, grep { $code !~ /(?<!\w)\Q$_\E(?!\w)/ } @names), q{}, $test);
}

sub rows
{
	my ($query) = @_;
	my @rows = map { [ split /[|,]/ ] } split /\n/, $node->safe_psql('postgres', $query);

	return @rows ? @rows : BAIL_OUT("no rows from $query");
}

for my $function (
	rows(q{
		SELECT proname, array_to_string(proargnames, ',') FROM pg_proc
		WHERE pronamespace = 'projection_daemon'::regnamespace
		  AND coalesce(obj_description(oid, 'pg_proc'), '') !~ '^private:'
		ORDER BY oid}))
{
	my ($name, @arguments) = @{$function};
	my $text = section($name);

	$text .= section('Options of every projection') if $text =~ /\boptions\)/;
	mentions($text, "function $name and its arguments", $name, @arguments);
}

for my $relation (
	rows(q{
		SELECT relname, string_agg(attname, ',') FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relnamespace = 'projection_daemon'::regnamespace AND relkind IN ('r', 'v', 'c') AND attnum > 0
		  AND coalesce(obj_description(c.oid, 'pg_class'), '') !~ '^private:'
		GROUP BY 1 ORDER BY 1}))
{
	my ($name, @columns) = @{$relation};

	mentions(section("`$name`"), "columns of $name", @columns);
}

mentions(section('Settings'), 'settings',
	map { @{$_} } rows(q{SELECT split_part(name, '.', 2) FROM pg_settings WHERE name ~ '^projection_daemon\.'}));

# The server cannot list the codes that health() may return; the source can.
mentions(section('Health codes'), 'health codes',
	map { read_file($_) =~ /"(?:error|warning|info)",\s*"(\w+)"/g } source_files('src/{health,intake}/*.c'));

$node->stop;
done_testing();
