\echo Use "ALTER EXTENSION projection_daemon UPDATE" to load this file. \quit

ALTER FUNCTION add_tenant RENAME TO create_tenant;

/* The defaults of include_archived and on_error change. */

CREATE OR REPLACE FUNCTION create_subscription(
	name text, handler text,
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_subscription';

CREATE OR REPLACE FUNCTION create_projection(
	name text, handler text, tables regclass[],
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_projection';

CREATE OR REPLACE FUNCTION create_table_projection(
	name text, target regclass, rules text,
	key text DEFAULT NULL, event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL,
	include_archived boolean DEFAULT true, version integer DEFAULT 1, batch_size integer DEFAULT NULL,
	timeout interval DEFAULT '30s', paused boolean DEFAULT false, after text[] DEFAULT NULL,
	replace boolean DEFAULT false, keep_rows boolean DEFAULT false, store text DEFAULT NULL,
	on_error text DEFAULT 'park', start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL,
	start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_table_projection';

CREATE OR REPLACE FUNCTION create_table_projection(
	name text, target regclass, rules jsonb,
	key text DEFAULT NULL, event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL,
	include_archived boolean DEFAULT true, version integer DEFAULT 1, batch_size integer DEFAULT NULL,
	timeout interval DEFAULT '30s', paused boolean DEFAULT false, after text[] DEFAULT NULL,
	replace boolean DEFAULT false, keep_rows boolean DEFAULT false, store text DEFAULT NULL,
	on_error text DEFAULT 'park', start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL,
	start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_table_projection';

CREATE OR REPLACE FUNCTION create_document_projection(
	name text, evolve text,
	target text DEFAULT NULL, key text DEFAULT NULL, columns text DEFAULT NULL, id_type regtype DEFAULT NULL,
	dotnet_type text DEFAULT NULL, tenant_key text DEFAULT NULL, event_types text[] DEFAULT NULL,
	stream_type text DEFAULT NULL, include_archived boolean DEFAULT true, version integer DEFAULT 1,
	batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s', paused boolean DEFAULT false,
	after text[] DEFAULT NULL, replace boolean DEFAULT false, keep_rows boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'park', start_from text DEFAULT NULL,
	start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL, members text DEFAULT NULL,
	id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_document_projection';

CREATE OR REPLACE FUNCTION create_document_projection(
	name text, shape regtype DEFAULT NULL, rules text DEFAULT NULL,
	target text DEFAULT NULL, key text DEFAULT NULL, columns text DEFAULT NULL, id_type regtype DEFAULT NULL,
	dotnet_type text DEFAULT NULL, tenant_key text DEFAULT NULL, event_types text[] DEFAULT NULL,
	stream_type text DEFAULT NULL, include_archived boolean DEFAULT true, version integer DEFAULT 1,
	batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s', paused boolean DEFAULT false,
	after text[] DEFAULT NULL, replace boolean DEFAULT false, keep_rows boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'park', start_from text DEFAULT NULL,
	start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL, members text DEFAULT NULL,
	id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_document_projection';

CREATE OR REPLACE FUNCTION create_document_projection(
	name text, shape regtype DEFAULT NULL, rules jsonb DEFAULT NULL,
	target text DEFAULT NULL, key text DEFAULT NULL, columns text DEFAULT NULL, id_type regtype DEFAULT NULL,
	dotnet_type text DEFAULT NULL, tenant_key text DEFAULT NULL, event_types text[] DEFAULT NULL,
	stream_type text DEFAULT NULL, include_archived boolean DEFAULT true, version integer DEFAULT 1,
	batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s', paused boolean DEFAULT false,
	after text[] DEFAULT NULL, replace boolean DEFAULT false, keep_rows boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'park', start_from text DEFAULT NULL,
	start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL, members text DEFAULT NULL,
	id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_document_projection';
