package e2e

import (
	"cmp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// twoBrokerChecks is long enough for a relay to find and confirm a loss.
const twoBrokerChecks = 7 * time.Second

func readGapKind(s *shop.Shop) string {
	return rig.Value[string](s.Postgres, `SELECT coalesce(gap->>'kind', '') FROM walpost.slots`)
}

func waitForGap(t *testing.T, s *shop.Shop, relay *rig.Relay, kind, cause string) {
	t.Helper()
	relay.WaitUnready(cause)
	rig.Eventually(t, "stored gap "+kind, func() bool { return readGapKind(s) == kind })
}

func waitForBrokerLoss(t *testing.T, s *shop.Shop, relay *rig.Relay, cause string) {
	t.Helper()
	waitForGap(t, s, relay, "broker_data_lost", cause)
}

func assertNoGap(t *testing.T, period time.Duration, shops ...*shop.Shop) {
	t.Helper()
	rig.Consistently(t, period, "no gap", func() bool {
		for _, s := range shops {
			if readGapKind(s) != "" {
				return false
			}
		}
		return true
	})
}

// waitForStoredPosition waits until partition 0 of the topic is stored with endOffset and has been checked.
func waitForStoredPosition(t *testing.T, s *shop.Shop, endOffset int) {
	t.Helper()
	if !rig.Value[bool](s.Postgres, `SELECT to_regclass('walpost.broker_positions') IS NOT NULL`) {
		return // a binary of schema format 1 fails at the next assertion
	}
	rig.Eventually(t, "the stored position", func() bool {
		return rig.Value[bool](s.Postgres, `
			SELECT EXISTS (SELECT FROM walpost.broker_positions WHERE positions->'topics'->$1::text->'partitions'->'0'
				@> jsonb_build_object('end_offset', $2::int, 'timestamp_verified', true))`, s.Topic, endOffset)
	})
}

// produceForeignRecords writes 10 records as another application would. A zero timestamp is the present.
func produceForeignRecords(t *testing.T, s *shop.Shop, timestamp time.Time) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Kafka.Addr()), kgo.DefaultProduceTopic(s.Topic))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for range 10 {
		if err := client.ProduceSync(t.Context(), &kgo.Record{Value: []byte("foreign"), Timestamp: timestamp}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDeletedTopicIsAGapOnceAndEventsFlow(t *testing.T) {
	for name, configure := range map[string]func(*testing.T, *shop.Shop) *shop.Shop{
		"at-least-once": func(_ *testing.T, s *shop.Shop) *shop.Shop { return s },
		"exactly-once":  exactlyOnce,
	} {
		t.Run(name, func(t *testing.T) {
			s := configure(t, shop.Open(t, kafka))
			leader := s.Relay()
			standby := standBy(t, s)
			s.Insert("a1", "b1", "c1")
			s.Expect("a1", "b1", "c1")
			kafka.DeleteTopic(t, s.Topic)
			deletedAt := time.Now()
			waitForBrokerLoss(t, s, leader, "was deleted")
			t.Logf("detected after %s", time.Since(deletedAt))
			equal(t, "partition count after the checks", len(kafka.Partitions(t, s.Topic)), 0)

			s.Insert("a2")
			kafka.WaitIDs(t, []string{"a2"}, s.Topic)
			s.Walpost(0, "recover --resend --yes")
			kafka.WaitIDs(t, []string{"a1", "b1", "c1", "a2"}, s.Topic)
			s.Stop(leader)
			s.Insert("b2")
			kafka.WaitIDs(t, []string{"b2"}, s.Topic)
			assertNoGap(t, twoBrokerChecks, s)
			standby.WaitReady()
		})
	}
}

func TestRecreatedTopicIsFoundByItsIDAfterATakeover(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	leader := s.Relay()
	s.Insert("a1")
	waitForStoredPosition(t, s, 1)
	link := s.Link()
	standby := standBy(t, s)
	link.Cut()
	leader.Kill()
	kafka.DeleteTopic(t, s.Topic)
	kafka.CreateTopic(t, s.Topic, 1)
	produceForeignRecords(t, s, time.Now().Add(-time.Hour))
	link.Restore()
	waitForBrokerLoss(t, s, standby, "its id changed")
}

func TestLossOfBackfilledRecordsIsAGap(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1")
	s.Stop(s.Relay("--backfill", "all"))
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
	kafka.DeleteTopic(t, s.Topic)
	waitForBrokerLoss(t, s, s.Launch(), "was deleted")
}

func TestLossOfPolledRecordsIsAGapOnce(t *testing.T) {
	s := polled(t)
	pollers := []*rig.Relay{poller(s, 16), poller(s, 8)}
	s.InsertMany("e", 200, 10)
	waitMarked(t, s)
	assertNoGap(t, twoBrokerChecks, s)
	kafka.DeleteTopic(t, s.Topic)
	for _, relay := range pollers {
		waitForBrokerLoss(t, s, relay, "was deleted")
	}
	s.Insert("a1")
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
	s.Walpost(0, "recover --accept-gap --yes")
	assertNoGap(t, twoBrokerChecks, s)
	for _, relay := range pollers {
		relay.WaitReady()
	}
}

func TestUnwritablePositionsStopNeitherEventsNorAStopNorDetection(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Exec(`ALTER TABLE walpost.broker_positions ADD CONSTRAINT full_disk CHECK (false)`)
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	kafka.DeleteTopic(t, s.Topic)
	waitForBrokerLoss(t, s, relay, "was deleted")
	s.Stop(relay)
	shop.Mentions(t, relay.Stderr(), "full_disk", "slot released")
}

// One restart of the broker truncates four topics. Each relay has a different kind of evidence.
func TestLostLogTailIsAGap(t *testing.T) {
	idle := shop.Open(t, kafka)
	cluster := rig.StartKafka(t, rig.KafkaOptions{Links: 1})
	idle.Kafka, idle.Brokers = cluster, cluster.Addr()
	backlogged, sequenced, refilled := exactlyOnce(t, idle.OpenSibling()), idle.OpenSibling(), idle.OpenSibling()
	link, broker := sequenced.Link(), cluster.Brokers[0]
	relays := map[*shop.Shop]*rig.Relay{}
	var restores []func()
	for _, s := range []*shop.Shop{idle, backlogged, sequenced, refilled} {
		cluster.CreateTopic(t, s.Topic, 1)
		relays[s] = s.Relay()
		s.Insert("a1")
		s.Expect("a1")
		restores = append(restores, broker.BackUpPartition(t, s.Topic+"-0"))
		s.Insert("a2", "a3")
		s.Expect("a1", "a2", "a3")
	}
	waitForStoredPosition(t, refilled, 3)
	backlogged.Stop(relays[backlogged])
	refilled.Stop(relays[refilled])
	link.Cut()
	broker.Kill()
	for _, restore := range restores {
		restore()
	}
	broker.Start(t)

	waitForBrokerLoss(t, idle, relays[idle], "ends before offset 1")

	backlogged.InsertMany("e", 100, 10)
	waitForBrokerLoss(t, backlogged, backlogged.Launch(), "had acknowledged records up to offset")
	cluster.WaitIDs(t, shop.Numbered("e", 100), backlogged.Topic)

	produceForeignRecords(t, sequenced, time.Now().Add(-time.Hour))
	sequenced.Insert("a4")
	link.Restore()
	waitForBrokerLoss(t, sequenced, relays[sequenced], "rejected sequence number 3")

	produceForeignRecords(t, refilled, time.Time{})
	waitForBrokerLoss(t, refilled, refilled.Launch(), "has a newer record at offset 1")

	for s := range relays {
		s.Walpost(0, "recover --accept-gap --yes")
		s.Insert("z1")
		cluster.WaitIDs(t, []string{"z1"}, s.Topic)
	}
	assertNoGap(t, twoBrokerChecks, idle, backlogged, sequenced, refilled)
}

func TestReplacedClusterIsAGapAndRoutineOperationsAreNot(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	kafka.CreateTopic(t, s.Topic, 1)
	s.Insert("a1")
	waitForStoredPosition(t, s, 1)
	s.Stop(relay)
	s.Kafka = rig.StartKafka(t, rig.KafkaOptions{Properties: map[string]string{
		"producer.id.expiration.ms": "1000", "producer.id.expiration.check.interval.ms": "500", "log.cleaner.backoff.ms": "200",
	}})
	s.Brokers = s.Kafka.Addr()
	s.Kafka.CreateTopic(t, s.Topic, 1)
	relay = s.Launch()
	waitForBrokerLoss(t, s, relay, "the cluster id changed")
	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()

	s.Insert("a2")
	waitForStoredPosition(t, s, 2)
	const readRowVersion = `SELECT xmin::text FROM walpost.broker_positions`
	rowVersion := rig.Value[string](s.Postgres, readRowVersion)
	assertNoGap(t, twoBrokerChecks, s) // the producer id expires
	equal(t, "row version of an idle relay's positions", rig.Value[string](s.Postgres, readRowVersion), rowVersion)
	s.Insert("a3")
	s.Expect("a1", "a2", "a3")

	s.Kafka.AlterTopic(t, s.Topic, "cleanup.policy", "compact,delete")
	s.Kafka.AlterTopic(t, s.Topic, "max.compaction.lag.ms", "100")
	rig.Eventually(t, "compaction", func() bool {
		s.Insert("a4")
		return rig.IDs(s.Delivered())[0] != "a1"
	})
	s.Kafka.GrowTopic(t, s.Topic, 3)
	assertNoGap(t, twoBrokerChecks, s)

	var everyRecord kadm.Offsets
	everyRecord.AddOffset(s.Topic, 0, -1, -1)
	deleted, err := s.Kafka.Admin.DeleteRecords(t.Context(), everyRecord)
	if err := cmp.Or(err, deleted.Error()); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "the empty topic's position to be removed", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT positions->'topics' = '{}' FROM walpost.broker_positions`)
	})
	s.Kafka.DeleteTopic(t, s.Topic)
	s.Insert("a5")
	s.Kafka.WaitIDs(t, []string{"a5"}, s.Topic)
	assertNoGap(t, twoBrokerChecks, s)
}
