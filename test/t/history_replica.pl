# The guard holds for the deletes that logical replication applies.

use strict;
use warnings;

use DaemonTest qw(start_node use_server error_of eventually);
use Replication qw(start_publisher copy_schema subscribe await_copy);
use Test::More;

my $publisher = start_publisher(q{});
my $node = start_node('subscriber', "search_path = 'public, projection_daemon'\nmax_worker_processes = 16\n");
use_server($node);

sub there { return $publisher->safe_psql('postgres', shift) }
sub here { return $node->safe_psql('postgres', shift) }

there('CREATE TABLE outbox (id bigserial PRIMARY KEY, who text); CREATE PUBLICATION events FOR TABLE outbox');
copy_schema($publisher->connstr('postgres'), $node->connstr('postgres'), qw(-t outbox));
here(subscribe($publisher->connstr('postgres'), 'events'));
here(q{SELECT attach_table('outbox', 'seq_id = id, stream_id = who');
	CREATE TABLE sums (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT create_table_projection('Sums', 'sums', '{"*": "n = n + 1"}')});

there(q{INSERT INTO outbox (who) VALUES ('a'), ('a')});
eventually($node, 'SELECT n FROM sums', 2, 'the events arrive');
there('DELETE FROM outbox WHERE id = 1');
eventually($node, 'SELECT count(*) FROM outbox', 1, 'and so does a delete');
like(error_of(q{SELECT rebuild('Sums')}), qr/history is gone/, 'which keeps a rebuild from the row');

here(q{SELECT pause('Sums')});
there(q{INSERT INTO outbox (who) VALUES ('b'); DELETE FROM outbox});
eventually($node, 'SELECT count(*) FROM outbox', 0, 'the delete of an unread event does not stop replication');
like(error_of(q{CALL catch_up('Sums')}), qr/cannot be delivered/, 'but the shard');

$node->stop;
$publisher->stop;
done_testing();
