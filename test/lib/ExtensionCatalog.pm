package ExtensionCatalog;

# What a database's catalogs say about the extension, in forms that can be
# compared between databases and between versions.  Nothing here names one of
# the extension's objects.

use strict;
use warnings;

use Exporter 'import';
use JSON::PP qw(decode_json);
use List::Util qw(uniq);

our @EXPORT_OK = qw(catalog_facts differences interface_of broken_promises call_forms resolve_calls);

my $SCHEMA = q{'projection_daemon'::regnamespace};

sub _query
{
	my ($node, $db, $query) = @_;

	return decode_json($node->safe_psql($db, "SET search_path = pg_catalog; $query"));
}

# A list of lines, each an object and one fact about it, without OIDs, and without the
# version number that some servers keep among a column's options.
sub catalog_facts
{
	my ($node, $db) = @_;

	return _query(
		$node, $db, qq{
		WITH extension AS (SELECT tableoid, * FROM pg_extension WHERE extname = 'projection_daemon'),
		member AS (
			SELECT classid, objid FROM pg_depend
			WHERE refclassid = 'pg_extension'::regclass AND refobjid = (SELECT oid FROM extension) AND deptype = 'e'),
		resident AS (SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = $SCHEMA),
		relation AS (SELECT tableoid, * FROM pg_class WHERE relnamespace = $SCHEMA),
		routine AS (SELECT tableoid, * FROM pg_proc WHERE pronamespace = $SCHEMA),
		type AS (SELECT tableoid, * FROM pg_type WHERE typnamespace = $SCHEMA),
		attribute AS (
			SELECT *, row_number() OVER (PARTITION BY attrelid ORDER BY attnum) AS place
			FROM pg_attribute WHERE attrelid IN (SELECT oid FROM relation) AND attnum > 0 AND NOT attisdropped),

		-- pg_dump writes the difference between the privileges and those that the scripts gave.
		privilege (classid, objid, subid, acl, standard) AS (
			SELECT tableoid, oid, 0, proacl, acldefault('f', proowner) FROM routine
			UNION ALL SELECT tableoid, oid, 0, relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner) FROM relation
			UNION ALL SELECT 'pg_class'::regclass, attrelid, attnum, attacl, NULL FROM attribute
			UNION ALL SELECT tableoid, oid, 0, typacl, acldefault('T', typowner) FROM type
			UNION ALL SELECT tableoid, oid, 0, nspacl, acldefault('n', nspowner) FROM pg_namespace WHERE oid = $SCHEMA),

		structure (classid, objid, subid, fact) AS (
			SELECT classid, objid, 0, 'is a member' FROM member
			UNION ALL SELECT classid, objid, 0, 'is in the schema' FROM resident
			UNION ALL SELECT tableoid, oid, 0, format('version %s, relocatable %s', extversion, extrelocatable) FROM extension
			UNION ALL SELECT 'pg_class'::regclass, c.relid, 0, format('is dumped with condition %L', c.condition)
				FROM extension, unnest(extconfig, extcondition) c (relid, condition)
			UNION ALL SELECT tableoid, oid, 0,
				CASE prokind WHEN 'a' THEN pg_get_function_result(oid) ELSE pg_get_functiondef(oid) END FROM routine
			UNION ALL SELECT tableoid, oid, 0, 'owner ' || proowner::regrole FROM routine
			UNION ALL SELECT tableoid, oid, 0,
				format('owner %s, persistence %s, replica identity %s, row security %s %s, options %s', relowner::regrole,
					relpersistence, relreplident, relrowsecurity, relforcerowsecurity, ARRAY(SELECT unnest(reloptions) ORDER BY 1))
				FROM relation
			UNION ALL SELECT tableoid, oid, 0, pg_get_indexdef(oid) FROM relation WHERE relkind IN ('i', 'I')
			UNION ALL SELECT 'pg_class'::regclass, attrelid, attnum,
				format('place %s, type %s, not null %s, default %s, collation %s, storage %s, identity %L, generated %L, options %s',
					place, format_type(atttypid, atttypmod), attnotnull,
					(SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)),
					attcollation::regcollation, attstorage, attidentity, attgenerated,
					ARRAY(SELECT o FROM unnest(attoptions) o WHERE o NOT LIKE 'pg_attver=%' ORDER BY 1))
				FROM attribute
			UNION ALL SELECT tableoid, oid, 0, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = $SCHEMA
			UNION ALL SELECT tableoid, oid, 0, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM relation)
			UNION ALL SELECT tableoid, oid, 0, format('%s, enabled %s', pg_get_triggerdef(oid), tgenabled)
				FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relation) AND NOT tgisinternal
			UNION ALL SELECT tableoid, oid, 0, format('%s', (evtevent, evtfoid::regprocedure, evtenabled, evttags))
				FROM pg_event_trigger WHERE (tableoid, oid) IN (TABLE member)
			UNION ALL SELECT tableoid, oid, 0,
				format('%s', (polcmd, polpermissive, polroles::regrole[], pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)))
				FROM pg_policy WHERE polrelid IN (SELECT oid FROM relation)
			UNION ALL SELECT 'pg_class'::regclass, seqrelid, 0,
				format('%s', (seqtypid::regtype, seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle))
				FROM pg_sequence WHERE seqrelid IN (SELECT oid FROM relation)
			UNION ALL SELECT tableoid, oid, 0,
				format('kind %s, base %s, not null %s, default %s, labels %s', typtype, format_type(typbasetype, typtypmod),
					typnotnull, typdefault, ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = type.oid ORDER BY enumsortorder))
				FROM type
			UNION ALL SELECT classid, objid, subid, 'privilege ' || unnest(coalesce(acl, standard)) FROM privilege
			UNION ALL SELECT classid, objid, subid, 'initial privilege ' || unnest(coalesce(initprivs, standard))
				FROM privilege LEFT JOIN pg_init_privs ON (classoid, objoid, objsubid) = (classid, objid, subid)),
		fact AS (
			TABLE structure
			UNION ALL SELECT classoid, objoid, objsubid, 'comment ' || description
				FROM pg_description WHERE (classoid, objoid) IN (SELECT classid, objid FROM structure))
		SELECT json_agg(pg_describe_object(classid, objid, subid) || ': ' || regexp_replace(fact, '\\s+', ' ', 'g')) FROM fact});
}

# The lines that only one of two lists has, each after its list's label.
sub differences
{
	my (%list) = @_;
	my %holders;

	for my $label (keys %list)
	{
		push @{ $holders{$_} }, $label for uniq @{ $list{$label} };
	}
	return map { "only $holders{$_}[0]: $_" } grep { @{ $holders{$_} } == 1 } sort keys %holders;
}

# What applications rely on: {routines}, the {columns} of views and types, and {settings}.  An integer stands for any type.
sub interface_of
{
	my ($node, $db) = @_;

	return _query(
		$node, $db, qq{
		WITH argument AS (
			SELECT p.oid, a.n, a.name, regexp_replace(format_type(a.type, NULL), '^any.*', 'integer') AS type,
				coalesce(a.mode, 'i') AS mode,
				pg_get_function_arg_default(p.oid, a.n::int) AS "default"
			FROM pg_proc p,
				unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes) WITH ORDINALITY a (type, name, mode, n)
			WHERE pronamespace = $SCHEMA)
		SELECT json_build_object(
			'routines', (
				SELECT json_object_agg(oid::regprocedure, json_build_object(
					'name', proname,
					'kind', prokind,
					'arguments', ARRAY(
						SELECT json_build_object('name', name, 'type', type, 'default', "default")
						FROM argument a WHERE a.oid = p.oid AND mode IN ('i', 'b', 'v') ORDER BY n),
					'result', (CASE WHEN proretset THEN 'SETOF ' ELSE '' END || format_type(prorettype, NULL)) || ARRAY(
						SELECT name || ' ' || type FROM argument a WHERE a.oid = p.oid AND mode IN ('o', 'b', 't') ORDER BY n)))
				FROM pg_proc p WHERE pronamespace = $SCHEMA AND prorettype <> 'trigger'::regtype),
			'columns', (
				SELECT json_object_agg(pg_describe_object(tableoid, oid, 0), ARRAY(
					SELECT attname || ' ' || format_type(atttypid, atttypmod)
					FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
				FROM pg_class c WHERE relnamespace = $SCHEMA AND relkind IN ('v', 'c')),
			'settings', (
				SELECT json_object_agg(name, concat_ws(' in ', vartype, unit))
				FROM pg_settings WHERE starts_with(name, 'projection_daemon.')))});
}

sub _is_prefix
{
	my ($short, $long) = @_;

	return @{$short} <= @{$long} && !grep { $short->[$_] ne $long->[$_] } keys @{$short};
}

# Whether a routine begins with the arguments of an older one.  A required argument may have become optional.
sub _keeps_arguments
{
	my (@routines) = @_;
	my ($old, $new) = map { $_->{arguments} } @routines;
	my @defaulted = grep { defined $old->[$_]{default} } keys @{$old};

	return _is_prefix(map { [ map { "$_->{name} $_->{type}" } @{$_} ] } $old, $new)
	  && !grep { $old->[$_]{default} ne ($new->[$_]{default} // q{}) } @defaulted;
}

# Whether a routine takes every call of an older one, and gives at least its result.
sub _succeeds
{
	my ($old, $new) = @_;
	my @added = @{ $new->{arguments} }[ @{ $old->{arguments} } .. $#{ $new->{arguments} } ];

	return
		 $old->{name} eq $new->{name}
	  && $old->{kind} eq $new->{kind}
	  && _keeps_arguments($old, $new)
	  && _is_prefix($old->{result}, $new->{result})
	  && !grep { !defined $_->{default} } @added;
}

# A line for each part of an older interface that a newer one does not keep.  Each has its {calls} from resolve_calls().
sub broken_promises
{
	my ($old, $new) = @_;
	my @broken;

	for my $signature (sort keys %{ $old->{routines} })
	{
		push @broken, "no routine begins with the arguments and results of $signature, and adds only optional arguments"
		  unless grep { _succeeds($old->{routines}{$signature}, $_) } values %{ $new->{routines} };
	}
	for my $object (sort keys %{ $old->{columns} })
	{
		push @broken, "$object does not begin with its former columns"
		  unless _is_prefix($old->{columns}{$object}, $new->{columns}{$object} // []);
	}
	for my $name (sort keys %{ $old->{settings} })
	{
		push @broken, "there is no setting $name of type $old->{settings}{$name}"
		  if ($new->{settings}{$name} // q{}) ne $old->{settings}{$name};
	}
	for my $call (sort keys %{ $old->{calls} })
	{
		my ($was, $is) = ($old->{calls}{$call}, $new->{calls}{$call});

		next if $was =~ /^ERROR/ || $was eq $is;

		# Only its length told this call from one with an evolve function.  One typed argument does so too.
		next if $call =~ /create_document_projection[(](?:NULL,[ ]){23}NULL[)]/x && $is =~ /is[ ]not[ ]unique/x;
		push @broken, "$call now gives $is"
		  unless $old->{routines}{$was} && $new->{routines}{$is} && _succeeds($old->{routines}{$was}, $new->{routines}{$is});
	}
	return @broken;
}

# Statements that call each routine of an interface, with typed arguments and with untyped ones: by position with each
# possible number of them, and by name with the required ones, with each optional one besides, and with all.
sub call_forms
{
	my ($interface) = @_;
	my @calls;

	for my $routine (values %{ $interface->{routines} })
	{
		my @all = @{ $routine->{arguments} };
		my @required = grep { !defined $_->{default} } @all;
		my $start = ($routine->{kind} eq 'p' ? 'CALL' : 'SELECT FROM') . " projection_daemon.$routine->{name}";

		for my $value (sub { "NULL::$_[0]{type}" }, sub { 'NULL' })
		{
			my @lists = map { [ map { $value->($_) } @all[ 0 .. $_ - 1 ] ] } @required .. @all;

			for my $named (\@required, \@all, map { [ @required, $_ ] } @all[ @required .. $#all ])
			{
				push @lists, [ map { qq{"$_->{name}" => } . $value->($_) } @{$named} ];
			}
			push @calls, map { "$start(" . join(', ', @{$_}) . ')' } @lists;
		}
	}
	return uniq @calls;
}

# Maps each call to the signature that the parser chooses, or to its error.  A CALL cannot be parsed without being
# run, so it is rolled back, and maps to "a procedure" unless the parser refuses it.
sub resolve_calls
{
	my ($node, $db, @calls) = @_;
	my $list = join ', ', map { "'$_'" } @calls;

	return _query(
		$node, $db, qq{
		CREATE FUNCTION pg_temp.resolve(statement text, OUT chosen text) LANGUAGE plpgsql AS \$\$
		BEGIN
			IF starts_with(statement, 'CALL') THEN
				chosen := 'a procedure';
				EXECUTE statement;
			ELSE
				EXECUTE 'CREATE TEMP VIEW probe AS ' || statement;
				SELECT refobjid::regprocedure INTO chosen FROM pg_depend JOIN pg_rewrite r ON (classid, objid) = (r.tableoid, r.oid)
				WHERE ev_class = to_regclass('pg_temp.probe') AND refclassid = 'pg_proc'::regclass;
			END IF;
			RAISE 'undo';
		EXCEPTION
			WHEN ambiguous_function OR undefined_function OR wrong_object_type OR datatype_mismatch THEN
				chosen := 'ERROR ' || SQLERRM;
			WHEN OTHERS THEN IF chosen IS NULL THEN RAISE; END IF;
		END \$\$;
		SELECT json_object_agg(statement, pg_temp.resolve(statement)) FROM unnest(ARRAY[$list]) statement});
}

1;
