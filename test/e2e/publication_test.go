package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const (
	publicationOptions = ` WITH (publish = 'insert', publish_via_partition_root = true)`
	plainOutbox        = `CREATE TABLE outbox (` + shop.Columns + `, n int, PRIMARY KEY (id))`
	partitionedOutbox  = `CREATE TABLE outbox (` + shop.Columns + `, n int, PRIMARY KEY (id, aggregate_id)) PARTITION BY LIST (aggregate_id);
		CREATE TABLE part_a PARTITION OF outbox FOR VALUES IN ('a'); CREATE TABLE part_b PARTITION OF outbox FOR VALUES IN ('b')`
	// toastlessColumns are too narrow to need a TOAST table.
	toastlessColumns = `id varchar(40), aggregate_type varchar(40), aggregate_id varchar(40), payload varchar(100)`

	createStaged = `CREATE TABLE staged (LIKE outbox INCLUDING ALL)`
	attachStaged = `ALTER TABLE outbox ATTACH PARTITION staged FOR VALUES IN ('c')`
	createNext   = `CREATE TABLE next (LIKE outbox INCLUDING ALL)`
	renameNext   = `ALTER TABLE outbox RENAME TO previous; ALTER TABLE next RENAME TO outbox`

	unloggedCause = "SET UNLOGGED and SET LOGGED"
	absenceCause  = `out of publication "walpost" for a time`
	attachedCause = "had rows when it was attached"
)

// catalogLayouts maps a name to the SQL that creates an outbox and its publication.
var catalogLayouts = map[string]string{
	"listed":      plainOutbox + `; CREATE PUBLICATION walpost FOR TABLE outbox` + publicationOptions,
	"partitioned": partitionedOutbox + `; CREATE PUBLICATION walpost FOR TABLE outbox` + publicationOptions,
	"all tables":  plainOutbox + `; CREATE PUBLICATION walpost FOR ALL TABLES` + publicationOptions,
	"schema":      plainOutbox + `; CREATE PUBLICATION walpost FOR TABLES IN SCHEMA public` + publicationOptions,
	"toastless":   `CREATE TABLE outbox (` + toastlessColumns + `); CREATE PUBLICATION walpost FOR ALL TABLES` + publicationOptions,
	"toastless with a sequence": `CREATE TABLE outbox (` + toastlessColumns + `, position bigserial);
		CREATE PUBLICATION walpost FOR ALL TABLES` + publicationOptions,
	"sequence":                      plainOutbox + `; ALTER TABLE outbox ADD position bigserial; CREATE PUBLICATION walpost FOR ALL TABLES` + publicationOptions,
	"listed with column grants":     plainOutbox + "; " + grantAllColumns + `; CREATE PUBLICATION walpost FOR TABLE outbox` + publicationOptions,
	"all tables with column grants": plainOutbox + "; " + grantAllColumns + `; CREATE PUBLICATION walpost FOR ALL TABLES` + publicationOptions,
	"missing value": plainOutbox + `; ALTER TABLE outbox ADD flag int DEFAULT 1;
		CREATE PUBLICATION walpost FOR ALL TABLES` + publicationOptions,
}

// insertInto returns an INSERT of an event whose key is the first letter of id. By convention, an id that
// ends in "-lost" does not reach the slot as an insert into the outbox, and one that ends in "-sent" does.
func insertInto(table, id string) string {
	return fmt.Sprintf(`INSERT INTO %s (id, aggregate_type, aggregate_id) VALUES ('%s', 'catalog', '%s')`, table, id, id[:1])
}

func unloggedPeriod(table, id string) []string {
	return []string{`ALTER TABLE ` + table + ` SET UNLOGGED`, insertInto("outbox", id), `ALTER TABLE ` + table + ` SET LOGGED`}
}

func inOneTransaction(statements ...string) []string { return []string{strings.Join(statements, "; ")} }

// catalogChange is a sequence of transactions that runs between two readings of the catalog.
type catalogChange struct {
	name, layout string
	minVersion   int
	transactions []string
	// cause is part of the expected gap's text, or empty if no gap is expected.
	cause string
}

var unpublishingChanges = []catalogChange{
	{"unlogged partition", "partitioned", 14, unloggedPeriod("part_a", "a-lost"), unloggedCause},
	{"unlogged in one transaction", "partitioned", 14, inOneTransaction(unloggedPeriod("part_a", "a-lost")...), unloggedCause},
	{"unlogged, then maintained", "partitioned", 14,
		append(unloggedPeriod("part_a", "a-lost"), `VACUUM FULL outbox`, `TRUNCATE outbox`, `ALTER TABLE outbox ADD extra int`), unloggedCause},
	{"unlogged, with a column change that rewrites nothing", "partitioned", 14,
		inOneTransaction(append([]string{`ALTER TABLE outbox ADD extra int`}, unloggedPeriod("part_a", "a-lost")...)...), unloggedCause},
	{"unlogged, then detached", "partitioned", 14, append(unloggedPeriod("part_a", "a-lost"), `ALTER TABLE outbox DETACH PARTITION part_a`), unloggedCause},
	{"new partition unlogged in its creating transaction", "partitioned", 14, append(inOneTransaction(append(
		[]string{`CREATE TABLE part_c PARTITION OF outbox FOR VALUES IN ('c')`}, unloggedPeriod("part_c", "c-lost")...)...), `VACUUM FULL part_c`), unloggedCause},
	{"new partition created unlogged", "partitioned", 14, []string{`CREATE UNLOGGED TABLE part_c PARTITION OF outbox FOR VALUES IN ('c')`,
		insertInto("outbox", "c-lost"), `ALTER TABLE part_c SET LOGGED`}, unloggedCause},
	{"unlogged under ALL TABLES", "all tables", 14, unloggedPeriod("outbox", "a-lost"), unloggedCause},
	{"unlogged, then retyped without a rewrite", "all tables", 14,
		append(unloggedPeriod("outbox", "a-lost"), `ALTER TABLE outbox ALTER event_type TYPE varchar`), unloggedCause},
	{"unlogged with SET NOT NULL", "all tables", 14,
		inOneTransaction(append([]string{`ALTER TABLE outbox ALTER payload SET NOT NULL`}, unloggedPeriod("outbox", "a-lost")...)...), unloggedCause},
	{"unlogged with a missing value to clear", "missing value", 14, inOneTransaction(unloggedPeriod("outbox", "a-lost")...), unloggedCause},
	{"unlogged, then retyped, with a sequence", "sequence", 15,
		append(unloggedPeriod("outbox", "a-lost"), `ALTER TABLE outbox ALTER n TYPE bigint`), unloggedCause},
	{"unlogged without a TOAST table", "toastless", 14, unloggedPeriod("outbox", "a-lost"), "no TOAST table"},
	{"detached and attached again", "partitioned", 14, []string{`ALTER TABLE outbox DETACH PARTITION part_a`, insertInto("part_a", "a-lost"),
		`DELETE FROM part_a`, `ALTER TABLE outbox ATTACH PARTITION part_a FOR VALUES IN ('a')`}, "detached and attached again"},
	{"attached with rows", "partitioned", 14, []string{createStaged, insertInto("staged", "c-lost"), attachStaged}, attachedCause},
	{"attached with rows in one transaction", "partitioned", 14, inOneTransaction(createStaged, insertInto("staged", "c-lost"), attachStaged), attachedCause},
	{"attached with rows, then rewritten", "partitioned", 14,
		[]string{createStaged, insertInto("staged", "c-lost"), attachStaged, `ALTER TABLE outbox ALTER n TYPE bigint`}, attachedCause},
	{"attached after an unlogged load", "partitioned", 14, []string{`CREATE UNLOGGED TABLE staged (LIKE outbox)`,
		insertInto("staged", "c-lost"), `ALTER TABLE staged SET LOGGED`, attachStaged}, attachedCause},
	{"attached with rows in a subpartition", "partitioned", 14, []string{createStaged + ` PARTITION BY HASH (id);
		CREATE TABLE staged_0 PARTITION OF staged FOR VALUES WITH (MODULUS 1, REMAINDER 0)`, insertInto("staged", "c-lost"), attachStaged}, attachedCause},
	{"moved to another schema and back", "schema", 15, []string{`ALTER TABLE outbox SET SCHEMA other`, insertInto("other.outbox", "a-lost"),
		`ALTER TABLE other.outbox SET SCHEMA public`}, absenceCause},
	{"schema removed and added again", "schema", 15, []string{`ALTER PUBLICATION walpost DROP TABLES IN SCHEMA public`, insertInto("outbox", "a-lost"),
		`ALTER PUBLICATION walpost ADD TABLES IN SCHEMA public`}, absenceCause},
	{"row filter set and removed", "listed", 15, []string{`ALTER PUBLICATION walpost SET TABLE outbox WHERE (false)`, insertInto("outbox", "a-lost"),
		`ALTER PUBLICATION walpost SET TABLE outbox`}, absenceCause},
	{"column list set and removed", "listed", 15,
		[]string{`ALTER PUBLICATION walpost SET TABLE outbox (id)`, `ALTER PUBLICATION walpost SET TABLE outbox`}, absenceCause},
	{"outbox was a partition of another table", "all tables", 14, []string{`CREATE TABLE parent (LIKE outbox) PARTITION BY LIST (aggregate_id);
		ALTER TABLE parent ATTACH PARTITION outbox DEFAULT`, `ALTER TABLE parent DETACH PARTITION outbox`}, "under another name"},
	{"publication renamed and back", "listed", 14,
		[]string{`ALTER PUBLICATION walpost RENAME TO other`, `ALTER PUBLICATION other RENAME TO walpost`}, `of publication "walpost" were set`},
	{"EXCEPT", "all tables", 19, []string{`ALTER PUBLICATION walpost SET ALL TABLES EXCEPT (TABLE outbox)`, insertInto("outbox", "a-lost")}, "EXCEPT clause"},
	{"EXCEPT set and removed", "all tables", 19, []string{`ALTER PUBLICATION walpost SET ALL TABLES EXCEPT (TABLE outbox)`, insertInto("outbox", "a-lost"),
		`ALTER PUBLICATION walpost SET ALL TABLES; SELECT pg_stat_force_next_flush()`}, "EXCEPT clause and removed again"},
	{"swapped in before it was published", "listed", 14, []string{createNext + "; " + renameNext, insertInto("outbox", "a-lost"), `DELETE FROM outbox`,
		`ALTER PUBLICATION walpost ADD TABLE outbox`, `ALTER TABLE outbox OWNER TO pg_monitor`}, absenceCause},
	{"swapped out after it was unpublished", "listed", 14, []string{`ALTER PUBLICATION walpost DROP TABLE outbox`, insertInto("outbox", "a-lost"),
		createNext + `; ALTER PUBLICATION walpost ADD TABLE next; ` + renameNext}, absenceCause},
	{"swapped in with rows", "listed", 14,
		inOneTransaction(createNext, insertInto("next", "a-lost"), `ALTER PUBLICATION walpost ADD TABLE next`, renameNext), attachedCause},
}

var maintenanceTransactions = []string{
	insertInto("outbox", "a-sent"), `VACUUM outbox`, `VACUUM FULL outbox`, `REINDEX TABLE outbox`, `ANALYZE outbox`, `TRUNCATE outbox`,
	`GRANT SELECT ON outbox TO pg_monitor`, `ALTER TABLE outbox OWNER TO pg_monitor`, `CREATE INDEX ON outbox (created_at)`,
	`ALTER TABLE outbox ADD extra text DEFAULT 'x'`, `ALTER TABLE outbox DROP extra`,
	`ALTER TABLE outbox RENAME TO renamed`, `ALTER TABLE renamed RENAME TO outbox`,
	`BEGIN; ALTER TABLE outbox ALTER n TYPE numeric; ROLLBACK`, `VACUUM FREEZE`, `VACUUM FULL pg_class, pg_attribute, pg_depend, pg_inherits, pg_publication`,
}

var harmlessChanges = []catalogChange{
	{"maintenance of partitions", "partitioned", 14, append([]string{`CLUSTER part_a USING part_a_pkey`, `ALTER TABLE part_a SET TABLESPACE spare`,
		`CREATE TABLE unrelated (); ALTER PUBLICATION walpost ADD TABLE unrelated`}, maintenanceTransactions...), ""},
	{"maintenance under ALL TABLES", "all tables", 14,
		append([]string{`CLUSTER outbox USING outbox_pkey`, `ALTER TABLE outbox SET TABLESPACE spare`}, maintenanceTransactions...), ""},
	{"maintenance in a published schema", "schema", 15, maintenanceTransactions, ""},
	{"retyped partitions", "partitioned", 14, []string{`CREATE TABLE part_c PARTITION OF outbox FOR VALUES IN ('c')`, insertInto("outbox", "c-sent"),
		`ALTER TABLE outbox ALTER n TYPE bigint`, `ALTER TABLE outbox ALTER n SET DEFAULT 1`, `VACUUM FULL outbox`}, ""},
	{"retyped to the same type", "all tables", 14, []string{`ALTER TABLE outbox ALTER n TYPE int USING n + 1`}, ""},
	{"first column retyped", "listed", 14, []string{`ALTER TABLE outbox ALTER id TYPE varchar(100)`}, ""},
	{"volatile default", "partitioned", 14, []string{`ALTER TABLE outbox ADD sample float8 DEFAULT random()`}, ""},
	{"volatile default, dropped again", "all tables", 14,
		[]string{`ALTER TABLE outbox ADD sample float8 DEFAULT random()`, `ALTER TABLE outbox DROP sample`}, ""},
	{"REPACK", "all tables", 19, []string{insertInto("outbox", "a-sent"), `REPACK outbox`, `REPACK (CONCURRENTLY) outbox`}, ""},
	{"TOAST table added", "toastless", 14, []string{`ALTER TABLE outbox ADD note text`}, ""},
	{"rewritten without a TOAST table, with a sequence", "toastless with a sequence", 15, []string{`VACUUM FULL outbox`, `TRUNCATE outbox`}, ""},
	{"new partitions", "partitioned", 14, []string{
		`CREATE TABLE part_d PARTITION OF outbox FOR VALUES IN ('d'); ` + insertInto("outbox", "d-sent"),
		createStaged, attachStaged, insertInto("outbox", "c-sent")}, ""},
	{"attached partition rewritten", "partitioned", 15, []string{createStaged, attachStaged, insertInto("outbox", "c-sent"), `VACUUM FULL outbox`}, ""},
	{"partition created, attached and written in one transaction", "partitioned", 14,
		append(inOneTransaction(createStaged, attachStaged, insertInto("outbox", "c-sent")), insertInto("outbox", "c2-sent")), ""},
	{"old partitions removed", "partitioned", 14, []string{insertInto("outbox", "a-sent"), `DROP TABLE part_a`,
		`ALTER TABLE outbox DETACH PARTITION part_b CONCURRENTLY`, `ALTER TABLE part_b SET UNLOGGED`}, ""},
	{"listed table moved to another schema and back", "listed", 14,
		[]string{`ALTER TABLE outbox SET SCHEMA other`, insertInto("other.outbox", "a-sent"), `ALTER TABLE other.outbox SET SCHEMA public`}, ""},
	{"unrelated table under EXCEPT", "all tables", 19, []string{`CREATE TABLE unrelated ();
		ALTER PUBLICATION walpost SET ALL TABLES EXCEPT (TABLE unrelated); SELECT pg_stat_force_next_flush()`}, ""},
	{"swap", "listed", 14, []string{createNext + `; ALTER PUBLICATION walpost ADD TABLE next; ` + renameNext, insertInto("outbox", "a-sent")}, ""},
	{"swap prepared earlier", "listed", 14, []string{createNext, `ALTER PUBLICATION walpost ADD TABLE next`, renameNext, insertInto("outbox", "a-sent")}, ""},
	{"swap in a published schema", "schema", 15, []string{createNext + "; " + renameNext + `; DROP TABLE previous`, insertInto("outbox", "a-sent")}, ""},
	{"recreated under ALL TABLES", "all tables", 14, []string{`DROP TABLE outbox`, plainOutbox, insertInto("outbox", "a-sent")}, ""},
}

// runCatalogChanges applies each change to a new outbox while no relay runs, and asks `recover` for the gap.
func runCatalogChanges(t *testing.T, version int, changes []catalogChange) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{BinDir: rig.PostgresBinDir(t, version), Settings: map[string]string{"allow_in_place_tablespaces": "on"}})
	s.Exec(`CREATE TABLESPACE spare LOCATION ''`)
	s.Exec(`CREATE SCHEMA other; ` + catalogLayouts["listed"])
	withSlot(t, s)
	for _, change := range changes {
		if s.Version < change.minVersion {
			continue
		}
		s.Exec(`DROP PUBLICATION walpost; DROP SCHEMA public CASCADE; CREATE SCHEMA public; ` + catalogLayouts[change.layout])
		if s.Version >= 19 {
			s.Exec(`SELECT pg_stat_force_next_flush()`)
		}
		s.Walpost(0, "recover --accept-gap --yes")
		for _, sql := range change.transactions {
			s.Exec(sql)
		}
		// pgoutput itself confirms that the change loses the events that it claims to lose, and no others.
		if script := strings.Join(change.transactions, ";"); strings.Contains(script, "-lost") || strings.Contains(script, "-sent") {
			decoded := rig.Value[string](s.Postgres, `SELECT coalesce(string_agg(encode(data, 'escape'), ''), '')
				FROM pg_logical_slot_peek_binary_changes('walpost', NULL, NULL, 'proto_version', '1', 'publication_names', 'walpost')`)
			if strings.Contains(decoded, "-lost") || strings.Count(decoded, "-sent") != strings.Count(script, "-sent") {
				t.Errorf("%s: unexpected events in the slot: %s", change.name, decoded)
			}
		}
		result := s.Command("recover", "--accept-gap").Run(t)
		output := result.Stdout + result.Stderr
		if expected := cmp.Or(change.cause, "no gap"); !strings.Contains(output, expected) {
			t.Errorf("%s: expected %q in: %s", change.name, expected, output)
		}
	}
}

func TestEveryWayOfLeavingThePublicationIsAGap(t *testing.T) {
	runCatalogChanges(t, rig.PostgresVersion(t), unpublishingChanges)
}

func TestMaintenanceWhileNoRelayRunsIsNoGap(t *testing.T) {
	runCatalogChanges(t, rig.PostgresVersion(t), harmlessChanges)
}

func TestPostgres14LosesRowsOfATableThatWasEmptiedAndAttached(t *testing.T) {
	var changes []catalogChange
	for _, sql := range []string{`DELETE FROM staged`, `TRUNCATE staged`} {
		transactions := []string{createStaged, insertInto("staged", "c0"), sql, attachStaged, insertInto("outbox", "c-lost")}
		changes = append(changes, catalogChange{sql, "partitioned", 14, transactions, attachedCause})
	}
	runCatalogChanges(t, 14, changes)
}

func openPartitionedOutbox(t *testing.T, opts rig.PostgresOptions) *shop.Shop {
	t.Helper()
	s := shop.Bare(t, kafka, opts)
	s.Exec(catalogLayouts["partitioned"])
	return s
}

// waitUntilLeafIsStored waits until the leader has stored the table as a checked leaf, which it does only without a gap.
func waitUntilLeafIsStored(t *testing.T, s *shop.Shop, table string) {
	t.Helper()
	rig.Eventually(t, "the fingerprint of "+table, func() bool {
		return rig.Value[bool](s.Postgres, `SELECT coalesce(leaf->>'s' = reltoastrelid::text AND NOT leaf ? 'u', false)
			FROM walpost.slots, pg_class, jsonb_extract_path(sources, 'tables', '0', 'fingerprint', 'leaves', oid::text) leaf WHERE relname = $1`, table)
	})
}

func TestUnloggedAndAttachedPartitionsAreReportedWhileRunningAndResent(t *testing.T) {
	s := openPartitionedOutbox(t, rig.PostgresOptions{})
	relay := s.Relay()
	s.Exec(`ALTER TABLE part_a SET UNLOGGED; ` + s.InsertSQL("a1") + `; ALTER TABLE part_a SET LOGGED`)
	relay.WaitUnready(unloggedCause)
	equal(t, "walpost_gap", relay.Metric("walpost_gap", "kind=table_unpublished"), 1)
	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()

	s.Exec(createStaged + "; " + strings.Replace(s.InsertSQL("c1"), "outbox", "staged", 1))
	s.Exec(attachStaged)
	relay.WaitUnready(attachedCause)
	equal(t, "walpost_gap", relay.Metric("walpost_gap", "kind=partition_attached"), 1)
	// Postgres 14 leaves c2 out of a stream that has seen a write to the table before it was attached.
	s.Insert("c2", "b1")
	shop.Mentions(t, strings.Join(rig.IDs(s.Delivered()), " "), "b1")
	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()
	s.Insert("c3")
	equal(t, "distinct events", len(shop.Firsts(s.Delivered())), 5)
}

func TestMaintenanceAndSwapWhileRunningAreNoGap(t *testing.T) {
	s := openPartitionedOutbox(t, rig.PostgresOptions{})
	relay := s.Relay()
	for _, sql := range maintenanceTransactions[1:] {
		s.Exec(sql)
	}
	s.Exec(`ALTER TABLE outbox ALTER n TYPE bigint`)
	waitUntilLeafIsStored(t, s, "part_a")

	// The reading does not wait for DDL: a new partition is stored while another one is locked.
	s.Exec(createStaged + "; " + attachStaged)
	s.Insert("c1")
	migration := s.Begin()
	migration.Exec(`LOCK TABLE part_a`)
	waitUntilLeafIsStored(t, s, "staged")
	migration.Rollback()

	s.Exec(s.InsertSQL("a1") + "; " + createNext + `; ALTER PUBLICATION walpost ADD TABLE next; ` + renameNext + "; " + s.InsertSQL("a2"))
	waitUntilLeafIsStored(t, s, "outbox")
	s.Exec(`DROP TABLE previous`)
	s.Insert("a3")
	s.Expect("c1", "a1", "a2", "a3")
	rig.Consistently(t, 3*time.Second, "readiness", relay.Ready)
}

func TestTableUnderExceptFailsCheckAndTheRepairKeepsOtherExclusions(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{BinDir: rig.PostgresBinDir(t, 19)}).WithOutbox()
	s.Exec(`CREATE TABLE second (LIKE outbox); CREATE TABLE secret (); CREATE TABLE private ();
		CREATE PUBLICATION walpost FOR ALL TABLES EXCEPT (TABLE outbox, secret, second, private), ALL SEQUENCES` + publicationOptions)
	s.Config = "tables: [outbox, second]"
	repair := `ALTER PUBLICATION "walpost" SET ALL TABLES EXCEPT (TABLE ONLY public.second, ONLY public.secret, ONLY public.private), ALL SEQUENCES;`
	s.Walpost(1, "check", "has an EXCEPT clause, so it does not publish table public.outbox", repair)
	s.Exec(`ALTER PUBLICATION walpost SET ALL TABLES EXCEPT (TABLE secret, private), ALL SEQUENCES`)
	relay := s.Relay()

	s.Exec(`ALTER PUBLICATION walpost SET ALL TABLES EXCEPT (TABLE outbox, secret, second, private), ALL SEQUENCES; SELECT pg_stat_force_next_flush()`)
	s.Insert("a1")
	relay.WaitUnready("EXCEPT clause")
	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()
	s.Insert("a2")
	s.Expect("a1", "a2")
	equal(t, "exclusions", rig.Value[string](s.Postgres, `SELECT string_agg(prrelid::regclass::text, ' ' ORDER BY prrelid)
		FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prexcept AND puballsequences`), "secret private")
	rig.Consistently(t, 3*time.Second, "readiness", relay.Ready)
}

func TestPartitionsCapturedByADebeziumConfigAreFingerprinted(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, payload jsonb) PARTITION BY LIST (aggregateid);
		CREATE TABLE part_a PARTITION OF outbox FOR VALUES IN ('a'); CREATE TABLE part_b PARTITION OF outbox FOR VALUES IN ('b');
		CREATE TABLE part_c PARTITION OF outbox FOR VALUES IN ('c'); CREATE PUBLICATION walpost FOR TABLE part_a, part_b, part_c`)
	s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')`)
	connector := filepath.Join(t.TempDir(), "connector.json")
	if err := os.WriteFile(connector, []byte(`{"name": "partitions", "config": {
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput", "topic.prefix": "shop",
		"slot.name": "walpost", "publication.name": "walpost", "table.include.list": "public.part_.*", "snapshot.mode": "no_data",
		"key.converter": "org.apache.kafka.connect.storage.StringConverter", "value.converter": "org.apache.kafka.connect.storage.StringConverter",
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Stop(s.Relay("--debezium", connector))
	s.Exec(`DROP TABLE part_c; TRUNCATE outbox`)
	s.Walpost(0, "recover --accept-gap --debezium "+connector, "no gap")
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE part_a`)
	s.Launch("--debezium", connector).WaitUnready("partition part_a of table public.outbox was " + absenceCause)
}

func TestFingerprintOfAThousandPartitionsIsCompact(t *testing.T) {
	s := openPartitionedOutbox(t, rig.PostgresOptions{Settings: map[string]string{"max_locks_per_transaction": "256"}})
	s.Exec(`DO $$ BEGIN FOR i IN 1..998 LOOP EXECUTE format('CREATE TABLE part_%s PARTITION OF outbox FOR VALUES IN (%L)', i, i); END LOOP; END $$`)
	relay := s.Relay()
	s.Exec(`ALTER TABLE part_500 SET UNLOGGED; ALTER TABLE part_500 SET LOGGED`)
	relay.WaitUnready("partition part_500 of table public.outbox was rewritten")
	if size := rig.Value[int](s.Postgres, `SELECT length(sources::text) FROM walpost.slots`); size > 50_000 {
		t.Fatalf("the stored sources have %d bytes, expected at most 50,000", size)
	}
}
