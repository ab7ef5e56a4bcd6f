package e2e

import (
	"fmt"
	"testing"

	"github.com/walpost/walpost/test/shop"
)

func TestEventsInTheCheckpointTopicAreNotReadAsCheckpoints(t *testing.T) {
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			s := shop.Open(t, kafka)
			checkpointTopic := s.Topic + ".checkpoints"
			kafka.CreateTopic(t, checkpointTopic, 1)

			// With another checkpoint topic configured, the event is produced.
			s.Config = "delivery: " + delivery
			s.Config += fmt.Sprintf("\nkafka: {transactional_id: %s}", s.Aggregate)
			relay := s.Relay()
			s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) VALUES ('misrouted', $1 || '.checkpoints', $1)`, s.Aggregate)
			s.WaitConfirmed("walpost")
			kafka.WaitRecords(t, 1, checkpointTopic)
			s.Stop(relay)

			s.Config = fmt.Sprintf("delivery: exactly-once\nkafka: {transactional_id: %s, checkpoint_topic: %s}", s.Aggregate, checkpointTopic)
			s.Relay()
			s.Insert("a1")
			s.Expect("a1")
		})
	}
}
