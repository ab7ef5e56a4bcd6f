// Package e2e drives the built binary against real Postgres and real Apache Kafka.
package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// kafka is shared by all tests. It creates missing topics with three partitions.
var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{Links: 16})
		return m.Run()
	})
}

const docs = "../../docs/"

// quick makes the relay give up on a silent server, or on draining, in test time.
const quick = "postgres: {timeout: 4s}\nkafka: {timeout: 3s}\nshutdown_timeout: 1s\n"

// oversizedSQL inserts an event that no topic with default settings takes.
func oversizedSQL(s *shop.Shop, id string) string {
	return fmt.Sprintf(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload)
		VALUES ('%s', '%s', '%s', jsonb_build_object('pad', repeat('x', 1500000)))`, id, s.Aggregate, id[:1])
}

// malformedSQL inserts an event whose headers are no JSON object.
func malformedSQL(s *shop.Shop, id string) string {
	return fmt.Sprintf(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ('%s', '%s', '%s', '[1]')`, id, s.Aggregate, id[:1])
}

// openLetters returns "id:state" of each unresolved letter, in order.
func openLetters(s *shop.Shop) string {
	return strings.Join(rig.Values[string](s.Postgres, `
		SELECT coalesce(encode(event_id, 'escape'), '') || ':' || state FROM walpost.dead_letters
		WHERE resolved_at IS NULL ORDER BY era, lsn, ordinal, committed_at, id`), " ")
}

func waitLetters(t *testing.T, s *shop.Shop, want string) {
	t.Helper()
	got := ""
	defer func() {
		if t.Failed() {
			t.Logf("letters: %.500s", got)
		}
	}()
	rig.Eventually(t, "letters "+want, func() bool {
		got = openLetters(s)
		return got == want
	})
}

// letterID returns the number by which commands know an event's letter.
func letterID(s *shop.Shop, event string) string {
	return rig.Value[string](s.Postgres, `SELECT id::text FROM walpost.dead_letters WHERE event_id = convert_to($1, 'UTF8')`, event)
}

// waitFree waits until no connection holds the slot.
func waitFree(t *testing.T, s *shop.Shop) {
	t.Helper()
	rig.Eventually(t, "the slot to be free", func() bool { return !s.Slot("walpost").Active })
}

// withSlot leaves the shop set up, with no relay running.
func withSlot(t *testing.T, s *shop.Shop) *shop.Shop {
	t.Helper()
	s.Stop(s.Relay())
	waitFree(t, s)
	return s
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}
