package upgrade

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// describeSchemaSQL returns a line for each object of the walpost schema. It omits the
// order of columns, which ALTER TABLE cannot change.
const describeSchemaSQL = `
	WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'walpost'::regnamespace)
	SELECT concat_ws(' ', 'relation', relname, relkind, relpersistence, relreplident, reloptions, pg_get_indexdef(oid)) FROM relation
	UNION ALL
	SELECT concat_ws(' ', 'column', relname, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attstorage, attcompression,
		pg_get_expr(adbin, adrelid))
	FROM relation r JOIN pg_attribute ON attrelid = r.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
	WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped
	UNION ALL
	SELECT concat_ws(' ', 'constraint', conrelid::regclass, conname, pg_get_constraintdef(oid)) FROM pg_constraint
	WHERE connamespace = 'walpost'::regnamespace
	UNION ALL
	SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN relation r ON r.oid = tgrelid WHERE NOT tgisinternal
	UNION ALL
	SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'walpost'::regnamespace`

func describeSchema(t *testing.T, s *shop.Shop, database string) []string {
	t.Helper()
	rows, _ := s.PoolFor(database).Query(t.Context(), describeSchemaSQL)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(lines) == 0 {
		t.Fatalf("describe the walpost schema of database %s: %d lines, error %v", database, len(lines), err)
	}
	return lines
}

func TestMigratedSchemaEqualsANewSchema(t *testing.T) {
	t.Parallel()
	for _, method := range migrations {
		t.Run(method.name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Config = cleanupConfig
			stopRelay(t, s, startPrevious(t, s))
			method.apply(t, s)
			s.Relay()
			assertCleanupKeepsOnly(t, s)
			assertFormat(t, s, 2)
			s.Walpost(0, "init") // a second migration must be a no-op

			s.Exec(`CREATE DATABASE fresh`)
			s.Walpost(0, "init --slot fresh --postgres "+s.URLWith(rig.URLOptions{Database: "fresh"}))
			migrated, fresh := describeSchema(t, s, "postgres"), describeSchema(t, s, "fresh")
			for _, line := range slices.Concat(migrated, fresh) {
				if inMigrated, inFresh := slices.Contains(migrated, line), slices.Contains(fresh, line); inMigrated != inFresh {
					t.Errorf("in the migrated schema: %t, in a new schema: %t: %s", inMigrated, inFresh, line)
				}
			}
		})
	}
}

func TestFailedMigrationLeavesFormat1Usable(t *testing.T) {
	s := shop.Open(t, kafka)
	stopRelay(t, s, startPrevious(t, s))
	before := describeSchema(t, s, "postgres")
	// The trigger rejects the second DDL command of a transaction, so the first must be rolled back.
	s.Exec(`CREATE FUNCTION reject_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
			IF current_setting('test.ddl_seen', true) = 'on' THEN RAISE 'injected DDL failure'; END IF;
			PERFORM set_config('test.ddl_seen', 'on', false);
		END $$;
		CREATE EVENT TRIGGER reject_ddl ON ddl_command_end EXECUTE FUNCTION reject_ddl()`)
	s.Walpost(1, "init", "injected DDL failure")
	assertFormat(t, s, 1)
	if after := describeSchema(t, s, "postgres"); !slices.Equal(slices.Sorted(slices.Values(after)), slices.Sorted(slices.Values(before))) {
		t.Fatalf("the failed migration changed the schema from %q to %q", before, after)
	}
	s.Insert("a1")
	startPrevious(t, s)
	s.Expect("a1")
}
