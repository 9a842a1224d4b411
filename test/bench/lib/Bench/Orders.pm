package Bench::Orders;

# Documents with a nested object and a list.  An order has 25 events: it is
# placed, gets 14 lines, has 6 quantities changed, loses 3 lines, and is shipped.
# marten/Orders.cs is Marten's counterpart.

use strict;
use warnings;

# For Bench::Store: an event's class and payload, from its "stream" and "version".
sub events
{
	return <<'SQL';
		SELECT 'order_placed', jsonb_build_object('Customer', 'customer ' || stream, 'Address', jsonb_build_object(
			'Street', stream % 200 || ' Harbour Road', 'City', 'Bergen', 'Zip', (5000 + stream % 99)::text, 'Country', 'NO'))
		WHERE version = 1
		UNION ALL SELECT 'line_added', jsonb_build_object('Sku', 'SKU-' || stream % 500 + version - 2,
			'Name', 'Article ' || stream % 500 + version - 2, 'Quantity', 1 + (stream + version) % 5,
			'Price', (199 + (stream * 7 + version * 131) % 9000) * 0.01, 'AddedBy', 'web')
		WHERE version BETWEEN 2 AND 15
		UNION ALL SELECT 'quantity_changed', jsonb_build_object('Sku', 'SKU-' || stream % 500 + (stream + version * 5) % 14,
			'Quantity', 1 + (stream + version) % 9)
		WHERE version BETWEEN 16 AND 21
		UNION ALL SELECT 'line_removed', jsonb_build_object('Sku', 'SKU-' || stream % 500 + (stream + version * 3) % 14)
		WHERE version BETWEEN 22 AND 24
		UNION ALL SELECT 'order_shipped', jsonb_build_object('Carrier', 'Posten',
			'At', '2024-03-01T10:00:00.' || 1000001 + stream % 800000 * 10 || '+02:00')
		WHERE version = 25
SQL
}

my $CREATE = <<'SQL';
SELECT projection_daemon.create_document_projection('Order',
	members => $$"Customer" text NOT NULL, "Address" jsonb, "Lines" jsonb DEFAULT '[]', "Total" numeric DEFAULT 0,
		"Carrier" text, "ShippedAt" timestamptz$$,
	rules => jsonb_build_object(
		'order_placed', $$Customer = e.data->>'Customer', Address = e.data->'Address'$$,
		'line_added', $$
			Lines = list_upsert(Lines, 'Sku', jsonb_build_object(
				'Sku', e.data->'Sku', 'Name', e.data->'Name', 'Quantity', e.data->'Quantity', 'Price', e.data->'Price')),
			Total = Total + (e.data->'Quantity')::numeric * (e.data->'Price')::numeric$$,
		'quantity_changed', $$
			Lines = list_update(Lines, 'Sku', e.data->'Sku', jsonb_build_object('Quantity', e.data->'Quantity')),
			Total = Total + ((e.data->'Quantity')::numeric - (list_get(Lines, 'Sku', e.data->'Sku')->'Quantity')::numeric)
				* (list_get(Lines, 'Sku', e.data->'Sku')->'Price')::numeric$$,
		'line_removed', $$
			Lines = list_remove(Lines, 'Sku', e.data->'Sku'),
			Total = Total - (list_get(Lines, 'Sku', e.data->'Sku')->'Quantity')::numeric
				* (list_get(Lines, 'Sku', e.data->'Sku')->'Price')::numeric$$,
		'order_shipped', $$Carrier = e.data->>'Carrier', ShippedAt = e.data->'At'$$))
SQL

# The whole documents, computed without the extension.  Both daemons are held to them.
sub expected
{
	my ($events) = @_;

	return qq{
		WITH line AS (
			SELECT stream_id, min(version) AS place, bool_or(type = 'line_removed') AS removed,
				(array_agg(data - 'AddedBy' ORDER BY version))[1] || (array_agg(data - 'AddedBy' ORDER BY version DESC))[1] AS item
			FROM $events WHERE data ? 'Sku' GROUP BY stream_id, data->'Sku'),
		lines AS (
			SELECT stream_id, jsonb_build_object('Lines', jsonb_agg(item ORDER BY place),
				'Total', sum((item->'Quantity')::numeric * (item->'Price')::numeric)) AS data
			FROM line WHERE NOT removed GROUP BY stream_id)
		SELECT stream_id, placed.data || lines.data
			|| jsonb_build_object('Id', stream_id, 'Carrier', shipped.data->'Carrier', 'ShippedAt', shipped.data->'At'), shipped.version
		FROM $events placed JOIN lines USING (stream_id) JOIN $events shipped USING (stream_id)
		WHERE placed.type = 'order_placed' AND shipped.type = 'order_shipped'};
}

# In the form of Bench::Model.
sub projection
{
	return {
		setup => 'DROP TABLE IF EXISTS mt_doc_order',
		create => $CREATE,
		actual => 'SELECT id, data, mt_version FROM mt_doc_order',
		expected => \&expected
	};
}

1;
