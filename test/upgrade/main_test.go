// Package upgrade runs the previous release, then the current binary on what it
// stored, against real Postgres and real Apache Kafka.
package upgrade

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// kafka is shared by all tests. It creates missing topics with three partitions.
var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{Links: 2})
		return m.Run()
	})
}

const (
	// cleanupConfig makes every delivered row expire at once.
	cleanupConfig = "cleanup: {retain: 1ms}\n"
	// cleanupPeriod is long enough for cleanup to delete a row that it must keep.
	cleanupPeriod = 3 * time.Second
	// gapMessage is part of every report of missed events.
	gapMessage = "events may have been missed"
)

// migration is one way to migrate the walpost schema.
type migration struct {
	name  string
	apply func(*testing.T, *shop.Shop)
}

var (
	// migrateByRun leaves the migration to the next relay.
	migrateByRun  = migration{"run", func(*testing.T, *shop.Shop) {}}
	migrateByInit = migration{"init", func(t *testing.T, s *shop.Shop) {
		s.Walpost(0, "init --postgres "+s.Postgres.URL())
		assertFormat(t, s, 2)
	}}
	migrateBySQL = migration{"init --print", func(t *testing.T, s *shop.Shop) {
		printed := s.Command("init", "--print").Run(t)
		assertEqual(t, "the exit code of init --print", printed.Code, 0)
		assertFormat(t, s, 1)
		psql := exec.Command(s.Bin("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", s.Postgres.URL())
		psql.Stdin = strings.NewReader(printed.Stdout)
		if output, err := psql.CombinedOutput(); err != nil {
			t.Fatalf("psql failed on the output of init --print: %v\n%s", err, output)
		}
		assertFormat(t, s, 2)
	}}
	// During a gap init changes nothing and reports the gap, which leaves the migration to the next relay.
	attemptInitDuringGap = migration{"init", func(t *testing.T, s *shop.Shop) {
		s.Walpost(1, "init", gapMessage, "walpost recover")
		assertFormat(t, s, 1)
	}}
	migrations          = []migration{migrateByRun, migrateByInit, migrateBySQL}
	migrationsDuringGap = []migration{migrateByRun, attemptInitDuringGap, migrateBySQL}
)

func buildPreviousCommand(t *testing.T, s *shop.Shop, args ...string) rig.Command {
	t.Helper()
	cmd := s.Command(args...)
	cmd.Binary = rig.PreviousBinary(t)
	return cmd
}

// runPrevious runs a command of the previous release, which must exit 0, and returns its standard output.
func runPrevious(t *testing.T, s *shop.Shop, args string) string {
	t.Helper()
	result := buildPreviousCommand(t, s, strings.Fields(args)...).Run(t)
	assertEqual(t, "the exit code of the previous release's "+args, result.Code, 0)
	return result.Stdout
}

// launchPrevious starts a relay of the previous release without waiting for it.
func launchPrevious(t *testing.T, s *shop.Shop, args ...string) *rig.Relay {
	t.Helper()
	return rig.StartRelay(t, buildPreviousCommand(t, s, args...))
}

// startPrevious starts a relay of the previous release and waits until it streams.
func startPrevious(t *testing.T, s *shop.Shop, args ...string) *rig.Relay {
	t.Helper()
	return waitForLeader(launchPrevious(t, s, args...))
}

func waitForLeader(relay *rig.Relay) *rig.Relay {
	relay.WaitLog(`"streaming"`)
	relay.WaitReady()
	return relay
}

// stopRelay stops the only relay and waits until Postgres has released its slot.
func stopRelay(t *testing.T, s *shop.Shop, relay *rig.Relay) {
	t.Helper()
	s.Stop(relay)
	waitForInactiveSlot(t, s)
}

func waitForInactiveSlot(t *testing.T, s *shop.Shop) {
	t.Helper()
	rig.Eventually(t, "the slot to be inactive", func() bool { return !s.Slot("walpost").Active })
}

// skipEvent commits an event and advances the inactive slot past it.
func skipEvent(s *shop.Shop, id string) {
	s.Insert(id)
	s.Exec(`SELECT pg_replication_slot_advance('walpost', pg_current_wal_lsn())`)
}

// recordGapWithPrevious makes the previous release store a slot_advanced gap, in which event id is missed.
func recordGapWithPrevious(t *testing.T, s *shop.Shop, id string) {
	t.Helper()
	skipEvent(s, id)
	relay := launchPrevious(t, s)
	relay.WaitUnready(gapMessage)
	rig.Eventually(t, "the gap to be stored", func() bool { return getStoredGap(s) != "" })
	stopRelay(t, s, relay)
}

func getStoredGap(s *shop.Shop) string {
	return rig.Value[string](s.Postgres, `SELECT coalesce(gap::text, '') FROM walpost.slots`)
}

// insertMalformed commits an event that becomes a dead letter.
func insertMalformed(s *shop.Shop, id string) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ($1, $2, $3, '[1]')`, id, s.Aggregate, id[:1])
}

func getDeadLetterID(s *shop.Shop, eventID string) string {
	return rig.Value[string](s.Postgres, `SELECT id::text FROM walpost.dead_letters WHERE event_id = convert_to($1, 'UTF8')`, eventID)
}

// waitForDeadLetters waits until walpost.dead_letters holds exactly the expected "id:state" pairs.
func waitForDeadLetters(t *testing.T, s *shop.Shop, expected string) {
	t.Helper()
	waitForValue(t, s, expected, `SELECT coalesce(string_agg(encode(event_id, 'escape') || ':' || state, ' ' ORDER BY event_id), '')
		FROM walpost.dead_letters`)
}

// waitForValue waits until a query of one text value returns expected.
func waitForValue(t *testing.T, s *shop.Shop, expected, query string) {
	t.Helper()
	var actual string
	defer func() {
		if actual != expected {
			t.Logf("the last result was %.500q", actual)
		}
	}()
	rig.Eventually(t, fmt.Sprintf("%q from %s", expected, query), func() bool {
		actual = rig.Value[string](s.Postgres, query)
		return actual == expected
	})
}

const outboxIDsSQL = `SELECT coalesce(string_agg(id, ' ' ORDER BY id), '') FROM outbox`

// assertRowsKept fails if any of the rows is absent from the outbox within cleanupPeriod.
func assertRowsKept(t *testing.T, s *shop.Shop, ids ...string) {
	t.Helper()
	rig.Consistently(t, cleanupPeriod, fmt.Sprint("the outbox holds ", ids), func() bool {
		return rig.Value[bool](s.Postgres, `SELECT array_agg(id) @> $1 IS TRUE FROM outbox`, ids)
	})
}

// assertCleanupKeepsOnly waits until cleanup has deleted every other row, including a new one.
func assertCleanupKeepsOnly(t *testing.T, s *shop.Shop, ids ...string) {
	t.Helper()
	s.Insert("z-cleanup")
	waitForValue(t, s, strings.Join(slices.Sorted(slices.Values(ids)), " "), outboxIDsSQL)
	if len(ids) > 0 {
		assertRowsKept(t, s, ids...)
	}
}

// assertNoGap fails if the database stores a gap, or if one of the running relays has reported one.
func assertNoGap(t *testing.T, s *shop.Shop, relays ...*rig.Relay) {
	t.Helper()
	assertEqual(t, "the stored gap", getStoredGap(s), "")
	for _, relay := range relays {
		relay.WaitReady()
		assertEqual(t, "walpost_gap", relay.Metric("walpost_gap"), 0)
		assertEqual(t, "whether the log reports a gap", strings.Contains(relay.Log(), gapMessage), false)
	}
}

func assertFormat(t *testing.T, s *shop.Shop, expected int) {
	t.Helper()
	assertEqual(t, "the schema's format", rig.Value[int](s.Postgres, `SELECT version FROM walpost.format`), expected)
}

func assertEqual[V comparable](t *testing.T, name string, actual, expected V) {
	t.Helper()
	if actual != expected {
		t.Fatalf("%s is %v, expected %v", name, actual, expected)
	}
}
