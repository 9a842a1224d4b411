\echo Use "ALTER EXTENSION projection_daemon UPDATE" to load this file. \quit

CREATE TABLE table_note (
	store text COLLATE "C" NOT NULL,
	projection text COLLATE "C" NOT NULL,
	name text COLLATE "C" NOT NULL,
	relid oid NOT NULL,
	file oid NOT NULL,
	lost boolean NOT NULL
);
CREATE INDEX ON table_note (store, projection, name);
COMMENT ON TABLE table_note IS 'private: owned tables that were seen with rows; dumped only if they have lost them';

CREATE TABLE installation ();
INSERT INTO installation DEFAULT VALUES;
COMMENT ON TABLE installation IS 'private: has a row unless these tables have been emptied';

SELECT pg_catalog.pg_extension_config_dump('table_note', 'WHERE lost');

INSERT INTO table_note
SELECT d.store, d.name || CASE WHEN d.version > 1 THEN ':V' || d.version ELSE '' END || ':All',
	format('%I.%I', n.nspname, c.relname), c.oid, c.relfilenode, false
FROM projection_definition d, unnest(d.tables) owned, to_regclass(owned) root,
	LATERAL (SELECT root UNION SELECT relid FROM pg_partition_tree(root) WHERE isleaf) parts (relid)
	JOIN pg_class c ON c.oid = parts.relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'p' OR pg_relation_size(c.oid) > 0;

/*
 * Gives a function further arguments or result columns, at the end.  It is
 * changed in place: dropping it would lose its privileges, and fail where an
 * application's view or function calls it.  Stored calls get the defaults when
 * they are planned, and ignore columns that they do not know.
 */
CREATE PROCEDURE extend_functions(pattern text, arguments text, result text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
	existing oid;
BEGIN
	FOR existing IN
		SELECT oid FROM pg_proc JOIN pg_depend ON (classid, objid, deptype) = ('pg_proc'::regclass, oid, 'e')
		WHERE pronamespace = 'projection_daemon'::regnamespace AND proname ~ pattern
	LOOP
		EXECUTE format('CREATE FUNCTION extended(%s) RETURNS %s LANGUAGE plpgsql AS %L',
			concat_ws(', ', nullif(pg_get_function_arguments(existing), ''), arguments),
			coalesce(left(pg_get_function_result(existing), -1) || ', ' || result || ')', pg_get_function_result(existing)),
			'BEGIN END');
		UPDATE pg_proc f
		SET (pronargs, pronargdefaults, proargtypes, proallargtypes, proargmodes, proargnames, proargdefaults) =
			(e.pronargs, e.pronargdefaults, e.proargtypes, e.proallargtypes, e.proargmodes, e.proargnames, e.proargdefaults)
		FROM pg_proc e WHERE f.oid = existing AND e.oid = 'projection_daemon.extended'::regproc;
		DROP FUNCTION extended;
	END LOOP;
END
$$;

CALL extend_functions('^drop_projection$', 'if_exists boolean DEFAULT false');

ALTER TABLE projection_definition ADD stages text[];
CALL extend_functions('^list_projections$', NULL, 'composite text');
CREATE OR REPLACE VIEW projections AS SELECT * FROM list_projections();

CREATE FUNCTION create_composite(name text, projections text[], rebuild boolean DEFAULT false, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_composite';
COMMENT ON FUNCTION create_composite IS 'make projections advance as one, each event through all of them in order';

CREATE FUNCTION drop_composite(name text, store text DEFAULT NULL, if_exists boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_drop_composite';
COMMENT ON FUNCTION drop_composite IS 'let the members of a composite advance by themselves again';

DROP PROCEDURE extend_functions;
