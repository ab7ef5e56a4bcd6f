//go:build large

package e2e

import (
	"fmt"
	"testing"

	"github.com/walpost/walpost/test/rig"
)

// expectBoundedMemory fails if the relay's peak RSS exceeds twice rowBytes, or if its RSS stays high.
func expectBoundedMemory(t *testing.T, relay *rig.Relay, rowBytes int64) {
	t.Helper()
	peakBytes := relay.PeakRSS()
	t.Logf("peak RSS: %d MB", peakBytes/1e6)
	if peakBytes > 2*rowBytes {
		t.Fatalf("peak RSS is %d bytes, expected at most %d", peakBytes, 2*rowBytes)
	}
	rig.Eventually(t, "RSS to fall below 60 MB", func() bool { return relay.Metric("process_resident_memory_bytes") < 60e6 })
}

func TestLargeRowsOf200MBTakeAtMostTwiceTheSizeOfOne(t *testing.T) {
	const rowBytes = 200e6
	s := openWithPayloadType(t, "text")
	insertLargeRows(s, "text", rowBytes, "a1")
	relay := s.Relay("--backfill", "all")
	insertLargeRows(s, "text", rowBytes, "b1", "c1")
	s.Insert("d1")
	s.Expect("d1")
	expectBoundedMemory(t, relay, rowBytes)
	for _, id := range []string{"a1", "b1", "c1"} {
		expectStoredPayload(t, s, id)
	}
}

func TestLargeRowOf600MBBecomesADeadLetter(t *testing.T) {
	const rowBytes = 600e6
	s := openWithPayloadType(t, "text")
	relay := s.Relay()
	insertLargeRows(s, "text", rowBytes, "a1")
	s.Insert("a2", "b1")
	s.Expect("b1")
	expectBoundedMemory(t, relay, rowBytes)
	expectStoredPayload(t, s, "a1")
	s.Walpost(0, fmt.Sprint("dead-letters discard --yes ", rig.Value[int](s.Postgres, `SELECT id FROM walpost.dead_letters WHERE state = 'dead'`)))
	rig.Eventually(t, "the parked event to be released", func() bool { return kafka.Count(t, s.Topic) == 2 })
	equal(t, "payload size in the outbox", rig.Value[int](s.Postgres, `SELECT octet_length(payload) FROM outbox WHERE id = 'a1'`), rowBytes)
}

// As hexadecimal text, 600 MB of bytea exceed the 1 GB that Postgres can send.
func TestLargeRowThatPostgresCannotSendHasAWorkingRemedy(t *testing.T) {
	const rowBytes = 600e6
	s := openWithPayloadType(t, "bytea")
	relay := s.Relay()
	insertLargeRows(s, "bytea", rowBytes, "a1")
	s.Insert("a2")
	const moveSQL = `CREATE TABLE oversized_rows AS WITH moved AS (DELETE FROM %s WHERE %s RETURNING *) SELECT * FROM moved;`
	relay.WaitUnready(fmt.Sprintf(moveSQL, "THE_OUTBOX", "THE_ROW_CONDITION") + " then run `walpost drop` and `walpost recover --resend`")

	s.Stop(relay)
	s.Exec(fmt.Sprintf(moveSQL, "outbox", "id = 'a1'"))
	s.Walpost(0, "drop --yes")
	s.Walpost(0, "recover --resend --yes")
	s.Relay()
	s.Insert("a3")
	s.Expect("a2", "a3")
	equal(t, "size of the moved payload", rig.Value[int](s.Postgres, `SELECT octet_length(payload) FROM oversized_rows`), rowBytes)
}
