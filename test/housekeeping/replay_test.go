package housekeeping

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestVerifyFindsADeletedTopicAndReplayRepairsIt(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	// More than one FETCH of the replay's cursor.
	s.InsertMany("e", 4000, 10)
	s.WaitConfirmed("walpost")
	audit(t, s, 0, "matched=4000")
	s.Stop(relay)
	rig.Eventually(t, "the slot to be free", func() bool { return !s.Slot("walpost").Active })
	slot := s.Slot("walpost").ConfirmedLSN

	kafka.DeleteTopic(t, s.Topic)
	s.Walpost(1, "verify", "the topic does not exist", "missing         4000", "walpost replay")
	s.Walpost(0, "replay --dry-run", "Selected 4000 events")
	s.Walpost(1, "replay", "not confirmed")
	if len(kafka.Partitions(t, s.Topic)) > 0 {
		t.Fatal("the topic is back before anything was sent")
	}
	s.Walpost(0, "replay --yes --topic "+s.Topic, "Sent 4000 of 4000")
	audit(t, s, 0, "matched=4000")
	records := kafka.Read(t, s.Topic)
	shop.InOrder(t, records, shop.Numbered("e", 4000))
	if _, err := time.Parse(time.RFC3339, rig.Header(records[0], "replayed")); err != nil {
		t.Fatalf("the replayed header: %v", err)
	}
	if now := s.Slot("walpost").ConfirmedLSN; now != slot {
		t.Fatalf("the slot moved from %s to %s", slot, now)
	}
}

func TestReplaySelectsRows(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(insertAt(s, "a1", "3h") + ";" + insertAt(s, "b1", "2h") + ";" + insertAt(s, "a2", "1min") + ";" + insertAt(s, "c''1", "1min"))
	s.Exec(`INSERT INTO outbox (id, aggregate_type) VALUES ('d1', 'other')`)
	for i, c := range [][2]string{
		{"--since 150m --until 1h", "b1"}, {"--id a1,c'1", "a1 c'1"}, {"--aggregate a --since 1h", "a2"}, {"--topic outbox.event.other", "d1"},
	} {
		topic := s.Topic + ".copy" + string(rune('a'+i))
		s.Walpost(0, "replay --yes --to-topic "+topic+" "+c[0])
		if got := slices.Sorted(slices.Values(rig.IDs(kafka.Read(t, topic)))); strings.Join(got, " ") != c[1] {
			t.Errorf("%s sent %v, want %s", c[0], got, c[1])
		}
	}
	s.Walpost(1, "replay --yes --id nobody", "Not among the selected rows: 1", "nothing to send")
	s.Walpost(2, "replay --yes --id=", "--id is empty")
	s.Walpost(2, "replay --since 1h --until 2h", "is not before")
	s.Walpost(2, "replay --to-topic a/b", "illegal")
	s.Exec(`ALTER TABLE outbox DROP created_at`)
	s.Walpost(2, "replay --since 1h", "no time column")
}

func TestReplayNamesWhatItDoesNotSend(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	insertMalformed(s, "a1")
	s.Insert("a2", "b1")
	s.Expect("b1")
	s.Stop(relay)
	insertMalformed(s, "c1")
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ('d1', $1, 'd', to_jsonb(repeat('x', 1500000)))`, s.Aggregate)
	s.Insert("d2", "e1")
	s.Walpost(1, "replay --yes", "dead-letters list`): 2\n  a1\n  a2", "cannot be built: 1\n  c1: its headers", "Sent 2 of 4",
		"Refused by Kafka: 2\n  d1: its ", "bytes exceed max.message.bytes=", "d2: it follows a refused event")
	shop.InOrder(t, shop.Firsts(kafka.Read(t, s.Topic)), []string{"b1", "e1"})
}

func TestReplayKeepsToItsRateAndBlocksNeitherDDLNorShutdown(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("e", 5000, 10)
	began := time.Now()
	replay := s.Command("replay", "--yes", "--rate", "20").Start(t)
	replay.WaitLog("left")
	if sent, most := kafka.Count(t, s.Topic), int64(20*time.Since(began).Seconds())+2; sent > most {
		t.Fatalf("sent %d events, want at most %d", sent, most)
	}
	s.Exec(`SET LOCAL lock_timeout = '5s'; ALTER TABLE outbox ADD note text`)
	s.Pool().Reset()
	s.Postgres.Stop(rig.Smart)
	if code := replay.WaitExit(); code != 1 {
		t.Fatalf("replay exited %d", code)
	}
	shop.Mentions(t, replay.Log(), "gave way to a shutdown", "of 5000 events")
}

func TestReplayAndVerifyGiveUpOnAKafkaThatIsDown(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Link().Cut()
	s.Config = "kafka: {timeout: 1s}\n"
	s.Insert("a1")
	s.Walpost(1, "replay --yes", "Sent 0 of 1", "Kafka broker")
	s.Walpost(1, "verify", "Kafka broker")
}
