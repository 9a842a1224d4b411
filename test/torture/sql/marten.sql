-- A Marten store, :store, with its projections.

SELECT create_store(:'store', :'tenancy', :'identity');
SELECT attach_store(:'store', gap_grace => '200ms');

CREATE VIEW :store.stored AS SELECT tenant_id, stream_id, seq_id, version, type::text, data FROM :store.mt_events;

CREATE TRIGGER stumble BEFORE UPDATE ON :store.mt_event_progression
FOR EACH ROW WHEN (old.last_seq_id <> new.last_seq_id AND random() < 0.002) EXECUTE FUNCTION torture.stumble();

\set positions 'SELECT name, last_seq_id FROM ' :store '.mt_event_progression'
\ir models.sql
