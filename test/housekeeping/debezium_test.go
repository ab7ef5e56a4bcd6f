package housekeeping

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// No column has a name that walpost would find by itself.
func TestHousekeepingFollowsADebeziumConfig(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (ref text, kind text, owner text, body jsonb)`)
	address, err := url.Parse(s.URL)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "connector.properties")
	if err := os.WriteFile(file, []byte(`connector.class=io.debezium.connector.postgresql.PostgresConnector
database.hostname=`+address.Hostname()+`
database.port=`+address.Port()+`
database.user=postgres
database.dbname=postgres
plugin.name=pgoutput
slot.name=walpost
topic.prefix=shop
table.include.list=public.outbox
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
transforms=outbox
transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
transforms.outbox.route.by.field=kind
transforms.outbox.table.field.event.id=ref
transforms.outbox.table.field.event.key=owner
transforms.outbox.table.field.event.payload=body
transforms.outbox.table.expand.json.payload=true
`), 0o600); err != nil {
		t.Fatal(err)
	}
	insert := func(id string) {
		s.Exec(`INSERT INTO outbox VALUES ($1, $2, $3, '{"total": 1}')`, id, s.Aggregate, id[:1])
	}
	relay := s.Relay("--debezium", file, "--new-slot")
	insert("a1")
	insert("a2")
	insert("b1")
	s.Expect("a1", "a2", "b1")
	s.Stop(relay)
	insert("c1")
	audit(t, s, 0, "matched=3 in_flight=1", "--debezium", file)

	kafka.DeleteTopic(t, s.Topic)
	audit(t, s, 1, "missing=3 in_flight=1", "--debezium", file)
	s.Walpost(0, "replay --yes --aggregate a --debezium "+file, "Sent 2 of 2")
	s.Walpost(0, "replay --yes --id b1 --debezium "+file, "Sent 1 of 1")
	audit(t, s, 0, "matched=3 in_flight=1", "--debezium", file)
	shop.Mentions(t, string(kafka.Read(t, s.Topic)[0].Value), `"payload":{"total":1}`)

	s.Exec(`ALTER TABLE outbox REPLICA IDENTITY FULL`)
	s.Config = eager
	s.WaitGapKind(s.Launch("--debezium", file), "broker_data_lost")
	s.Expect("a1", "a2", "b1", "c1")
	audit(t, s, 0, "matched=4", "--debezium", file, "--record")
	s.Walpost(0, "recover --resend --missing --yes --debezium "+file, "Will resend 0 rows")
	rig.Eventually(t, "cleanup to empty the outbox", func() bool { return rig.Value[int](s.Postgres, `SELECT count(*) FROM outbox`) == 0 })
	s.Expect("a1", "a2", "b1", "c1")
}

// connectorFile is a Debezium config for the shop's outbox and slot.
func connectorFile(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "connector.properties")
	if err := os.WriteFile(file, []byte(`connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
slot.name=walpost
topic.prefix=shop
table.include.list=public.outbox
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
transforms=outbox
transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
transforms.outbox.route.by.field=aggregate_type
transforms.outbox.table.field.event.key=aggregate_id
`), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestSharedSlotThatWasAdvancedIsAGapAndCleanupKeepsItsRows(t *testing.T) {
	t.Parallel()
	for name, stopRelay := range map[string]func(*shop.Shop, *rig.Relay){
		"relay stopped": (*shop.Shop).Stop,
		"relay killed":  func(_ *shop.Shop, relay *rig.Relay) { relay.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			s, file := shop.Open(t, kafka), connectorFile(t)
			s.Exec(`ALTER TABLE outbox REPLICA IDENTITY FULL`)
			s.Config = eager
			relay := s.Relay("--debezium", file, "--new-slot")
			keepsOnly(t, s, "")
			stopRelay(s, relay)
			s.Insert("a1")
			s.SkipBacklog("walpost")
			if verdict := s.ReadStatus("--debezium", file).Verdict; verdict != "gap" {
				t.Fatalf("the verdict is %q, expected a gap", verdict)
			}
			s.Walpost(1, "check --debezium "+file, "events may have been missed")
			s.Walpost(1, "verify --debezium "+file, "missing         1", "events may have been missed")
			s.WaitGapKind(s.Launch("--debezium", file), "slot_advanced")
			s.Walpost(0, "recover --accept-gap --yes --debezium "+file)
			keepsOnly(t, s, "a1")
		})
	}
}

func TestOwnBackfillSettingsBeatTheConnectorsSnapshotMode(t *testing.T) {
	s, file := shop.Open(t, kafka), connectorFile(t)
	s.Insert("a1", "b1")
	s.Config = "backfill: {mode: none}\n"
	s.Stop(s.Relay("--debezium", file, "--new-slot", "--slot", "other"))
	const where = "  where: id = 'b1'\n"
	s.Config = "backfill:\n" + where
	s.Relay("--debezium", file, "--new-slot")
	s.Expect("b1")

	s.Config = ""
	converted := s.Command("debezium", "convert", file).Run(t).Stdout
	s.Config = strings.Replace(converted, "backfill:\n", "backfill:\n"+where, 1)
	s.Walpost(2, "run --new-slot", "backfill.where would be ignored")
}

// A relay with the same config stands in for Debezium.
func TestCompareFailsIfWalpostWouldRefuseAnEvent(t *testing.T) {
	s, file := shop.Open(t, kafka), connectorFile(t)
	s.Relay("--debezium", file, "--new-slot")
	compare := s.Command("debezium", "compare", file, "--count", "2").Start(t)
	compare.WaitLog("waiting for events")
	s.Insert("a1")
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) VALUES ('b1', NULL, 'b')`)
	if code := compare.WaitExit(); code != 1 {
		t.Fatalf("compare exited %d", code)
	}
	shop.Mentions(t, compare.Log(), "event     b1", "1 equal, 0 different", "1 refused by walpost")
}
