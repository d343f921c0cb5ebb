-- Some tables, their partitions and their types, as one JSON document under one snapshot. It takes no table locks.
-- Columns that older servers lack are reached through to_jsonb.
WITH RECURSIVE publication AS (
    SELECT p.*, p.xmin AS version FROM pg_publication p WHERE pubname = @publication
), part(root, id, link) AS (
    SELECT oid, oid, '' FROM pg_class WHERE oid = ANY (@tables::oid[])
    UNION ALL
    SELECT root, inhrelid, i.xmin::text
    FROM part JOIN pg_inherits i ON inhparent = id JOIN pg_class child ON child.oid = inhrelid AND relispartition
), used(id) AS (
    SELECT atttypid FROM pg_attribute WHERE attrelid = ANY (@tables::oid[]) AND attnum > 0 AND NOT attisdropped
    UNION
    SELECT inner_type FROM used JOIN pg_type t ON t.oid = id, LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT unnest(ARRAY[rngsubtype, rngtypid]) FROM pg_range r
        WHERE t.typtype IN ('r', 'm') AND t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)
    ) AS needs(inner_type) WHERE inner_type <> 0
), parts AS (
    SELECT root, json_agg(json_build_object(
        'id', c.oid::int8,
        'sql', c.oid::regclass::text,
        'kind', c.relkind,
        'logged', c.relpersistence = 'p',
        'file', c.relfilenode::int8,
        'toast', c.reltoastrelid::int8,
        'link', link,
        'columns', ARRAY(
            SELECT attname FROM pg_attribute WHERE link <> '' AND attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            ORDER BY attnum),
        -- ATTACH PARTITION rewrites every column's row, so one that is as old as ctid's shows that there was none.
        'born_attached', link <> '' AND EXISTS (
            SELECT FROM pg_attribute a JOIN pg_attribute ctid ON ctid.attrelid = a.attrelid AND ctid.attnum = -1
            WHERE a.attrelid = c.oid AND a.attinhcount > 0 AND a.xmin = ctid.xmin AND a.cmin = ctid.cmin),
        'defaulted', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing),
        'identity', c.relreplident,
        'indexes', ARRAY(
            SELECT json_build_object(
                -- REINDEX CONCURRENTLY replaces the index, but keeps its constraint.
                'id', coalesce((
                    SELECT min(oid) FROM pg_constraint
                    WHERE conrelid = indrelid AND conindid = indexrelid AND contype IN ('p', 'u')), indexrelid)::int8,
                'primary', indisprimary, 'identity', indisreplident, 'immediate', indimmediate,
                'columns', ARRAY(
                    SELECT attname FROM unnest(indkey) WITH ORDINALITY AS k(number, place)
                    JOIN pg_attribute ON attrelid = indrelid AND attnum = number
                    WHERE place <= indnkeyatts ORDER BY place))
            FROM pg_index WHERE indrelid = c.oid AND indisvalid AND (indisprimary OR indisreplident)),
        'listing', (
            SELECT json_build_object(
                'id', r.oid::int8,
                'partial', coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
            FROM pg_publication_rel r JOIN publication p ON p.oid = prpubid WHERE prrelid = c.oid),
        'schema_listing', (@schema_listing)
    ) ORDER BY c.oid <> root, c.oid) AS list
    FROM part JOIN pg_class c ON c.oid = id GROUP BY root
)
SELECT json_build_object(
    'snapshot', pg_current_snapshot(),
    'now', (extract(epoch FROM clock_timestamp()) * 1000000)::int8,
    'publication', (
        SELECT json_build_object(
            'id', oid::int8, 'version', version::text, 'all_tables', puballtables, 'via_root', pubviaroot,
            'all_changes', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
            'generated', coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false),
            'listed', ARRAY(SELECT prrelid::int8 FROM pg_publication_rel WHERE prpubid = p.oid))
        FROM publication p),
    'tables', ARRAY(
        SELECT json_build_object(
            'namespace', nspname, 'name', relname,
            'owned', pg_has_role(relowner, 'USAGE'),
            'readable', has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'),
            'may_be_copy', c.relowner IN (SELECT keeper FROM @ledger WHERE NOT is_readable),
            'row_security', row_security_active(c.oid),
            'columns', ARRAY(
                SELECT json_build_object(
                    'number', attnum, 'name', attname, 'dropped', attisdropped, 'generated', attgenerated,
                    'type', atttypid::int8, 'modifier', atttypmod, 'sql', format_type(atttypid, atttypmod),
                    'version', concat(a.xmin, '/', (
                        SELECT oid FROM pg_attrdef WHERE attgenerated <> '' AND adrelid = attrelid AND adnum = attnum)))
                FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
            'parts', list)
        FROM parts JOIN pg_class c ON c.oid = root JOIN pg_namespace n ON n.oid = relnamespace
        ORDER BY nspname, relname),
    'types', ARRAY(
        SELECT json_build_object(
            'id', t.oid::int8, 'namespace', nspname, 'name', typname, 'kind', typtype, 'variable', typlen = -1,
            'modifier', typtypmod,
            'inner', CASE
                WHEN typtype = 'd' THEN typbasetype
                WHEN typtype = 'r' THEN (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
                WHEN typtype = 'm' THEN (
                    SELECT rngtypid FROM pg_range r WHERE (to_jsonb(r) ->> 'rngmultitypid')::oid = t.oid)
                WHEN typlen = -1 AND typstorage <> 'p' THEN nullif(typelem, 0) END::int8,
            'inner_sql', CASE
                WHEN typtype = 'd' THEN format_type(typbasetype, typtypmod)
                WHEN typtype = 'r' THEN (SELECT format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = t.oid) END,
            'labels', ARRAY(
                SELECT json_build_object(
                    'id', oid::int8, 'text', enumlabel, 'version', concat(e.xmin, '/', e.cmin),
                    'original', concat(e.xmin, '/', e.cmin) = ANY (births))
                FROM pg_enum e WHERE enumtypid = t.oid ORDER BY enumsortorder),
            'layout', (
                SELECT json_build_object(
                    'id', t.oid::int8, 'text', concat(array_agg(atttypid ORDER BY attnum)), 'version', '',
                    'original', coalesce(bool_and(concat(a.xmin, '/', a.cmin) = ANY (births)), true))
                FROM pg_attribute a WHERE attrelid = typrelid AND attnum > 0 HAVING typtype = 'c'),
            'fields', ARRAY(
                SELECT json_build_array(attname, format_type(atttypid, atttypmod), atttypid::int8) FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'extension', (
                SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e'))
        FROM used JOIN pg_type t ON t.oid = id JOIN pg_namespace n ON n.oid = typnamespace,
            -- The command that creates a type records its dependencies, and none that alters a label or a field does.
            LATERAL (
                SELECT ARRAY(
                    SELECT concat(d.xmin, '/', d.cmin) FROM pg_depend d
                    WHERE classid = 'pg_type'::regclass AND objid = t.oid)) AS made(births))
)::text
