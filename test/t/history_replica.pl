# The guard holds for the changes that logical replication applies.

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

there(q{CREATE TABLE outbox (id bigserial PRIMARY KEY, who text, day date DEFAULT '2026-01-01', n int); CREATE PUBLICATION events FOR TABLE outbox});
copy_schema($publisher->connstr('postgres'), $node->connstr('postgres'), qw(-t outbox));
here(subscribe($publisher->connstr('postgres'), 'events'));
here(q{SELECT attach_table('outbox', 'seq_id = id, stream_id = who, timestamp = day::timestamp AT TIME ZONE ''UTC'', data = to_jsonb(n)');
	CREATE TABLE sums (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
	SELECT create_table_projection('Sums', 'sums', '{"*": "n = n + 1"}')});

there(q{INSERT INTO outbox (who) VALUES ('a'), ('a')});
eventually($node, 'SELECT n FROM sums', 2, 'the events arrive');
there('DELETE FROM outbox WHERE id = 1');
eventually($node, 'SELECT count(*) FROM outbox', 1, 'and so does a delete');
like(error_of(q{SELECT rebuild('Sums')}), qr/history is gone/, 'which keeps a rebuild from the row');
there(q{INSERT INTO outbox (id, who) VALUES (1, 'a')});
eventually($node, 'SELECT max(projection_daemon_seq_id), count(*) FROM outbox', '2|2', 'the row comes back to its place');
here(q{SELECT rebuild('Sums')});
eventually($node, 'SELECT n FROM sums', 2, 'and the history is whole again');

# Each of these reaches the record by another way.
for my $case (
	[ 'a delete that has waited for the shard', q{BEGIN; INSERT INTO outbox (who) VALUES ('b'); DELETE FROM outbox WHERE who = 'b'; COMMIT}, 'b|1', 3 ],
	[ 'a TRUNCATE', q{TRUNCATE outbox; INSERT INTO outbox (who) VALUES ('c')}, 'c|1', 1 ])
{
	my ($name, $change, $row, $left) = @{$case};

	here(q{SELECT drop_projection('Sums'); TRUNCATE sums; SELECT create_table_projection('Sums', 'sums', '{"*": "n = n + 1"}')});
	there(q{INSERT INTO outbox (who) VALUES ('z')});
	eventually($node, q{SELECT count(*) FROM sums WHERE id = 'z'}, 1, 'a new projection reads what is there');
	here('SELECT wait_for_non_stale(sequence => ' . there('SELECT max(id) FROM outbox') . ')');
	is(here('SELECT count(*) FROM projection_daemon.history_incident'), 0, 'and has no incident');
	there($change);
	eventually($node, q{SELECT * FROM sums WHERE id IN ('b', 'c')}, $row, "$name loses no event");
	eventually($node, 'SELECT count(*) FROM outbox', $left, 'the rows go');
	like(error_of(q{SELECT rebuild('Sums')}), qr/history is gone/, 'and that is recorded');
}

there(q{UPDATE outbox SET who = 'd'});
eventually($node, q{SELECT count(*) FROM projection_daemon.history_incident WHERE kind = 'changed'}, 1, 'so is an update');
here(q{SELECT rebuild('Sums', force => true)});
eventually($node, 'TABLE sums', 'd|1', 'which a rebuild takes in');
there(q{WITH old AS (DELETE FROM outbox RETURNING id) INSERT INTO outbox (id, who) SELECT id, 'e' FROM old});
eventually($node, q{SELECT count(*) FROM health() WHERE code = 'events_changed'}, 1, 'and one that comes as a delete and an insert');

there(q{TRUNCATE outbox; INSERT INTO outbox (id, who, n) VALUES (1, 'a', 7)});
eventually($node, q{SELECT pause_reason ~ 'was reset' FROM shards}, 't', 'another payload under an old number and date is a reset');

$node->stop;
$publisher->stop;
done_testing();
