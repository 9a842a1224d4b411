# Stores in the shape that Marten 7 and 8 give them.

use strict;
use warnings;

use Scenario;
use Test::More;

start_server();

for my $case ([ 9 => 'SELECT', 'bigint' ], [ 8 => 'ALTER TABLE es.mt_events DROP bdata', 'integer' ])
{
	my ($marten, $change, $type) = @{$case};

	scenario "a document table for Marten $marten" => sub {
		new_store();
		sql(qq{
			$change;
			CREATE FUNCTION keep(state jsonb, e event) RETURNS jsonb LANGUAGE sql AS 'SELECT e.data';
			SELECT create_document_projection('Last', 'keep')});
		append_events(2);
		settle();
		is_sql('SELECT mt_version, pg_typeof(mt_version) FROM es.mt_doc_last', "2|$type", "has mt_version $type");
	};
}

done_testing();
