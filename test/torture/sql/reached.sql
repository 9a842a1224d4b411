-- The view "reached": all events in :appended or, while torture.projection names a projection of :store, those that it
-- has passed.  The positions and holes come from their tables, so that they have the same snapshot as the rows.

CREATE VIEW reached AS
WITH positions (shard, last_seq_id) AS (:positions), chosen AS MATERIALIZED (
	SELECT nullif(split_part(shard, ':', 3), '') AS tenant, last_seq_id FROM positions
	WHERE split_part(shard, ':', 1) = current_setting('torture.projection', true)
), late AS MATERIALIZED (
	SELECT generate_series(first_seq_id, least(last_seq_id, first_seq_id + 100)) FROM shard_hole
	WHERE store = :'store' AND store IN ('plain', 'mapped') AND projection = current_setting('torture.projection', true) || ':All')
SELECT * FROM :appended e
WHERE coalesce(current_setting('torture.projection', true), '') = '' OR seq_id NOT IN (TABLE late)
	AND seq_id <= (SELECT last_seq_id FROM chosen WHERE tenant = e.tenant_id OR tenant IS NULL);
