package ops

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/walpost/walpost/internal/check"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// wantFailures runs check, which must fail exactly the named checks, and returns its text.
func wantFailures(t *testing.T, s *shop.Shop, names ...string) string {
	t.Helper()
	result := s.Command("check", "--json").Run(t)
	report := decode[check.Report](t, result.Stdout)
	var failed []string
	for _, c := range report.Checks {
		if c.Status == check.Failed {
			failed = append(failed, c.Name)
		}
		if (c.Status == check.Failed || c.Status == check.Warned) && c.Fix == "" {
			t.Errorf("%+v has no fix", c)
		}
	}
	if !slices.Equal(failed, names) || result.Code != min(len(names), 1) || strings.Contains(result.Stdout+result.Stderr, "s3cret") {
		t.Fatalf("check exited %d and failed %v, want %v:\n%s", result.Code, failed, names, &report)
	}
	return report.String()
}

func TestCheckChangesNothing(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1")
	shop.Mentions(t, wantFailures(t, s, "waiting_rows"), "--backfill all")
	t.Log(s.Walpost(0, "check --backfill all", s.Topic+": the broker will create it", "weak replication", "failures: 0"))
	s.Config = "{backfill: {mode: all}, kafka: {create_topics: {partitions: 2, replication: 1}}}"
	shop.Mentions(t, wantFailures(t, s), s.Topic+": walpost will create it")

	created := rig.Value[int](s.Postgres, `SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)
		+ (SELECT count(*) FROM pg_namespace WHERE nspname = 'walpost')`)
	if created > 0 || len(kafka.Partitions(t, s.Topic)) > 0 {
		t.Error("check created something")
	}
}

func TestCheckReportsAllFailuresAtOnce(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{
		"wal_level": "replica", "max_replication_slots": "1", "synchronous_standby_names": "*", "synchronous_commit": "local",
	}})
	s.Exec(`CREATE ROLE app LOGIN; CREATE UNLOGGED TABLE outbox (` + shop.Columns + `); CREATE TABLE bare (id int)`)
	// Without the WAL functions, as on Aurora, replica is not enough for Postgres 19 either.
	s.Exec(`REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC`)
	s.URL, s.Brokers = s.URLWith(rig.URLOptions{User: "app", Password: "pg-s3cret"}), rig.FreeAddr(t)
	s.Config = "tables: [outbox, bare, absent]"
	text := wantFailures(t, s, "wal_level", "replication", "synchronous", "free_slots", "table", "table", "table", "publication", "schema", "kafka")
	t.Log(text)
	shop.Mentions(t, text, "ALTER SYSTEM SET wal_level = logical", "rds.logical_replication", "cloudsql.logical_decoding", "Azure",
		`ALTER ROLE "app" REPLICATION`, "max_replication_slots = 11", "SET LOGGED", `CREATE PUBLICATION "walpost"`, "GRANT CREATE ON DATABASE")

	s.URL, s.Brokers = s.URLWith(rig.URLOptions{Addr: rig.FreeAddr(t)}), kafka.Addr()
	shop.Mentions(t, wantFailures(t, s, "postgres"), "every broker answers")
}

func TestCheckFindsAGap(t *testing.T) {
	s := stopped(shop.Open(t, kafka))
	wantFailures(t, s)
	s.Insert("a1")
	s.Exec(`SELECT pg_replication_slot_advance('walpost', pg_current_wal_lsn())`)
	shop.Mentions(t, wantFailures(t, s, "slot"), "where walpost left it")
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox`)
	shop.Mentions(t, wantFailures(t, s, "slot", "publication"), "ADD TABLE", "walpost recover")
}

func TestCheckTakesADebeziumConfig(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id uuid, aggregatetype text, aggregateid text, type text, payload jsonb);
		INSERT INTO outbox VALUES (gen_random_uuid(), 'order', '1', 'Placed', '{}')`)
	s.Config = `debezium: {connector.class: io.debezium.connector.postgresql.PostgresConnector, topic.prefix: shop, plugin.name: pgoutput,
  key.converter: org.apache.kafka.connect.storage.StringConverter, value.converter: org.apache.kafka.connect.storage.StringConverter,
  table.include.list: public.outbox, transforms: outbox, transforms.outbox.type: io.debezium.transforms.outbox.EventRouter}`
	shop.Mentions(t, wantFailures(t, s, "debezium", "waiting_rows"), "--new-slot", "outbox.event.order")
	s.Walpost(0, "check --new-slot --backfill none")
}

func TestCheckAndRunWarnOfAPooler(t *testing.T) {
	s := shop.Open(t, kafka)
	// Like a pooler, this one makes up the process id in BackendKeyData.
	pooler := s.TamperingProxy(rig.Tamper{Reply: func(message []byte) []byte {
		if message[0] == 'K' {
			message[5] ^= 0x40
		}
		return message
	}})
	s.URL = s.URLWith(rig.URLOptions{Addr: pooler.Addr()})
	shop.Mentions(t, wantFailures(t, s), "WARN  pooler", "own host and port")
	s.Relay().WaitLog("own host and port")
}

func TestCheckProbesKafkasLoginAndACLs(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	s.Brokers = kafka.SASLAddr()
	login := func(password string) {
		s.Config = fmt.Sprintf("{mapping: {topic: %s}, kafka: {sasl: {mechanism: plain, username: relay, password: %s}}}", s.Topic, password)
	}
	login("wrong-s3cret")
	shop.Mentions(t, wantFailures(t, s, "kafka"), "refused the login")

	login(kafkaPassword)
	kafka.Allow(t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpDescribe}})
	shop.Mentions(t, wantFailures(t, s, "producer", "topic"), "grant walpost's principal Write")

	kafka.Allow(t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpWrite}})
	shop.Mentions(t, wantFailures(t, s), fmt.Sprintf("weak replication: topic %q", s.Topic))
	if n := kafka.Count(t, s.Topic); n != 0 {
		t.Errorf("check produced %d records", n)
	}
}

func TestCheckFailsATopicThatNothingWillCreate(t *testing.T) {
	s := shop.Open(t, kafka)
	strict, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.BrokerConfigs(map[string]string{"auto.create.topics.enable": "false"}))
	if err != nil {
		t.Fatal(err)
	}
	defer strict.Close()
	s.Config = "{mapping: {topic: orders}, kafka: {create_topics: {partitions: 1, replication: 3}}}"
	shop.Mentions(t, wantFailures(t, s, "topic"), "cannot be created")
	s.Brokers, s.Config = strict.ListenAddrs()[0], "mapping: {topic: orders}"
	shop.Mentions(t, wantFailures(t, s, "topic"), "kafka.create_topics")
}
