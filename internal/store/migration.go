package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/walpost/walpost/replication"
)

// MigrationSQL takes the schema from format 1 to format 2. It is one statement, so it is
// atomic however a DBA runs it, and running it again does nothing.
//
// It reads no outbox. It leaves a baseline for each table, which the leader's cleanup
// carries out, and the rows that format 1 kept from cleanup as entries of kind held.
var MigrationSQL = `DO $$ -- Migrate the walpost schema from format 1 to format 2
DECLARE
    statement text;
BEGIN
LOCK walpost.slots;
IF (SELECT max(version) FROM walpost.format) <> 1 THEN RETURN; END IF;
` + strings.Join(format2TablesSQL, ";\n") + `;
-- The new tables get the owner and the grants of walpost.slots.
FOR statement IN
    SELECT format('GRANT %s ON walpost.%I TO %s', privilege_type, name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl), unnest('{deliveries,broker_positions}'::text[]) name
    WHERE oid = 'walpost.slots'::regclass AND grantee <> relowner
    UNION ALL
    SELECT format('ALTER TABLE walpost.%I OWNER TO %s', name, relowner::regrole)
    FROM pg_class, unnest('{deliveries,broker_positions}'::text[]) name WHERE oid = 'walpost.slots'::regclass
LOOP
    EXECUTE statement;
END LOOP;
-- Format 1 proves nothing about a table while a slot has a gap, or a floor whose rows are not listed.
INSERT INTO walpost.deliveries (slot, outbox, kind)
SELECT slot, t.oid, CASE WHEN gap IS NULL AND (cleanup_floor IS NULL OR EXISTS (
        SELECT FROM walpost.holds h WHERE (h.outbox, h.slot, h.part, h.fence) = (t.oid, s.slot, 0::oid, cleanup_floor::text::int8)))
    THEN '` + string(ImportRows) + `' ELSE '` + string(AssumeRows) + `' END
FROM walpost.slots s, jsonb_to_recordset(CASE jsonb_typeof(sources->'tables') WHEN 'array' THEN sources->'tables' END) t(oid oid)
WHERE NOT sources ? 'stage';
-- Held are the listed digests of ids, and the partitions that may have been attached with rows and were not listed.
-- So is any partition that is not known by now.
INSERT INTO walpost.deliveries (slot, outbox, kind, ids)
SELECT slot, outbox, '` + kindHeld + `', array_agg(name) FROM (
    SELECT b.slot, b.outbox, name, row_number() OVER () / 2000 AS batch FROM walpost.deliveries b, LATERAL (
        SELECT encode(digest, 'hex') FROM walpost.held_rows h WHERE h.outbox = b.outbox
        UNION ALL
        (WITH RECURSIVE tree(oid) AS (SELECT b.outbox UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
         SELECT 'known ' || oid FROM tree)
        UNION ALL
        (WITH RECURSIVE tree(oid, attached_by) AS (
            SELECT b.outbox, '{}'::xid[] UNION ALL
            SELECT inhrelid, attached_by || i.xmin FROM pg_inherits i JOIN tree ON inhparent = tree.oid)
         SELECT concat('partition ', tree.oid, CASE WHEN NOT is_older THEN ' ' || a.xmin END)
         FROM tree JOIN pg_attribute a ON attrelid = tree.oid AND attname = 'tableoid',
              LATERAL (SELECT bool_or(age(x) < age(a.xmin)) FROM unnest(attached_by) x) o(is_older)
         WHERE tree.oid <> b.outbox AND NOT EXISTS (SELECT FROM walpost.holds h WHERE (h.outbox, h.part) = (b.outbox, tree.oid)))) held(name)
    WHERE b.kind = '` + string(ImportRows) + `') numbered
GROUP BY slot, outbox, batch;
DROP TABLE walpost.holds, walpost.held_rows, walpost.horizons;
DROP INDEX IF EXISTS walpost.dead_letters_open_key, walpost.dead_letters_dead_key;
ALTER TABLE walpost.slots RENAME stopped_lsn TO delivered_lsn;
ALTER TABLE walpost.slots DROP cleanup_floor, ADD logging boolean NOT NULL DEFAULT false, ADD row_counts jsonb, ADD last_event_at timestamptz;
UPDATE walpost.slots SET logging = NOT sources ? 'stage', holder = CASE WHEN delivered_lsn IS NULL THEN holder ELSE '' END;
UPDATE walpost.format SET version = 2;
END $$`

// heldSQL is the condition that format 1 kept row o from cleanup: by the digest of its id,
// by its partition, or by the transaction that created and attached its partition. The
// import of a polled table's marked rows has no list, and holds nothing.
func (t LoggedTable) heldSQL() string {
	names := "SELECT unnest(ids) FROM walpost.deliveries WHERE " + t.entriesWhere(kindHeld)
	isListed := func(name string) string {
		return "EXISTS (SELECT FROM (" + names + ") held(name) WHERE held.name = " + name + ")"
	}
	return "(" + strings.Join([]string{
		isListed("encode(substr(sha256(" + clientBytesSQL(t.idSQL("o")) + "), 1, 12), 'hex')"),
		isListed("concat('partition ', o.tableoid)"), isListed("concat('partition ', o.tableoid, ' ', o.xmin)"),
		"EXISTS (" + names + ") AND NOT " + isListed("concat('known ', o.tableoid)"),
	}, " OR ") + ")"
}

// checkpointColumn names the column of the write-ahead checkpoint. Format 1 has one that
// its own binaries set only at a clean stop, and read in the same way.
func (s Store) checkpointColumn() string {
	if s.Format == 1 {
		return "stopped_lsn"
	}
	return "delivered_lsn"
}

// HasFormat1Leader reports whether a binary that knows only format 1 streams a slot of
// this schema. It could not reconnect after the migration.
func HasFormat1Leader(ctx context.Context, db *replication.DB) (found bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM walpost.slots JOIN pg_replication_slots ON slot_name = slot WHERE active AND holder <> '' AND stopped_lsn IS NULL)`).Scan(&found)
	if err != nil {
		return false, fmt.Errorf("read walpost.slots: %w", err)
	}
	return found, nil
}
