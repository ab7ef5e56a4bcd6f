package e2e

import (
	"fmt"
	"testing"

	"github.com/walpost/walpost/test/manual"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestTheManualsConfigFileRelays(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = manual.Open(t, docs+"configuration.md").Block("The file", "yaml")
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	equal(t, "partitions", len(kafka.Partitions(t, s.Topic)), 6)
}

func TestTheManualsMappingRelays(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (uid text, body text, customer text, region text, kind text, placed_at timestamptz, shard int)`)
	s.Config = manual.Open(t, docs+"records.md").Block("Other columns", "yaml")
	s.Relay()
	s.Exec(`INSERT INTO outbox VALUES ('u1', NULL, NULL, 'eu', $1, now(), 2)`, s.Aggregate)
	r := kafka.WaitRecords(t, 1, "shop.eu."+s.Aggregate)[0]
	equal(t, "record", fmt.Sprintf("%s %d %t %s", r.Key, r.Partition, r.Value == nil, rig.Header(r, "region")), "u1 2 true eu")
}

func TestTheManualsLogicalMessageRelays(t *testing.T) {
	s, page := shop.Bare(t, kafka, rig.PostgresOptions{}), manual.Open(t, docs+"records.md")
	s.Config = page.Block("Logical messages", "yaml")
	s.Relay()
	s.Exec(page.Block("Logical messages", "sql"))
	r := kafka.WaitIDs(t, []string{"e1"}, "outbox.event.order")[0]
	equal(t, "record", string(r.Key)+" "+string(r.Value), `42 {"total": 12}`)
}
