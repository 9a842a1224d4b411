package MartenTest;

# A real Marten application for the TAP tests.  An object of this class is one
# database, with the extension and an application that can be redeployed.  All
# objects share one server and one process of test/marten/Driver.

use strict;
use warnings;

use Carp qw(croak);
use DaemonTest qw(start_node);
use Exporter 'import';
use File::Basename qw(dirname);
use IO::Select;
use IPC::Open2 qw(open2);
use JSON::PP;
use Manual qw(examples check_examples);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(time usleep);

our @EXPORT_OK = qw(start_marten tenants_of opened deposited guide_blocks repository_file quotes_its_regions);

my $TIMEOUT = $ENV{PG_TEST_TIMEOUT_DEFAULT} // 60;
my $JSON = JSON::PP->new->utf8->canonical;
my $ROOT = dirname(__FILE__) . '/../..';

# The heading in docs/marten.md under which each projection is defined.
my %HEADING = (
	Account => 'Single-stream aggregate',
	'Account:V2' => 'The same as a function',
	Branch => 'Multi-stream aggregate',
	Ledger => 'Flat table',
	LargeDeposits => 'Event projection',
	Outbox => 'Subscription');

my ($node, $from_driver, $to_driver);
my $applications = 0;
my $databases = 0;

# Starts the server and the driver, which ends when its input does.
sub start_marten
{
	my (%option) = @_;
	my $program = $option{program} // 'Driver';

	BAIL_OUT('MARTEN_BIN must name the directory that test/marten/build filled') unless $ENV{MARTEN_BIN};

	# The driver lives for seconds and mostly waits, so optimizing its code again and spinning only cost time.
	local @ENV{qw(DOTNET_TC_CallCounting DOTNET_ThreadPool_UnfairSemaphoreSpinLimit)} = (0, 0);
	open2($from_driver, $to_driver, 'dotnet', "$ENV{MARTEN_BIN}/$program/$program.dll");
	$node = start_node('main', $option{conf});
	return $node;
}

# The tenants that tests use on a store of this tenancy; undef is Marten's default one.
sub tenants_of
{
	my ($tenancy) = @_;
	return $tenancy eq 'single' ? (undef) : qw(a b);
}

sub opened
{
	my ($owner) = @_;
	return { type => 'AccountOpened', data => { owner => $owner } };
}

# One event for each amount.
sub deposited
{
	my (@amounts) = @_;
	return map { +{ type => 'Deposited', data => { amount => $_, branch => 'north' } } } @amounts;
}

sub repository_file
{
	my ($path) = @_;
	return slurp_file("$ROOT/$path");
}

# The guide's code blocks in one language: all, or those under one heading.
sub guide_blocks
{
	my ($language, $heading) = @_;
	my $text = repository_file('docs/marten.md');

	if (defined $heading)
	{
		($text) = $text =~ /^\#+[ ]\Q$heading\E\n(.*?)(?=^\#|\z)/msx or croak "the guide has no section $heading";
	}
	my @blocks = $text =~ /^```$language\n(.*?)^```$/msg;
	return @blocks;
}

# Passes if a page shows each region of Driver/Manual.cs that is named for it.
sub quotes_its_regions
{
	my ($page) = @_;
	my $text = repository_file("docs/$page.md");
	my %region = repository_file('test/marten/Driver/Manual.cs') =~ /\#region[ ]\Q$page\E:[ ](.*?)\n(.*?)^[ ]*\#endregion/msgx;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	croak "no region is named for $page" if !%region;
	for my $name (sort keys %region)
	{
		my ($indent) = $region{$name} =~ /\A([ ]*)/x;
		my $code = $region{$name} =~ s/^\Q$indent\E//mgrx;

		ok(index($text, "```csharp\n$code```\n") >= 0, "$page shows the C# that is run: $name");
	}
	return;
}

# A new database with the extension, and no store yet.  Given a release, the extension is updated from that.
sub empty
{
	my ($class, $updated_from) = @_;
	my $db = 'marten' . ++$databases;

	$node->safe_psql('postgres', "CREATE DATABASE $db");
	$node->safe_psql($db,
		'CREATE EXTENSION projection_daemon' . ($updated_from ? " VERSION '$updated_from'; ALTER EXTENSION projection_daemon UPDATE" : q{}));
	return bless { db => $db, settings => { schema => 'public', tenancy => 'single' } }, $class;
}

# A new database in which Marten has made a store, which is then attached.
# The settings are those of Driver/Settings.cs.
sub new
{
	my ($class, %settings) = @_;
	my $self = $class->empty;

	$self->deploy(%settings);
	$self->add_tenants(tenants_of('partitioned')) if $self->{settings}{tenancy} eq 'partitioned';
	$self->sql(sprintf q{SELECT projection_daemon.attach_store('%s', json_casing => '%s')},
		$self->{settings}{schema}, $settings{casing} // 'pascal');
	return $self;
}

# Starts the application, or starts it again with these settings changed.  It migrates the schema.
sub deploy
{
	my ($self, %changes) = @_;
	my $server = $self->{server} // $node;
	my $connection = sprintf 'Host=%s;Port=%d;Database=%s;Username=%s',
	  $server->host, $server->port, $self->{db}, scalar getpwuid $>;

	$self->stop if $self->{application};
	$self->{settings} = { %{ $self->{settings} }, %changes, connection => $connection };
	$self->{application} = ++$applications;
	$self->call('start', settings => $self->{settings});
	return;
}

# Another instance of the application, on the same database.
sub instance
{
	my ($self, %changes) = @_;
	my $other = bless { db => $self->{db}, settings => $self->{settings} }, ref $self;

	$other->deploy(%changes);
	return $other;
}

# An application that only reads, from the database of the same name on another server.
sub reader_on
{
	my ($self, $server, %changes) = @_;
	my $reader = bless { db => $self->{db}, settings => $self->{settings}, server => $server }, ref $self;

	$reader->deploy(%changes, features => ['no_migrations']);
	return $reader;
}

sub stop
{
	my ($self) = @_;

	$self->call('stop');
	delete $self->{application};
	return;
}

# Sends a command of Driver/Commands.cs and returns the reply: its result, or its error.
sub request
{
	my ($self, $command, %arguments) = @_;
	my %request = (application => $self->{application}, command => $command, seconds => $TIMEOUT, %arguments);

	print {$to_driver} $JSON->encode(\%request), "\n";
	IO::Select->new($from_driver)->can_read(4 * $TIMEOUT) or croak "the driver does not answer $command";
	return $JSON->decode(readline($from_driver) // croak "the driver ended during $command");
}

sub call
{
	my ($self, $command, %arguments) = @_;
	my $reply = $self->request($command, %arguments);

	croak "$command: $reply->{error}" if $reply->{error};
	return $reply->{result};
}

# The exception that a command ends with, or the empty string.
sub error_of
{
	my ($self, @request) = @_;
	return $self->request(@request)->{error} // q{};
}

sub add_tenants
{
	my ($self, @tenants) = @_;
	return $self->call('add_tenants', suffixes => { map { $_ => $_ } @tenants });
}

# Starts a stream with these events and returns its id.
sub start_stream
{
	my ($self, $tenant, @events) = @_;
	return $self->call('append', tenant => $tenant, events => \@events);
}

sub append
{
	my ($self, $tenant, $stream, @events) = @_;
	return $self->call('append', tenant => $tenant, stream => $stream, events => \@events);
}

# Starts random appends (Load in Driver/Writers.cs), each time to new streams.
sub start_writers
{
	my ($self, %load) = @_;
	my @tenants = tenants_of($self->{settings}{tenancy});

	return $self->call('start_writers', load => { tenants => \@tenants, seed => ++$self->{seed}, %load });
}

sub finish_writers
{
	my ($self) = @_;
	return $self->call('finish_writers');
}

sub write_events
{
	my ($self, %load) = @_;

	$self->start_writers(%load);
	return $self->finish_writers;
}

sub sql
{
	my ($self, $sql) = @_;
	return $node->safe_psql($self->{db}, $sql);
}

# Runs the sql blocks under one heading of a page, and compares their results.
sub follows
{
	my ($self, $page, $heading) = @_;
	my @examples = grep { $_->{heading} eq $heading } examples("docs/$page.md")
	  or croak "$page has no example under $heading";

	return check_examples($node->connstr($self->{db}), @examples);
}

sub sql_error
{
	my ($self, $sql) = @_;
	my (undef, undef, $error) = $node->psql($self->{db}, $sql);
	return $error;
}

# Waits for the extension's shards, or for one projection's.
sub wait_for_workers
{
	my ($self, $name) = @_;
	my $first = defined $name ? "'$name', " : q{};
	return $self->sql("SELECT projection_daemon.wait_for_non_stale(${first}timeout => '${TIMEOUT}s')");
}

sub create_audit
{
	my ($self, $name, $options) = @_;

	DaemonTest::create_audit($node, $name, $self->{db});
	return $self->sql("SELECT projection_daemon.create_subscription('$name', '$name'" . ($options ? ", $options)" : ')'));
}

# A definition in the guide: what it needs beforehand, and its create_* call.
sub _definition
{
	my ($name) = @_;
	my ($block) = guide_blocks('sql', $HEADING{$name});
	return split /^(?=SELECT[ ]projection_daemon[.]create_)/mx, "\n$block";
}

# Creates the types, tables and functions that these projections of the guide need.
sub prepare
{
	my ($self, @names) = @_;
	return $self->sql(join q{}, map { (_definition($_))[0] } @names);
}

# Registers a projection of the guide, with further options.
sub register
{
	my ($self, $name, @options) = @_;
	my (undef, $call) = _definition($name);
	my @key = $name eq 'Ledger' && $self->{settings}{tenancy} ne 'single' ? q{key => 'e.stream_id'} : ();
	my $more = join q{}, map { ", $_" } @key, @options;

	$call =~ s/[)];\s*\z/$more);/x;
	return $self->sql($call);
}

sub define
{
	my ($self, @names) = @_;

	$self->prepare(@names);
	$self->register($_) for @names;
	return;
}

sub eventually
{
	my ($self, $query, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return DaemonTest::eventually($node, $query, $expected, $name, $self->{db});
}

# Passes once a command returns $expected.
sub eventually_returns
{
	my ($self, $command, $expected, $name) = @_;
	my $deadline = time + $TIMEOUT;
	my $got;

	usleep(50_000) while $JSON->encode($got = $self->call($command)) ne $JSON->encode($expected) && time < $deadline;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_deeply($got, $expected, $name);
}

sub is_exact
{
	my ($self, $audit, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return DaemonTest::is_exact($node, $audit, $self->{settings}{schema}, $name, $self->{db});
}

# Passes once two queries return the same rows, of which there must be some.
sub same_rows
{
	my ($self, $got, $expected, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $self->eventually(
		qq{
		WITH got AS ($got), expected AS ($expected)
		SELECT 'nothing expected' WHERE NOT EXISTS (TABLE expected)
		UNION ALL (SELECT 'missing ' || m::text FROM (TABLE expected EXCEPT ALL TABLE got) m LIMIT 5)
		UNION ALL (SELECT 'extra ' || x::text FROM (TABLE got EXCEPT ALL TABLE expected) x LIMIT 5)}, q{}, $name);
}

# Passes once a table's documents equal what Marten gets by replaying each stream.  Versions
# are left out: a replay also counts the events that the projection ignores.
sub equals_live
{
	my ($self, $table, $command, $name) = @_;
	my @live = map { @{ $self->call($command, tenant => $_) } } tenants_of($self->{settings}{tenancy});
	my $json = $JSON->encode(\@live);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $self->same_rows(
		"SELECT id, data->>'Owner', (data->'Balance')::integer FROM $table",
		"SELECT * FROM jsonb_to_recordset(\$json\$$json\$json\$) live (id uuid, owner text, balance integer)", $name);
}

# Passes once the guide's Branch and Ledger agree with the events, of which none may close an account.
sub counts_each_deposit_once
{
	my ($self, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$self->same_rows(
		q{SELECT id, sum((data->'Cash')::integer) FROM mt_doc_branch GROUP BY 1},
		q{SELECT data->>'Branch', sum((data->'Amount')::integer) FROM mt_events WHERE type = 'deposited' GROUP BY 1},
		"$name: the multi-stream aggregate sums each event once");
	$self->same_rows(
		'SELECT id, deposits FROM ledger',
		q{SELECT stream_id, count(*) FROM mt_events WHERE type = 'deposited' GROUP BY 1},
		"$name: so does the flat table");
	return;
}

1;
