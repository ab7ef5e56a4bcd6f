package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestLeaderMovesUnderLoadNeitherReorderNorDuplicate(t *testing.T) {
	kafka := rig.StartKafka(t, rig.KafkaOptions{Brokers: 3})
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 6)
	s.Config = "max_rate: 2000" // keeps events flowing through every move
	relay := s.Relay()
	var want []string
	for round := range 5 {
		prefix := fmt.Sprint("r", round, "-")
		want = append(want, shop.Numbered(prefix, 4000)...)
		s.InsertMany(prefix, 4000, 100)
		kafka.RotateLeaders(t, s.Topic)
		rig.Eventually(t, "the round to be under way", func() bool {
			return relay.Metric("walpost_events_published_total") > float64(len(want)-2000)
		})
	}
	s.Expect(want...)

	// The remedies that need three brokers share this cluster.
	const weakReplicationRemedy = "use 3 replicas and min.insync.replicas=2"
	kafka.AlterTopic(t, s.Topic, "min.insync.replicas", "1")
	s.Walpost(0, "check", weakReplicationRemedy)
	kafka.AlterTopic(t, s.Topic, "min.insync.replicas", "2")
	if output := s.Walpost(0, "check"); strings.Contains(output, weakReplicationRemedy) {
		t.Fatalf("check still reports weak replication:\n%s", output)
	}

	kafka.AlterTopic(t, s.Topic, "min.insync.replicas", "3")
	kafka.Brokers[2].Stop(t)
	s.Insert("a1")
	shop.Mentions(t, relay.WaitUnready("too few in-sync replicas"), "or check its min.insync.replicas")
	kafka.AlterTopic(t, s.Topic, "min.insync.replicas", "2")
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
}
