# A transaction that looks like a reader, or like maintenance, and writes an event holds the mark.

use strict;
use warnings;

use Scenario;
use Test::More;

start_server();

sub running_store
{
	new_store(append_mode => 'quick');
	subscribe('Audit');
	append_events(1);
	return settle();
}

# Later versions refuse the RESET.
if (sql(q{SELECT current_setting('server_version_num')::int < 160000}) eq 't')
{
	scenario 'a read-only transaction makes itself writable again' => sub {
		running_store();
		my $writer = begin_transaction(
			'SET TRANSACTION READ ONLY; SELECT 1; LOCK es.mt_events IN ACCESS SHARE MODE; RESET transaction_read_only;'
			  . append_sql(1, undef, 'slow'));
		append_events(1);
		becomes('SELECT mark, blocked_by FROM high_water', "1|{$writer->{pid}}", 'the mark waits for it');
		end_transaction($writer);
		becomes(delivered('audit'), '1 2 3', 'nothing is lost');
	};
}

scenario 'a writer with its own number has analyzed the table, and is prepared' => sub {
	running_store();
	my $writer = begin_transaction(q{SELECT insert_event(2, 'slow'); ANALYZE es.mt_events; PREPARE TRANSACTION 'p'});
	sql(q{SELECT setval('es.mt_events_sequence', 2);} . append_sql(1));
	becomes('SELECT mark, blocked_by FROM high_water', '1|{"prepared p"}', 'the mark waits for it');
	end_transaction($writer, q{COMMIT PREPARED 'p'});
	becomes(delivered('audit'), '1 2 3', 'nothing is lost');
};

done_testing();
