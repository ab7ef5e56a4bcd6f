package contracts

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func counter(avroType string) string {
	return `{"type": "record", "name": "Counter", "fields": [{"name": "n", "type": "` + avroType + `"}]}`
}

func TestRegistryOutageIsWaitedOut(t *testing.T) {
	s, proxy := shop.Open(t, kafka), rig.StartProxy(t, registry.Addr)
	register(t, s.Aggregate, sr.Schema{Schema: counter("int")})
	s.Config = withRegistry("http://"+proxy.Addr()+rig.RegistryPath, "{type: Counted, subject: "+s.Aggregate+"}")
	relay := s.Relay()
	insert(s, "a1", "Counted", `{"n": 1}`)
	s.Expect("a1")

	proxy.Cut()
	insert(s, "a2", "Counted", `{"n": 2}`)
	s.Expect("a1", "a2")
	// The relay cannot know of version 2, which the next event needs.
	register(t, s.Aggregate, sr.Schema{Schema: counter("long")})
	insert(s, "a3", "Counted", `{"n": 5000000000}`)
	insert(s, "a4", "Counted", `{"n": 4}`)
	shop.Mentions(t, relay.WaitUnready("the schema registry does not answer"), "start the registry")

	s.Stop(relay)
	relay = s.Launch()
	relay.WaitUnready("the schema registry does not answer")
	equal(t, "the number of records", kafka.Count(t, s.Topic), 2)

	proxy.Restore()
	s.Expect("a1", "a2", "a3", "a4")
	equal(t, "the dead letters", letters(s), "")
	equal(t, "a3's version", rig.Header(s.Delivered()[2], "schema_version"), "2")
	relay.WaitReady()
}

func TestRowThatDeclaresAnUnknownVersionStopsOnlyItsKey(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD schema_version int DEFAULT 2`)
	register(t, s.Aggregate, sr.Schema{Schema: counter("int")})
	s.Config = withRegistry(registry.URL(), "{type: Counted, subject: "+s.Aggregate+"}")
	s.Relay()
	insert(s, "a1", "Counted", `{"n": 1}`)
	s.Exec(`ALTER TABLE outbox ALTER schema_version SET DEFAULT 1`)
	insert(s, "a2", "Counted", `{"n": 2}`)
	insert(s, "b1", "Counted", `{"n": 3}`)
	s.Expect("b1")
	shop.Mentions(t, letters(s), "a1 dead: the schema registry does not have version 2", "a2 parked")

	register(t, s.Aggregate, sr.Schema{Schema: counter("long")})
	s.Walpost(0, "dead-letters retry --all --yes")
	records := kafka.WaitRecords(t, 3, s.Topic)
	shop.InOrder(t, records, []string{"b1", "a1", "a2"})
	for _, record := range records {
		id := rig.Header(record, "id")
		equal(t, "the version of "+id, rig.Header(record, "schema_version"), map[string]string{"a1": "2", "a2": "1", "b1": "1"}[id])
	}
}

func TestCheckReportsAnIncompatibleFileAndOnlyRunRegisters(t *testing.T) {
	s, dir := shop.Open(t, kafka), t.TempDir()
	s.Walpost(0, "init")
	register(t, s.Aggregate, sr.Schema{Schema: counter("int")})
	must(t, registry.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatBackward}, s.Aggregate)[0].Err)
	entry := fmt.Sprintf("{type: Counted, subject: %s, file: %q}", s.Aggregate, write(t, dir, "counter.avsc", counter("string")))
	s.Config = withRegistry("http://"+registry.Addr+"/apis", entry)
	s.Walpost(1, "check", "FAIL  contracts", "contracts.registry.url is no schema registry")
	s.Config = withRegistry(registry.URL(), entry)
	s.Walpost(1, "check", "FAIL  contracts", `counter.avsc under subject "`+s.Aggregate+`" incompatible`, "fix: change the file")

	relay := s.Relay()
	insert(s, "a1", "Counted", `{"n": 1}`)
	relay.WaitUnready("incompatible")
	s.Stop(relay)

	write(t, dir, "counter.avsc", counter("long"))
	s.Walpost(0, "check", "ok    contracts")
	tail := s.Command("tail").Start(t)
	tail.WaitLog("waiting for events")
	insert(s, "a2", "Counted", `{"n": 2}`)
	equal(t, "tail's exit code", tail.WaitExit(), 1)
	shop.Mentions(t, tail.Log(), "is not registered yet")
	s.Walpost(1, "replay --dry-run", "is not registered yet")
	s.Walpost(1, "replay", "is not registered yet")
	versions, err := registry.SubjectVersions(t.Context(), s.Aggregate)
	must(t, err)
	equal(t, "the subject's versions", fmt.Sprint(versions), "[1]")

	s.Relay()
	s.Expect("a1", "a2")
	equal(t, "the version", rig.Header(s.Delivered()[0], "schema_version"), "2")
}
