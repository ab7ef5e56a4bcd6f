package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

var position = regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{8}$`)

// headersOf returns a streamed record's headers but for its position, which it checks.
func headersOf(t *testing.T, r *kgo.Record) map[string]string {
	t.Helper()
	headers := rig.Headers(r)
	if !position.MatchString(headers["position"]) {
		t.Fatalf("position header is %q", headers["position"])
	}
	delete(headers, "position")
	return headers
}

const uuid = "0b7e3a52-6f0c-4c56-9d0e-3c5f1a2b4c6d"

func TestCommonOutboxTablesWorkUntouched(t *testing.T) {
	for name, c := range map[string]struct {
		table, columns, row string
		// topic is empty for the shop's own; key is "null" for none.
		topic, key, value string
		headers           map[string]string
	}{
		"Debezium's": {
			table: "outbox", columns: "id uuid, aggregatetype text, aggregateid text, type text, payload jsonb",
			row: `'` + uuid + `', $1, '42', 'Placed', '{"b":1,"a":2}'`, key: "42", value: `{"a": 2, "b": 1}`,
			headers: map[string]string{"id": uuid, "type": "Placed"},
		},
		"minimal": {
			table: "outbox", columns: "id uuid, event_type text, payload jsonb, published boolean",
			row: `'` + uuid + `', 'Placed', NULL, $1::text = ''`, topic: "outbox.events", key: "null", value: "",
			headers: map[string]string{"id": uuid, "type": "Placed"},
		},
		"a poller's": {
			table: "outbox_events", columns: `id uuid, aggregate_type varchar(64), aggregate_id varchar(64), event_type varchar(64), payload jsonb,
				created_at timestamptz, processed_at timestamptz, retry_count int, last_error text`,
			row: `'` + uuid + `', $1, 'é', 'Placed', '[]', '2024-03-01 12:00:00.25+02'`, key: "é", value: "[]",
			headers: map[string]string{"id": uuid, "type": "Placed", "occurred_at": "2024-03-01T10:00:00.25Z"},
		},
		"binary with headers": {
			table: "outbox", columns: `id text, aggregate_type text, aggregate_id text, event_type text, payload bytea, headers jsonb,
				occurred_at timestamptz, partition_key text, published_at timestamptz`,
			row: `'e1', $1, '42', 'Placed', '\x00ff0a', '{"trace": "a\"b", "n": 1.50, "id": "forged", "position": "0", "type": "x"}', '2024-03-01 00:00:00Z', 'tenant'`,
			key: "tenant", value: "\x00\xff\n",
			headers: map[string]string{"id": "e1", "type": "Placed", "occurred_at": "2024-03-01T00:00:00Z", "trace": `a"b`, "n": "1.50"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{
				"DateStyle": "German", "TimeZone": "Asia/Tokyo", "bytea_output": "escape",
			}})
			s.Exec(fmt.Sprintf("CREATE TABLE %s (%s)", c.table, c.columns))
			relay := s.Relay("--table", c.table)
			shop.Mentions(t, relay.Log(), "column mapping", "value: payload")
			s.Exec(fmt.Sprintf("INSERT INTO %s VALUES (%s)", c.table, c.row), s.Aggregate)
			if c.topic != "" {
				s.Topic = c.topic
			}
			records := s.Delivered()
			r := records[len(records)-1]
			if c.key == "null" {
				equal(t, "keyless", r.Key == nil && r.Partition == 0, true)
			} else {
				equal(t, "key", string(r.Key), c.key)
			}
			equal(t, "value", string(r.Value), c.value)
			equal(t, "tombstone", r.Value == nil, false)
			headers := headersOf(t, r)
			if c.headers["occurred_at"] == "" {
				committed, err := time.Parse(time.RFC3339Nano, headers["occurred_at"])
				equal(t, "occurred_at is the commit time", err == nil && time.Since(committed).Abs() < time.Hour, true)
				delete(headers, "occurred_at")
			}
			if !maps.Equal(headers, c.headers) || len(r.Headers) != len(rig.Headers(r)) {
				t.Fatalf("headers are %v, want %v", r.Headers, c.headers)
			}
			equal(t, "timestamp is the time of sending", time.Since(r.Timestamp).Abs() < time.Hour, true)
		})
	}
}

func TestConfigMapsAnyColumns(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE DOMAIN blob AS bytea; CREATE TYPE region AS ENUM ('eu', 'us'); CREATE SCHEMA "Sales";
		CREATE TABLE "Sales"."Out'box" ("MessageId" bigint, "Region" region, "Body" blob, "Customer" int, "Tenant" text, "At" timestamp, "Shard" int)`)
	s.Topic = s.Aggregate + ".eu.v1"
	s.Config = `
tables: [Sales.Out'box]
postgres: {publication: "My'Pub"}
kafka: {create_topics: {partitions: 4, replication: 1, config: {retention.ms: -1}}}
mapping:
  topic: "` + s.Aggregate + `.{region}.v1"
  tombstones: true
  columns: {id: MessageId, payload: body, key: customer, timestamp: at, partition: shard}
  headers: {x-tenant: tenant}`
	s.Relay()
	s.Exec(`INSERT INTO "Sales"."Out'box" VALUES (1, 'eu', 'raw', 7, 'acme', '2020-01-02 03:04:05.678', 3), (2, 'eu', NULL, 7, NULL, '2019-01-01', 3)`)
	records := s.Delivered()
	equal(t, "records", len(records), 2)
	equal(t, "partitions", len(kafka.Partitions(t, s.Topic)), 4)
	r := records[0]
	equal(t, "record", fmt.Sprintf("%d %s %s %s %s", r.Partition, r.Key, r.Value, rig.Header(r, "id"), rig.Header(r, "x-tenant")), "3 7 raw 1 acme")
	equal(t, "timestamp", r.Timestamp.UTC().Format(time.RFC3339Nano), "2020-01-02T03:04:05.678Z")
	equal(t, "earlier timestamp", records[1].Timestamp.UTC().Year(), 2019)
	equal(t, "tombstone", records[1].Value == nil, true)
}

func TestRelayFollowsAlterTable(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Insert("a1")
	s.Exec(`ALTER TABLE outbox DROP COLUMN event_type, ADD COLUMN schema_version int DEFAULT 3, ALTER payload TYPE text`)
	s.Insert("a2")
	s.Exec(`ALTER TABLE outbox RENAME TO renamed; ` + strings.Replace(s.InsertSQL("a3"), "outbox", "renamed", 1))
	s.Expect("a1", "a2", "a3")
	records := s.Delivered()
	equal(t, "headers before", rig.Header(records[0], "type")+"/"+rig.Header(records[0], "schema_version"), "Placed/")
	equal(t, "headers after", rig.Header(records[2], "type")+"/"+rig.Header(records[2], "schema_version"), "/3")
	s.Stop(relay)
	s.Relay("--table", "renamed")
}

func TestLayoutThatFitsNoRowHaltsInsteadOfDeadLettering(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := withSlot(t, s).Relay()
	s.Insert("a1")
	s.Exec(`ALTER TABLE outbox DROP payload, ADD body jsonb`)
	s.Insert("a2")
	shop.Mentions(t, relay.WaitUnready(`payload column "payload" was dropped`), `payload: ["payload", "body"]`)
	equal(t, "letters", openLetters(s), "")
	s.Stop(relay)
	s.Config = "mapping: {columns: {payload: [payload, body]}}"
	s.Relay()
	s.Expect("a1", "a2")
}

func TestPartitionedAndSeveralOutboxesShareOneCommitOrder(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF outbox FOR VALUES FROM ('a0') TO ('a3');
		CREATE TABLE second (ref text, aggregate_type text, aggregate_id text, data text);
		CREATE TABLE bystander (LIKE outbox)`)
	s.Config = "tables:\n- outbox\n- {name: second, mapping: {columns: {id: ref, payload: data}}}"
	relay := s.Relay()
	s.Insert("a1")
	s.Exec(`INSERT INTO second VALUES ('a2', $1, 'a', 'x')`, s.Aggregate)
	s.Exec(`CREATE TABLE high PARTITION OF outbox FOR VALUES FROM ('a3') TO ('a9'); INSERT INTO bystander SELECT * FROM outbox`)
	s.Insert("a3")
	s.Expect("a1", "a2", "a3")
	rig.Consistently(t, 3*time.Second, "a new partition to be no gap", relay.Ready)
}

func TestRowsOfAnAttachedTableArriveOrAreReportedAsAGap(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY LIST (aggregate_id)`)
	relay := s.Relay()
	s.Exec(`CREATE TABLE staged (LIKE outbox INCLUDING DEFAULTS); INSERT INTO staged (id, aggregate_id) VALUES ('a0', 'a')`)
	s.Exec(`ALTER TABLE outbox ATTACH PARTITION staged FOR VALUES IN ('a')`)
	s.Insert("a1")
	relay.WaitUnready(attachedCause)
	if s.Version > 14 {
		s.Expect("a1")
	}
}

func emitSQL(s *shop.Shop, transactional bool, prefix, id string) string {
	return fmt.Sprintf(`SELECT pg_logical_emit_message(%t, '%s', '{"id": "%s", "aggregateType": "%s", "aggregate_id": "a", "type": "Placed",
		"payload": {"n": 1}, "headers": {"trace": "t"}}')`, transactional, prefix, id, s.Aggregate)
}

func TestOnlyCommittedTransactionalMessagesAreProducedAndNoneRepeats(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Config = "messages: {prefix: outbox}"
	for _, round := range []string{"1", "2"} {
		relay := s.Relay()
		s.Exec(emitSQL(s, true, "outbox", "kept"+round))
		s.Exec(emitSQL(s, false, "outbox", "non-transactional"))
		s.Exec(emitSQL(s, true, "other", "other prefix"))
		tx := s.Begin()
		tx.Exec(emitSQL(s, true, "outbox", "rolled back") + ";" + emitSQL(s, false, "outbox", "outlives its rollback"))
		tx.Rollback()
		s.Exec(emitSQL(s, true, "outbox", "last"+round))
		s.WaitConfirmed("walpost")
		s.Stop(relay)
	}
	records := kafka.Read(t, s.Topic)
	shop.InOrder(t, records, []string{"kept1", "last1", "kept2", "last2"})
	r := records[0]
	equal(t, "record", fmt.Sprintf("%s %s %s %s", r.Key, r.Value, rig.Header(r, "type"), rig.Header(r, "trace")), `a {"n": 1} Placed t`)
}

func TestOtherEncodingsArriveAsUTF8OrAsStored(t *testing.T) {
	for encoding, want := range map[string]string{"LATIN1": "é", "SQL_ASCII": "\xe9"} {
		t.Run(encoding, func(t *testing.T) {
			s := shop.Bare(t, kafka, rig.PostgresOptions{InitDB: []string{"--encoding=" + encoding, "--locale=C"}})
			s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, payload text)`)
			s.Relay()
			s.Exec(`INSERT INTO outbox VALUES ('a1', $1, convert_from('\xe9', getdatabaseencoding())), ('a2', convert_from('\xe9', getdatabaseencoding()), '')`, s.Aggregate)
			equal(t, "value", string(s.Delivered()[0].Value), want)
			waitLetters(t, s, "a2:dead")
		})
	}
}

func TestTailPrintsRecordsInertlyAndLeavesNoSlot(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Brokers = ""
	s.Walpost(0, "init")
	text, asJSON := s.Command("tail", "--count", "1").Start(t), s.Command("tail", "--json").Start(t)
	text.WaitLog("waiting for events")
	asJSON.WaitLog("waiting for events")
	s.Exec(`INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', E'\x1b[2J', 'Placed', '{"n": 1}')`)
	equal(t, "exit code", text.WaitExit(), 0)
	shop.Mentions(t, text.Stdout(), `outbox.event.order  key=\x1b[2J`, "type=Placed", `{"n": 1}`)
	asJSON.WaitLog(`"value":"{\"n\": 1}"`)
	equal(t, "exit code", asJSON.Stop(), 0)
	rig.Eventually(t, "no slot to remain", func() bool { return rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_replication_slots`) == 0 })
}
