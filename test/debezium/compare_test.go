package debezium_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestCompareBesideALiveDebezium(t *testing.T) {
	s := newSite(t, plainValue, expand)
	s.startDebezium()
	start := func(flags string, changes ...string) *rig.Process {
		p := s.Command(strings.Fields("debezium compare " + flags + " " + s.files(changes...))...).Start(t)
		p.WaitLog("waiting for events")
		return p
	}
	finish := func(p *rig.Process, code int, phrases ...string) {
		t.Helper()
		equal(t, "the exit code", p.WaitExit(), code)
		shop.Mentions(t, p.Log(), phrases...)
	}
	finish(start("--duration 100ms"), 1, "0 equal", "no record was compared")

	// The first events create the topic; the later ones lie behind records from before the start.
	first := start("--count 2")
	s.Insert("a1", "b1")
	finish(first, 0, "2 equal, 0 different")

	same, interrupted := start("--count 30"), start("")
	key, value := start("--count 30", plainKey), start("--count 30", ".table.expand.json.payload=")
	headers := start("--count 30", "walpost.debezium.version=3.1")
	topic := start("--count 31 --wait 1s", ".route.topic.replacement=elsewhere.${routedByValue}")
	s.InsertMany("n", 30, 10)
	finish(same, 0, "30 equal, 0 different, 0 not sent")
	finish(key, 1, "in the key", "event     n1\n", "Debezium  1\n", `walpost   "1"`, "30 different")
	finish(value, 1, "in the value", `Debezium  {"pad":"xxxxxxxxxx"}`, "30 different")
	finish(headers, 1, "in the header names", "walpost.debezium.version")
	s.Insert("c1")
	finish(topic, 1, "in the topic", "Debezium  "+s.Topic, "walpost   elsewhere.")
	interrupted.Signal(syscall.SIGINT)
	finish(interrupted, 0, " equal, 0 different")

	connect.Stop(t, s.Aggregate)
	unsent := start("--count 1 --wait 1s")
	s.Insert("d1")
	finish(unsent, 1, "event     d1\n", "1 not sent by Debezium", "connector is running")

	equal(t, "the records in Kafka", kafka.Count(t, s.Topic), 33)
	equal(t, "the partitions of the other topic", len(kafka.Partitions(t, "elsewhere."+s.Aggregate)), 0)
	rig.Eventually(t, "the temporary slots to go", func() bool { return s.footprint() == "dbz_publication debezium" })
}
