package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestRefusedRecordBecomesADeadLetterAtAnyBatchIndex(t *testing.T) {
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Exec(`ALTER TABLE outbox ADD placed_at timestamptz`)
			kafka.CreateTopic(t, s.Topic, 1, "cleanup.policy=compact", "max.message.bytes=10000", "message.timestamp.after.max.ms=3600000")
			s.Config = fmt.Sprintf("delivery: %s\nkafka: {transactional_id: %s}\nmapping: {columns: {timestamp: placed_at}}", delivery, s.Aggregate)
			s.Relay()
			// A batch with both a missing key and a bad timestamp is refused with INVALID_TIMESTAMP.
			s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, placed_at, payload) VALUES
				('a1', $1, 'a', NULL, '{}'), ('keyless', $1, NULL, NULL, '{}'), ('a2', $1, 'a', NULL, '{}'),
				('future', $1, 'b', now() + interval '1 day', '{}'), ('a3', $1, 'a', NULL, '{}')`, s.Aggregate)
			s.Expect("a1", "a2", "a3")
			s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, placed_at, payload) VALUES
				('a4', $1, 'a', NULL, '{}'), ('large', $1, 'c', NULL, to_jsonb(repeat('x', 20000))), ('a5', $1, 'a', NULL, '{}')`, s.Aggregate)
			s.Expect("a1", "a2", "a3", "a4", "a5")
			equal(t, "letters", openLetters(s), "keyless:dead future:dead large:dead")
			s.Walpost(0, "dead-letters list --json", "without key", "out of range", "bytes exceed max.message.bytes=10000")
		})
	}
}

func TestExactlyOnceCommitsUnderAProduceQuota(t *testing.T) {
	const eventCount = 2500
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	s.Config = fmt.Sprintf("delivery: exactly-once\nkafka: {transactional_id: %[1]s, client_id: %[1]s}", s.Aggregate)
	s = withSlot(t, s)
	kafka.SetProduceQuota(t, s.Aggregate, 20_000)
	s.InsertMany("e", eventCount, 1000)
	relay := s.Launch()
	// Kafka admits a burst of 200 kB, so these events include a transaction that follows a throttle time.
	rig.Eventually(t, "400 committed events", func() bool { return relay.Metric("walpost_events_published_total") >= 400 })
	relay.WaitLog("exceeds a client quota")
	kafka.SetProduceQuota(t, s.Aggregate, 0)
	s.Expect(shop.Numbered("e", eventCount)...)
	if log := relay.Log(); strings.Contains(log, "Kafka transaction") || strings.Contains(log, "does not answer") {
		t.Fatal("a transaction failed, or the quota was reported as a silent broker")
	}
}

func TestExactlyOnceStartsAfterCompactionLeavesAnEmptyBatch(t *testing.T) {
	const segmentAge, abortedBytes = 200 * time.Millisecond, 100_000
	s := shop.Open(t, kafka)
	checkpointTopic := s.Topic + ".checkpoints"
	kafka.CreateTopic(t, checkpointTopic, 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", fmt.Sprint("segment.ms=", segmentAge.Milliseconds()))
	s.Config = fmt.Sprintf("delivery: exactly-once\nkafka: {transactional_id: %s, checkpoint_topic: %s}", s.Aggregate, checkpointTopic)
	withSlot(t, s)
	rewind(t, s, func() {
		relay := s.Relay()
		s.Insert("a1")
		s.Expect("a1")
		s.Stop(relay)
	})

	// An aborted record ends one segment and its marker starts the next. Compaction removes
	// the record. Kafka 4.4 then returns the marker; an older broker can return only the empty batch.
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addr()), kgo.DisableClientMetrics(), kgo.TransactionalID(checkpointTopic),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	equal(t, "the error of NewClient", err, nil)
	defer client.Close()
	equal(t, "the error of BeginTransaction", client.BeginTransaction(), nil)
	aborted := &kgo.Record{Topic: checkpointTopic, Key: []byte("aborted"), Value: make([]byte, abortedBytes)}
	equal(t, "the error of ProduceSync", client.ProduceSync(t.Context(), aborted).FirstErr(), nil)
	time.Sleep(2 * segmentAge)
	equal(t, "the error of EndTransaction", client.EndTransaction(t.Context(), kgo.TryAbort), nil)
	rig.Eventually(t, "compaction of "+checkpointTopic, func() bool {
		directories, err := kafka.Admin.DescribeBrokerLogDirs(t.Context(), 0, kadm.TopicsSet{checkpointTopic: {0: {}}})
		return err == nil && directories.Size() < abortedBytes
	})

	s.Relay()
	s.Insert("a2")
	s.Expect("a1", "a2")
}
