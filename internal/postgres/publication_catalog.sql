-- Returns a Catalog as JSON. $1 is the publication's OID and $2 the table's. $3 and $4 are the OID
-- and Leaf.Storage of each stored leaf. expandCatalogSQL replaces the placeholders in braces.
-- Functions such as pg_partition_tree and pg_get_publication_tables are avoided: they lock tables
-- and do not use the statement's snapshot.
WITH RECURSIVE
snapshot AS (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8 & 4294967295 AS next_xid),
-- to_jsonb reads the columns that only newer servers have.
entries AS (
    SELECT r.oid, r.prrelid, {command r} AS written, coalesce((j->>'prexcept')::bool, false) AS excluded,
           j->>'prqual' IS NOT NULL AS has_row_filter, j->>'prattrs' IS NOT NULL AS has_column_list
    FROM pg_publication_rel r, to_jsonb(r) j WHERE r.prpubid = $1),
-- Like get_partition_ancestors, both walks stop at a partition that is being detached concurrently.
ancestry(oid, depth, attached_xid) AS (
    SELECT $2::oid, 0, 0::int8
    UNION ALL
    SELECT i.inhparent, depth + 1, i.xmin::text::int8
    FROM ancestry JOIN pg_class c ON c.oid = ancestry.oid JOIN pg_inherits i ON i.inhrelid = c.oid
    WHERE c.relispartition AND NOT i.inhdetachpending),
tree(oid, parent, depth, attached) AS (
    SELECT $2::oid, 0::oid, 0, NULL::json
    UNION ALL
    SELECT i.inhrelid, i.inhparent, depth + 1, {command i}
    FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid WHERE NOT i.inhdetachpending)
SELECT json_build_object(
    'Name', n.nspname || '.' || t.relname,
    'NextXID', next_xid,
    'Created', (SELECT {command a} FROM pg_attribute a WHERE a.attrelid = t.oid AND a.attnum = -1),
    'Named', (SELECT {command y} FROM pg_type y WHERE y.oid = t.reltype),
    'Altered', {command t},
    'Partitioned', t.relkind = 'p',
    'AllTables', p.puballtables,
    'AllSequences', to_jsonb(p)->'puballsequences',
    'ViaRoot', p.pubviaroot,
    'CanPublishParent', p.puballtables OR EXISTS (SELECT FROM {schema_entries} s WHERE s.pnpubid = p.oid)
        OR EXISTS (SELECT FROM entries e JOIN pg_class c ON c.oid = e.prrelid WHERE c.relkind = 'p' AND c.oid <> t.oid),
    'Exclusions', (
        SELECT json_agg(json_build_object('OID', c.oid::int8, 'SQL', format('%I.%I', s.nspname, c.relname)) ORDER BY c.oid)
        FROM entries e JOIN pg_class c ON c.oid = e.prrelid JOIN pg_namespace s ON s.oid = c.relnamespace WHERE e.excluded),
    'Ancestry', (
        SELECT json_agg(json_build_object(
            'OID', c.oid::int8, 'ChildAttachedXID', attached_xid,
            'Entry', e.oid::int8, 'EntryWritten', e.written, 'HasRowFilter', e.has_row_filter, 'HasColumnList', e.has_column_list,
            'SchemaEntry', (SELECT s.oid::int8 FROM {schema_entries} s WHERE s.pnpubid = p.oid AND s.pnnspid = c.relnamespace),
            'SchemaSet', (SELECT {command d} FROM pg_depend d
                          WHERE d.classid = c.tableoid AND d.objid = c.oid AND d.objsubid = 0 AND d.refclassid = n.tableoid)
        ) ORDER BY depth)
        FROM ancestry JOIN pg_class c USING (oid) LEFT JOIN entries e ON e.prrelid = c.oid AND NOT e.excluded),
    'Columns', (
        SELECT json_agg(json_build_object(
            'Number', a.attnum, 'Written', {command a}, 'HasGrants', a.attacl IS NOT NULL,
            'Type', CASE WHEN NOT a.attisdropped THEN (hashtext(row(a.atttypid, a.atttypmod)::text) | 1)::int8 & 4294967295 END,
            'Options', hashtext(a.attoptions::text)::int8 & 4294967295,
            'Definition', hashtext(row(a.attname, a.attnotnull, a.atthasdef, a.atthasmissing, a.attidentity, a.attstorage,
                                       a.attcompression, a.attstattarget, a.attacl)::text)::int8 & 4294967295))
        FROM pg_attribute a WHERE a.attrelid = t.oid AND a.attnum > 0),
    'Sequence', (
        SELECT json_build_object('file', c.relfilenode::int8, 'version', (q.xmin::text::int8 + d.xmin::text::int8) & 4294967295)
        FROM pg_depend d JOIN pg_sequence q ON q.seqrelid = d.objid JOIN pg_class c ON c.oid = q.seqrelid
        WHERE d.refclassid = t.tableoid AND d.refobjid = t.oid AND d.classid = t.tableoid AND d.deptype IN ('a', 'i')
          AND t.relkind = 'r' AND current_setting('server_version_num')::int >= 150000
        ORDER BY c.oid LIMIT 1),
    'Entries', CASE WHEN p.puballtables AND current_setting('server_version_num')::int >= 190000 THEN (
        SELECT json_build_object('Enabled', true, 'OIDs', json_agg(oid::int8)) FROM pg_publication_rel) END,
    'Relations', (
        SELECT json_strip_nulls(json_agg(json_build_object(
            'OID', c.oid::int8, 'Parent', parent::int8, 'Name', c.relname, 'IsLeaf', c.relkind = 'r',
            'Detached', nullif(depth IS NULL, false), 'Attached', attached,
            'File', c.relfilenode::int8, 'Toast', c.reltoastrelid::int8, 'Entry', e.oid::int8,
            'History', CASE WHEN c.relkind = 'r' AND stored.storage IS DISTINCT FROM coalesce(nullif(c.reltoastrelid, 0), c.relfilenode) THEN (
                SELECT json_build_object(
                    'Created', {command created}, 'Altered', {command c}, 'Unlogged', c.relpersistence <> 'p',
                    'ToastCreated', {command toast}, 'ToastLinked', {command link},
                    'CreatedAsPartition', c.relispartition AND created.xmax::text = '0' AND EXISTS (
                        SELECT FROM pg_attribute a
                        WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.xmin = created.xmin AND a.cmin = created.cmin AND a.xmax::text = '0'),
                    'OldestColumnXID', CASE WHEN depth IS NULL THEN (
                        SELECT a.xmin::text::int8 FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                        ORDER BY (next_xid - a.xmin::text::int8) & 4294967295 DESC LIMIT 1) END,
                    'IndexSwappedFirst', link.xmax::text = '0' AND EXISTS (
                        SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
                        WHERE i.indrelid = c.oid AND x.xmin = link.xmin AND x.xmax::text = '0'
                          AND x.cmin::text::int8 > toast.cmin::text::int8 AND x.cmin::text::int8 < link.cmin::text::int8))
                FROM pg_attribute created
                LEFT JOIN pg_attribute toast ON toast.attrelid = c.reltoastrelid AND toast.attnum = -1
                LEFT JOIN pg_depend link ON link.classid = c.tableoid AND link.objid = c.reltoastrelid AND link.deptype = 'i'
                WHERE created.attrelid = c.oid AND created.attnum = -1) END
        ) ORDER BY depth, c.oid))
        FROM tree FULL JOIN unnest($3::oid[], $4::oid[]) stored(oid, storage) USING (oid)
        JOIN pg_class c USING (oid) LEFT JOIN entries e ON e.prrelid = c.oid AND NOT e.excluded))
FROM snapshot, pg_publication p, pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
WHERE p.oid = $1 AND t.oid = $2 AND t.relkind IN ('r', 'p')
