package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// launchWithPipedLog starts a ready relay whose stderr is the returned pipe, which nobody reads.
func launchWithPipedLog(t *testing.T, s *shop.Shop) (relay *rig.Relay, reader, writer *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	command := s.Command()
	command.Stderr = writer
	relay = rig.StartRelay(t, command)
	relay.WaitReady()
	return relay, reader, writer
}

func TestBlockedLogStopsNeitherEventsNorPostgresNorSIGTERM(t *testing.T) {
	s := shop.Open(t, kafka)
	relay, _, pipe := launchWithPipedLog(t, s)
	go func() { _, _ = pipe.Write(make([]byte, 2<<20)) }() // more than a pipe holds

	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) SELECT 'bad' || i, $1, i, '[1]' FROM generate_series(1, 10000) i`, s.Aggregate)
	s.Insert("a1")
	s.Expect("a1")
	s.Restart()
	s.Insert("a2")
	s.ExpectFirsts("a1", "a2")
	_, isServed := relay.LookupMetric("walpost_log_dropped_lines_total")
	equal(t, "whether dropped lines are counted", isServed, true)
	s.Stop(relay)
}

func TestRelayOutlivesTheReaderOfItsLog(t *testing.T) {
	s := shop.Open(t, kafka)
	relay, reader, _ := launchWithPipedLog(t, s)
	_ = reader.Close()
	s.Restart() // which the relay logs
	s.Insert("a1")
	s.Expect("a1")
	s.Stop(relay)
}

func TestEveryReplicaStaysUpThroughALostSlotAndResumesAfterRecover(t *testing.T) {
	s := shop.Open(t, kafka)
	relays := []*rig.Relay{s.Relay(), s.Launch()}
	relays[1].WaitReady()
	s.Insert("a1")
	s.Expect("a1")
	insertedAt := rig.Value[time.Time](s.Postgres, `SELECT created_at FROM outbox`)
	s.Walpost(0, "drop --yes")
	s.Insert("a2")

	relays = append(relays, s.Launch())
	for _, relay := range relays {
		_, text, _ := strings.Cut(relay.WaitUnready("the last delivered event was committed at "), "was committed at ")
		committedAt, err := time.Parse(time.RFC3339, strings.Fields(text)[0])
		equal(t, "whether "+text+" is the time of a1", err == nil && committedAt.Sub(insertedAt).Abs() < 10*time.Second, true)
		s.WaitGapKind(relay, "slot_lost")
	}
	s.Walpost(0, "recover --resend --yes")
	for _, relay := range relays {
		relay.WaitReady()
	}
	s.Insert("a3")
	s.ExpectFirsts("a1", "a2", "a3")
}

func TestRestartedRelayWaitsForARepairOfItsRole(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE ROLE relay LOGIN SUPERUSER`)
	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	withSlot(t, s).Exec(`ALTER ROLE relay NOSUPERUSER`)
	s.Insert("a1")
	s.LaunchUnready(`ALTER ROLE "relay" REPLICATION`)
	s.Exec(`ALTER ROLE relay REPLICATION`)
	s.Expect("a1")
}

func TestFatalErrorIsALineOfTheJSONLog(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	relay := s.Launch()
	equal(t, "exit code", relay.WaitExit(), 2)
	var last struct{ Level, Msg, Fix string }
	for line := range strings.Lines(relay.Stderr()) {
		if err := json.Unmarshal([]byte(line), &last); err != nil {
			t.Fatalf("line %q: %v", line, err)
		}
	}
	shop.Mentions(t, last.Level+last.Msg, "ERROR", "table public.outbox does not exist")
	shop.Mentions(t, last.Fix, "walpost init")
}

func TestErrorDuringShutdownIsLogged(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = "shutdown_timeout: 80s"
	link := s.Link()
	relay := s.Relay()
	link.Cut()
	s.Insert("a1")
	rig.Eventually(t, "a pending event", func() bool { return relay.Metric("walpost_pending_events") == 1 })
	relay.Signal(syscall.SIGTERM)
	s.Exec(`SELECT pg_sleep(1), pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE NOT temporary`)
	equal(t, "exit code", relay.WaitExit(), 0)
	shop.Mentions(t, relay.Log(), "shutdown did not complete")
}

func TestFailedTransactionAfterALostPublicationIsRetried(t *testing.T) {
	s := exactlyOnce(t, shop.Open(t, kafka))
	s.Config = strings.Replace(s.Config, "walpost.checkpoints", s.Aggregate, 1)
	link := s.Link()
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	link.Cut()
	s.Insert("a2")
	s.Exec(`DROP PUBLICATION walpost`)
	s.Insert("a3")
	waitFree(t, s)
	relay.WaitUnready("gap")
	commitCheckpoint(t, s.Aggregate, `{"format": 1}`) // fences the relay's producer
	link.Restore()
	kafka.WaitIDs(t, []string{"a1", "a2"}, s.Topic)
}

func TestIdleRelayWithCleanupAndScrapesRunsAtMostThreeStatementsASecond(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"log_statement": "all", "autovacuum": "off"}}).WithOutbox()
	s.Config = "cleanup: {retain: 1h}"
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	countStatements := func() int {
		log := s.Log()
		return strings.Count(log, " walpost LOG:  execute") + strings.Count(log, " walpost LOG:  statement")
	}
	// The checkpoints that follow an event become rarer, so the first windows can have more.
	const windowSeconds = 15
	rig.Eventually(t, "a window with at most 3 statements a second", func() bool {
		before := countStatements()
		for range windowSeconds {
			time.Sleep(time.Second)
			equal(t, "walpost_postgres_up", relay.Metric("walpost_postgres_up"), 1)
		}
		statementCount := countStatements() - before
		t.Logf("%d statements in %d s", statementCount, windowSeconds)
		return statementCount > 0 && statementCount <= 3*windowSeconds
	})
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox`)
	s.WaitGapKind(relay, "table_unpublished")
}

func TestDroppedSchemaIsAGapWhilePolling(t *testing.T) {
	s := polled(t)
	relay := s.Launch()
	relay.WaitReady()
	s.Exec(`DROP SCHEMA walpost CASCADE`)
	s.WaitGapKind(relay, "state_lost")
	s.Walpost(0, "recover --accept-gap --yes", "the walpost schema was dropped")
	relay.WaitReady()
	s.Insert("a1")
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
}

func TestDroppedSchemaDuringABackfillIsAGapAndTheBackfillFinishes(t *testing.T) {
	s, link, relay := stalledBackfill(t)
	s.Exec(`DROP SCHEMA walpost CASCADE`)
	s.WaitGapKind(relay, "state_lost")
	link.Restore()
	relay.WaitLog(`"streaming"`)
	s.ExpectFirsts(shop.Numbered("old", 3000)...)
	s.WaitGapKind(relay, "state_lost")
}
