package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const swapTopicAndKeySQL = `ALTER TABLE outbox RENAME aggregate_id TO swap; ALTER TABLE outbox RENAME aggregate_type TO aggregate_id;
	ALTER TABLE outbox RENAME swap TO aggregate_type;`

// formatPositionalInsert returns an INSERT that names no column, and so survives any rename.
func formatPositionalInsert(s *shop.Shop, id string) string {
	return fmt.Sprintf(`INSERT INTO outbox VALUES ('%s', '%s', '%s', 'Placed', '"%[1]s"', NULL, '2024-03-01 00:00:00Z');`, id, s.Aggregate, id[:1])
}

// assertPositionalRecords waits for the events of formatPositionalInsert in topic, and checks every part of each.
func assertPositionalRecords(t *testing.T, topic string, ids ...string) {
	t.Helper()
	records := kafka.WaitIDs(t, ids, topic)
	shop.InOrder(t, shop.Firsts(records), ids)
	for _, r := range records {
		id := rig.Header(r, "id")
		got := fmt.Sprintf("%s %s %s %s", r.Key, r.Value, rig.Header(r, "type"), rig.Header(r, "occurred_at"))
		equal(t, "record "+id, got, fmt.Sprintf("%s %q Placed 2024-03-01T00:00:00Z", id[:1], id))
	}
}

// extractYAML returns the mapping that a remedy prints, up to its last indented line.
func extractYAML(t *testing.T, remedy string) string {
	t.Helper()
	lines := strings.Split(remedy, "\n")
	start := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "mapping:" })
	if start < 0 {
		t.Fatalf("no YAML in:\n%s", remedy)
	}
	indentation, end := strings.TrimSuffix(lines[start], "mapping:")+"  ", start+1
	for end < len(lines) && strings.HasPrefix(lines[end], indentation) {
		end++
	}
	return strings.Join(lines[start:end], "\n") + "\n"
}

func TestMigrationsDoNotChangeThePinnedMapping(t *testing.T) {
	migrations := []string{
		swapTopicAndKeySQL,
		`ALTER TABLE outbox RENAME aggregate_type TO customer; ALTER TABLE outbox RENAME aggregate_id TO kind;`,
		`ALTER TABLE outbox ADD event_id text, ADD topic text, ADD partition_key text DEFAULT 'other', ADD occurred_at timestamptz DEFAULT now();`,
		`ALTER TABLE outbox RENAME customer TO client; ALTER TABLE outbox DROP topic;`,
		`ALTER TABLE outbox RENAME id TO uid; ALTER TABLE outbox RENAME payload TO body;
		 ALTER TABLE outbox RENAME event_type TO name; ALTER TABLE outbox RENAME created_at TO written;`,
	}
	for _, state := range []string{"running", "stopped"} {
		t.Run(state, func(t *testing.T) {
			s := shop.Open(t, kafka)
			relay := s.Relay()
			if state == "stopped" {
				s.Stop(relay)
			}
			ids := []string{"a0"}
			s.Exec(formatPositionalInsert(s, "a0"))
			for i, migration := range migrations {
				ids = append(ids, fmt.Sprintf("a%d", i+1))
				s.Exec(migration + formatPositionalInsert(s, ids[i+1]))
			}
			if state == "stopped" {
				relay = s.Relay()
			}
			assertPositionalRecords(t, s.Topic, ids...)
			equal(t, "dead letters", openLetters(s), "")

			s.Walpost(0, "verify")
			s.Walpost(0, "replay --yes --aggregate a --since 2024-01-01 --id "+strings.Join(ids, ",")+" --to-topic "+s.Topic+".replay")
			assertPositionalRecords(t, s.Topic+".replay", ids...)

			s.Stop(relay)
			waitFree(t, s)
			s.Exec(`SELECT pg_drop_replication_slot('walpost')`)
			s.Exec(formatPositionalInsert(s, "b1"))
			s.Walpost(0, "recover --resend --yes --since 2024-01-01")
			s.Relay()
			s.Exec(formatPositionalInsert(s, "b2"))
			assertPositionalRecords(t, s.Topic, append(ids, "b1", "b2")...)
		})
	}
}

func TestCleanupFollowsARename(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD partition_key text GENERATED ALWAYS AS (left(id, 1)) STORED; CREATE TABLE archive (LIKE outbox INCLUDING GENERATED)`)
	if s.Config = "cleanup: {retain: 1s, archive: archive}\n"; s.Version >= 18 {
		s.Exec(`CREATE PUBLICATION walpost FOR TABLE outbox WITH (publish = 'insert', publish_generated_columns = stored)`)
	} else {
		s.Config += "mapping: {columns: {key: aggregate_id}}"
	}
	s.Relay()
	s.Exec(formatPositionalInsert(s, "a1") + swapTopicAndKeySQL + formatPositionalInsert(s, "a2") +
		`ALTER TABLE outbox ADD event_id text; ALTER TABLE archive ADD event_id text;` + formatPositionalInsert(s, "a3"))
	assertPositionalRecords(t, s.Topic, "a1", "a2", "a3")
	rig.Eventually(t, "every row to be archived", func() bool { return rig.Value[int](s.Postgres, `SELECT count(*) FROM archive`) == 3 })
}

func TestDeadLetterRetryFollowsARename(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Walpost(0, "dead-letters park --topic "+s.Topic)
	rig.Eventually(t, "the topic to be parked", func() bool {
		_, body := relay.Get("/readyz")
		return strings.Contains(body, s.Topic)
	})
	s.Exec(formatPositionalInsert(s, "a1") + swapTopicAndKeySQL + formatPositionalInsert(s, "a2"))
	waitLetters(t, s, "a1:parked a2:parked")
	s.Stop(relay)
	s.Exec(`ALTER TABLE outbox RENAME aggregate_type TO customer; ALTER TABLE outbox RENAME payload TO body`)
	s.Relay()
	s.Walpost(0, "dead-letters retry --yes --topic "+s.Topic)
	assertPositionalRecords(t, s.Topic, "a1", "a2")
}

func TestPollingFollowsARename(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD seq bigint GENERATED ALWAYS AS IDENTITY, ADD published_at timestamptz`)
	s.Config = "source: poll"
	relay := poller(s, 16)
	s.Exec(swapTopicAndKeySQL + formatPositionalInsert(s, "a1"))
	assertPositionalRecords(t, s.Topic, "a1")
	s.Exec(`ALTER TABLE outbox RENAME id TO uid; ALTER TABLE outbox ADD event_id text;` + formatPositionalInsert(s, "a2"))
	assertPositionalRecords(t, s.Topic, "a1", "a2")

	// The switch to the WAL sends the unmarked row as a backfill.
	s.Stop(relay)
	s.Exec(`ALTER TABLE outbox RENAME aggregate_type TO customer;` + formatPositionalInsert(s, "a3"))
	s.Config = ""
	s.Relay()
	assertPositionalRecords(t, s.Topic, "a1", "a2", "a3")
}

func TestUnprovenColumnHaltsAndThePrintedYAMLResumes(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Insert("a1")
	s.Exec(`ALTER TABLE outbox RENAME aggregate_id TO previous; ALTER TABLE outbox ADD aggregate_id text;` + s.InsertSQL("a2"))
	relay.WaitUnready(`key column "aggregate_id" was renamed to "previous"`)
	shop.InOrder(t, kafka.WaitIDs(t, []string{"a1"}, s.Topic), []string{"a1"})
	s.Stop(relay)
	s.Config = extractYAML(t, s.Walpost(2, "run", "a new column has its name"))
	s.Relay()
	for _, r := range kafka.WaitIDs(t, []string{"a1", "a2"}, s.Topic) {
		equal(t, "key", string(r.Key), "a")
	}
}

// While a commit waits for a synchronous standby, the stream has its rows, but the
// catalog does not show its DDL. The new column then looks like the dropped one, renamed.
func TestMigrationThatIsNotVisibleYetIsNotTakenForARename(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}})
	s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, payload text, aggregate_id text)`)
	relay := s.Relay()
	committed := make(chan error, 1)
	go func() {
		_, err := s.Pool().Exec(context.Background(), `SET LOCAL synchronous_commit = on; ALTER TABLE outbox DROP aggregate_id, ADD note text;
			INSERT INTO outbox VALUES ('a1', '`+s.Aggregate+`', '', 'not a key')`)
		committed <- err
	}()
	relay.WaitLog("wait for the migration of table public.outbox")
	s.Set("synchronous_standby_names", "")
	equal(t, "error of the migration", <-committed, nil)
	relay.WaitUnready(`key column "aggregate_id" was dropped`)
	equal(t, "record count", len(kafka.Read(t, s.Topic)), 0)
}

const generatedKeyTableSQL = `CREATE TABLE outbox (id text, aggregate_type text, payload jsonb,
	aggregate_id text GENERATED ALWAYS AS (left(id, 1)) STORED)`

func TestGeneratedKeyIsRefusedByNameOrUsedByEveryOrigin(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(generatedKeyTableSQL)
	s.Walpost(1, "check", `key column "aggregate_id" is generated`)
	refusal := s.Walpost(2, "run", `key column "aggregate_id" is generated`, "publish_generated_columns")
	s.Config = "debezium: {connector.class: io.debezium.connector.postgresql.PostgresConnector, plugin.name: pgoutput, topic.prefix: shop, " +
		"key.converter: org.apache.kafka.connect.storage.StringConverter, value.converter: org.apache.kafka.connect.storage.StringConverter, " +
		"table.include.list: public.outbox, transforms: outbox, transforms.outbox.type: io.debezium.transforms.outbox.EventRouter, " +
		"transforms.outbox.route.by.field: aggregate_type, transforms.outbox.table.field.event.key: aggregate_id}"
	s.Walpost(1, "check --new-slot", `column "aggregate_id" of public.outbox, which is generated`)

	expectedKey := ""
	if s.Config = extractYAML(t, refusal); s.Version >= 18 {
		s.Config, expectedKey = "", "a"
		s.Exec(`CREATE PUBLICATION walpost FOR TABLE outbox WITH (publish = 'insert', publish_generated_columns = stored)`)
	}
	s.Exec(`INSERT INTO outbox VALUES ('a1', $1, '{}')`, s.Aggregate)
	relay := s.Relay("--backfill", "all")
	s.Exec(`INSERT INTO outbox VALUES ('a2', $1, '{}')`, s.Aggregate)
	kafka.WaitIDs(t, []string{"a1", "a2"}, s.Topic)
	s.Walpost(0, "verify")
	s.Walpost(0, "replay --yes")
	for _, r := range kafka.WaitRecords(t, 4, s.Topic) {
		equal(t, "key of "+rig.Header(r, "id"), string(r.Key), expectedKey)
	}
	if s.Version >= 18 {
		s.Exec(`ALTER PUBLICATION walpost SET (publish_generated_columns = none)`)
		s.Exec(`INSERT INTO outbox VALUES ('a3', $1, '{}')`, s.Aggregate)
		relay.WaitUnready("no longer published")
	}
}

func TestPinIsTakenFromWhatAnEarlierVersionMapped(t *testing.T) {
	s := shop.Open(t, kafka)
	withSlot(t, s)
	s.Exec(`UPDATE walpost.slots SET sources = sources #- '{tables,0,mapping}';
		ALTER TABLE outbox ADD partition_key text GENERATED ALWAYS AS ('generated') STORED`)
	relay := s.Relay()
	relay.WaitLog("is generated")
	s.Stop(relay)
	s.Exec(swapTopicAndKeySQL + formatPositionalInsert(s, "a1"))
	s.Relay()
	assertPositionalRecords(t, s.Topic, "a1")
}

func TestFormerlyGeneratedKeyIsReportedUntilTheConfigNamesIt(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(generatedKeyTableSQL)
	s.Config = "mapping: {columns: {key: []}}"
	withSlot(t, s)
	s.Config = ""
	s.Exec(`UPDATE walpost.slots SET sources = sources #- '{tables,0,mapping}'`)
	relay := s.Relay()
	rig.Eventually(t, "the stored pin", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT sources #> '{tables,0,mapping}' IS NOT NULL FROM walpost.slots`)
	})
	s.Stop(relay)

	s.Exec(`ALTER TABLE outbox ALTER aggregate_id DROP EXPRESSION`)
	const warning = `the pinned mapping excludes key column "aggregate_id"`
	s.Walpost(0, "check", warning, `key: ["aggregate_id"]`)
	s.Config = `mapping: {columns: {key: ["aggregate_id"]}}`
	equal(t, "whether check still warns", strings.Contains(s.Walpost(0, "check"), warning), false)
	s.Relay()
	s.Exec(`INSERT INTO outbox (id, aggregate_type, payload, aggregate_id) VALUES ('a1', $1, '{}', 'a')`, s.Aggregate)
	equal(t, "key", string(kafka.WaitRecords(t, 1, s.Topic)[0].Key), "a")
}

func listSortedIDs(records []*kgo.Record) string {
	return strings.Join(slices.Sorted(slices.Values(rig.IDs(records))), " ")
}
