package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestOversizedEventParksOnlyItsKeyAndRetryReleasesItInOrder(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	link := s.Link()
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	// With Kafka away, a3 is already queued behind a2 when a2 is refused.
	link.Cut()
	s.Exec(oversizedSQL(s, "a2"))
	s.Insert("b1", "a3", "b2")
	relay.WaitUnready("Kafka")
	link.Restore()
	waitLetters(t, s, "a2:dead a3:parked")
	s.Insert("a4", "b3")
	s.Expect("a1", "b1", "b2", "b3")
	equal(t, "letters once confirmed", openLetters(s), "a2:dead a3:parked a4:parked")
	s.Walpost(0, "dead-letters list", "max.message.bytes", "1 dead, 2 parked")
	shop.Mentions(t, s.Walpost(0, "dead-letters show "+letterID(s, "a2")), strings.Repeat("x", 1500000))
	rig.Eventually(t, "the metrics", func() bool {
		return relay.Metric("walpost_dead_letters") == 1 && relay.Metric("walpost_parked_events") == 2
	})
	equal(t, "payload in the log", strings.Contains(relay.Log(), "xxxx"), false)

	// A retry that fails again lets nothing pass.
	s.Walpost(1, "dead-letters retry --all", "--yes")
	s.Walpost(0, "dead-letters retry --all --yes")
	waitLetters(t, s, "a2:dead a3:parked a4:parked")

	// The request waits for whoever holds the slot next.
	s.Stop(relay)
	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "3000000")
	s.Walpost(0, "dead-letters retry --yes "+letterID(s, "a2"))
	s.Insert("a5")
	s.Relay()
	waitLetters(t, s, "")
	s.Insert("a6")
	s.WaitConfirmed("walpost")
	waitLetters(t, s, "")
	s.Expect("a1", "b1", "b2", "b3", "a2", "a3", "a4", "a5", "a6")
}

func TestEachKindOfUndeliverableEventBecomesADeadLetter(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD shard int`)
	kafka.CreateTopic(t, s.Topic, 1, "cleanup.policy=compact")
	s.Config = "messages: {prefix: outbox}\nkafka: {max_record_size: 10kB}\nmapping: {columns: {partition: shard}}"
	s.Relay()
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers, payload, shard) VALUES
		('illegal-topic', 'no spaces', 'a', NULL, '{}', NULL), ('null-topic', NULL, 'b', NULL, '{}', NULL),
		('headers', $1, 'c', '"text"', '{}', NULL), (NULL, $1, 'd', NULL, '{}', NULL),
		('client-limit', $1, 'e', NULL, to_jsonb(repeat('x', 20000)), NULL), ('keyless', $1, NULL, NULL, '{}', NULL),
		('no-such-partition', $1, 'f', NULL, '{}', 9)`, s.Aggregate)
	s.Exec(`SELECT pg_logical_emit_message(true, 'outbox', '\x00ff'::bytea)`)
	s.Insert("a1", "z1") // a's topic is unknown, so its key waits on every topic
	s.Expect("z1")
	equal(t, "letters", openLetters(s),
		"illegal-topic:dead null-topic:dead headers:dead :dead client-limit:dead keyless:dead no-such-partition:dead :dead a1:parked")
	s.Walpost(0, "dead-letters list --json", "is illegal", "is NULL", "headers are malformed", "max_record_size", "without key", "partition 9 of 1", "not a JSON object")

	s.Walpost(1, "dead-letters discard --yes 999", "no open letter 999")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "illegal-topic"))
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
}

func TestRetryUsesTheCorrectedMapping(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) VALUES ('a1', 'no spaces', 'a')`)
	s.Insert("a2")
	waitLetters(t, s, "a1:dead a2:parked")
	s.Stop(relay)
	s.Topic = s.Aggregate + ".fixed"
	s.Config = "mapping: {topic: " + s.Topic + "}"
	s.Relay()
	s.Walpost(0, "dead-letters retry --all --yes")
	waitLetters(t, s, "")
	s.Expect("a1", "a2")
}

func TestRedeliveryNeverRevivesAResolvedLetter(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Exec(`SELECT pg_copy_logical_replication_slot('walpost', 'earlier')`)
	relay := s.Relay()
	s.Exec(oversizedSQL(s, "a1"))
	s.Insert("a2")
	waitLetters(t, s, "a1:dead a2:parked")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a1"))
	waitLetters(t, s, "")
	s.Expect("a2")
	relay.Kill()
	waitFree(t, s)

	// The slot goes back, as it can in a crash, and a1 would now fit.
	s.Exec(`SELECT pg_drop_replication_slot('walpost'), pg_copy_logical_replication_slot('earlier', 'walpost')`)
	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "3000000")
	s.Relay()
	s.Insert("a3")
	s.Expect("a2", "a3")
	equal(t, "letters", openLetters(s), "")
}

func TestReleaseAfterACrashWaitsForEarlierUndeliveredEvents(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = "buffer: 16MB"
	relay := s.Relay()
	link.Cut()
	s.InsertMany("e", 20000, 10) // keeps the restarted stream busy while the desk starts
	s.Insert("a1")
	s.Exec(malformedSQL(s, "a2"))
	s.Insert("a3")
	waitLetters(t, s, "a2:dead a3:parked")
	relay.Kill()
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a2"))
	link.Restore()
	s.Relay()
	waitLetters(t, s, "")
	s.WaitConfirmed("walpost")
	waitLetters(t, s, "")
	var ids []string
	for _, r := range s.Delivered() {
		if string(r.Key) == "a" {
			ids = append(ids, rig.Header(r, "id"))
		}
	}
	equal(t, "key a", fmt.Sprint(ids), "[a1 a3]")
}

func TestLSNHoldsUntilTheDeadLetterIsDurable(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Exec(`ALTER TABLE walpost.dead_letters ADD CONSTRAINT full_disk CHECK (false)`)
	s.Exec(oversizedSQL(s, "a1"))
	refused := s.CurrentLSN()
	s.Insert("b1")
	kafka.WaitIDs(t, []string{"b1"}, s.Topic)
	relay.WaitUnready("full_disk")
	rig.Consistently(t, time.Second, "the slot to stay behind a1", func() bool { return s.Slot("walpost").ConfirmedLSN < refused })
	s.Exec(`ALTER TABLE walpost.dead_letters DROP CONSTRAINT full_disk`)
	s.Expect("b1")
	equal(t, "letters", openLetters(s), "a1:dead")
}

func TestInHaltModeNothingOvertakesAndTheSlotStaysBehindTheStalledPartition(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 3)
	other := "b"
	for rig.JavaPartition(other, 3) == rig.JavaPartition("a", 3) {
		other = string(other[0] + 1)
	}
	s.Config = "dead_letters: {mode: halt}"
	relay := s.Relay()
	s.Exec(oversizedSQL(s, "a1"))
	refused := s.CurrentLSN()
	s.Insert("a2", other+"1", "a3")
	kafka.WaitIDs(t, []string{other + "1"}, s.Topic)
	relay.WaitUnready(`halted at event "a1"`)
	equal(t, "events", len(kafka.Read(t, s.Topic)), 1)
	relay.Kill()
	equal(t, "slot is behind a1", s.Slot("walpost").ConfirmedLSN < refused, true)

	relay = s.Launch()
	relay.WaitUnready(`halted at event "a1"`)
	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "3000000")
	s.ExpectFirsts("a1", "a2", other+"1", "a3")
	relay.WaitReady()

	s.Exec(malformedSQL(s, "a4"))
	relay.WaitUnready(`halted at event "a4"`)
	equal(t, "letters", openLetters(s), "")
	s.Stop(relay)
}

func TestTopicThatRefusesEveryRowIsWaitedForNotDeadLettered(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1, "cleanup.policy=compact")
	s.Config = "mapping: {columns: {key: []}}"
	relay := s.Relay()
	s.Insert("a1", "a2")
	relay.WaitUnready("without key")
	equal(t, "letters", openLetters(s), "")
	kafka.AlterTopic(t, s.Topic, "cleanup.policy", "delete")
	s.Expect("a1", "a2")
}

func TestRelayHaltsAtTheDeadLetterLimitUntilTheyAreResolved(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = "dead_letters: {limit: 3}"
	relay := s.Relay()
	s.Exec(malformedSQL(s, "a1"))
	s.Insert("a2", "a3", "a4", "b1")
	relay.WaitUnready("dead_letters.limit (3)")
	waitLetters(t, s, "a1:dead a2:parked a3:parked")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a1"))
	s.WaitConfirmed("walpost")
	waitLetters(t, s, "")
	records := s.Delivered()
	equal(t, "key a", fmt.Sprint(slices.DeleteFunc(rig.IDs(records), func(id string) bool { return id == "b1" })), "[a2 a3 a4]")
	equal(t, "events", len(records), 4)
	relay.WaitReady()
}

func TestParkedTopicIsReleasedInOrderUnderSteadyWrites(t *testing.T) {
	s := shop.Open(t, kafka)
	// The rule asks for more replicas than there are brokers, so the topic stays missing.
	s.Config = "buffer: 100kB\nkafka: {create_topics: {match: '" + s.Topic + "', partitions: 1, replication: 3}}"
	relay := s.Relay()
	s.InsertMany("e", 2500, 100)
	s.Exec(`INSERT INTO outbox (id, aggregate_type) VALUES ('keyless', $1), ('flows', $1 || '-other')`, s.Aggregate)
	relay.WaitUnready(`topic "` + s.Topic + `" does not exist`)
	equal(t, "letters", openLetters(s), "")

	s.Walpost(0, "dead-letters park --topic "+s.Topic)
	kafka.WaitIDs(t, []string{"flows"}, s.Topic+"-other")
	s.WaitConfirmed("walpost")
	relay.WaitReady()
	s.Stop(relay)
	s.Relay()

	kafka.CreateTopic(t, s.Topic, 1)
	s.Walpost(0, "dead-letters retry --yes --topic "+s.Topic, "Released topic")
	want := append(shop.Numbered("e", 2500), "keyless")
	rig.Eventually(t, "an event to pass the table by", func() bool {
		id := fmt.Sprint(string(rune('a'+len(want)%26)), len(want))
		want = append(want, id)
		s.Insert(id)
		return openLetters(s) == "" && rig.Value[bool](s.Postgres,
			`SELECT NOT EXISTS (SELECT FROM walpost.dead_letters WHERE event_id = convert_to($1, 'UTF8'))`, want[len(want)-2])
	})
	kafka.WaitIDs(t, want, s.Topic)
	s.Expect(want...)
}

func TestBackfillDeadLettersAndGoesOn(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1")
	s.Exec(oversizedSQL(s, "a2"))
	s.Insert("a3", "b1")
	s.Relay("--backfill", "all")
	s.Insert("a4")
	s.Expect("a1", "b1")
	equal(t, "letters", openLetters(s), "a2:dead a3:parked a4:parked")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a2"))
	waitLetters(t, s, "")
	s.Expect("a1", "b1", "a3", "a4")
}

func TestRoleThatCannotWriteRelaysFromAnExistingSlotAndHaltsAtARefusal(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE ROLE reader LOGIN REPLICATION; CREATE PUBLICATION walpost FOR TABLE outbox WITH (publish = 'insert')`)
	s.URL = s.URLWith(rig.URLOptions{User: "reader"})
	s.Walpost(1, "run --backfill none", "permission denied")
	equal(t, "slot", s.Slot("walpost").Exists, false)
	s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')`)
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Exec(malformedSQL(s, "a2"))
	shop.Mentions(t, relay.WaitUnready(`halted at event "a2"`), "cannot write dead letters")
}
