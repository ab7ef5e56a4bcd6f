package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/manual"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// polled returns a shop set up as the manual says, on a server that cannot stream.
func polled(t *testing.T) *shop.Shop {
	return polledAt(t, "replica")
}

func polledAt(t *testing.T, walLevel string) *shop.Shop {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"wal_level": walLevel}}).WithOutbox()
	page := manual.Open(t, docs+"polling.md")
	s.Exec(page.Block("Prepare a table", "sql"))
	s.Config = page.Block("Set up", "yaml") + "\n"
	return s
}

func poller(s *shop.Shop, buckets int) *rig.Relay {
	relay := s.Launch()
	relay.WaitLog(fmt.Sprintf(`"buckets":%d`, buckets))
	relay.WaitReady()
	return relay
}

func unmarked(s *shop.Shop) int {
	return rig.Value[int](s.Postgres, `SELECT count(*) FROM outbox WHERE published_at IS NULL`)
}

func waitMarked(t *testing.T, s *shop.Shop) {
	t.Helper()
	rig.Eventually(t, "every row to be marked", func() bool { return unmarked(s) == 0 })
}

func expectPolled(t *testing.T, s *shop.Shop, ids ...string) {
	t.Helper()
	waitMarked(t, s)
	shop.InOrder(t, kafka.Read(t, s.Topic), ids)
}

// trickle commits batches of ten events on ten keys until the returned function is called.
func trickle(s *shop.Shop) (stop func()) {
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; ; i++ {
			select {
			case <-stopped:
				return
			case <-time.After(10 * time.Millisecond):
				s.InsertMany(fmt.Sprintf("t%d-", i), 10, 10)
			}
		}
	}()
	return func() {
		close(stopped)
		<-done
	}
}

// expectKeyOrder fails unless Kafka has each row, and each key's first occurrences in order. It returns the repeats.
func expectKeyOrder(t *testing.T, s *shop.Shop) (repeats int) {
	t.Helper()
	records := kafka.Read(t, s.Topic)
	firsts, got := shop.Firsts(records), map[string][]string{}
	for _, r := range firsts {
		got[string(r.Key)] = append(got[string(r.Key)], rig.Header(r, "id"))
	}
	for _, key := range rig.Values[string](s.Postgres, `SELECT DISTINCT aggregate_id FROM outbox`) {
		if want := rig.Values[string](s.Postgres, `SELECT id FROM outbox WHERE aggregate_id = $1 ORDER BY seq`, key); !slices.Equal(got[key], want) {
			t.Fatalf("key %s has %d events, want %d: %.600s", key, len(got[key]), len(want), fmt.Sprint(got[key]))
		}
	}
	return len(records) - len(firsts)
}

func TestPollingSendsUnmarkedRowsAndNeverSkipsALateCommit(t *testing.T) {
	s := polled(t)
	late := s.Begin()
	late.Exec(s.InsertSQL("b1"))
	s.InsertMany("e", 3000, 1500)
	s.Exec(`INSERT INTO outbox (id, aggregate_type) VALUES ($1, $2)`, `q"\,{NULL}`, s.Aggregate)
	poller(s, 16)
	want := append(shop.Numbered("e", 3000), `q"\,{NULL}`)
	expectPolled(t, s, want...)
	late.Commit()
	expectPolled(t, s, append(want, "b1")...)
	s.Walpost(0, "verify", "in flight       0")
	equal(t, "slots", rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_replication_slots`), 0)
}

func TestPollingMarksOnlyAfterTheAckAndHoldsNothingUpMeanwhile(t *testing.T) {
	s := polled(t)
	link := s.Link()
	relay := poller(s, 16)
	equal(t, "lag", relay.Metric("walpost_lag_seconds"), 0)
	link.Cut()
	s.Insert("a1", "a2", "b1")
	relay.WaitUnready("cannot reach Kafka")
	rig.Eventually(t, "lag", func() bool { return relay.Metric("walpost_lag_seconds") > 1 })
	s.Exec(`SET LOCAL lock_timeout = '30s'; DELETE FROM outbox WHERE id = 'b1'; ALTER TABLE outbox ADD note text`)
	equal(t, "unmarked rows", unmarked(s), 2)
	expectPromptStop(t, s, rig.Smart)
	relay.Kill()
	s.Start()
	s.Walpost(0, "status", "STOPPED", "no relay polls")
	link.Restore()
	poller(s, 16)
	s.Exec(s.InsertSQL("sent-by-another") + `; UPDATE outbox SET published_at = now() WHERE id = 'sent-by-another'`)
	s.Insert("a3")
	expectPolled(t, s, "a1", "a2", "a3")
	s.Walpost(0, "status", "OK", "1 polling")
}

func TestPollingNeverMarksARowThatTookASentOnesPlace(t *testing.T) {
	s := polled(t)
	s.Config = "source: poll\npoll: {batch: 1}\n"
	link := s.Link()
	relay := poller(s, 16)
	link.Cut()
	s.Exec(s.InsertSQL("a1") + ";" + s.InsertSQL("a2"))
	rig.Eventually(t, "a pending event", func() bool { return relay.Metric("walpost_pending_events") == 1 })
	s.Exec(`DELETE FROM outbox WHERE id = 'a1'`)
	rig.Eventually(t, "a2 to move up", func() bool {
		s.Exec(`VACUUM FULL outbox`)
		return rig.Value[string](s.Postgres, `SELECT ctid::text FROM outbox`) == "(0,1)"
	})
	link.Restore()
	waitMarked(t, s)
	kafka.WaitIDs(t, []string{"a2"}, s.Topic)
}

func TestPollersShareKeysAndHandThemOverInOrder(t *testing.T) {
	s := polled(t)
	s.Config += "postgres: {timeout: 4s}\n"
	first := poller(s, 16)
	stop := trickle(s)
	second := poller(s, 8)
	rig.Eventually(t, "both to send", func() bool {
		sent, _ := second.LookupMetric("walpost_events_published_total")
		return sent > 0 && strings.Contains(first.Log(), `"buckets":8`)
	})
	s.Stop(first)
	second.WaitLog(`"buckets":16`)
	stop()
	waitMarked(t, s)
	equal(t, "repeats", expectKeyOrder(t, s), 0)

	s.Exec(`DELETE FROM outbox`)
	s.Aggregate, s.Topic = s.Aggregate+"-faults", s.Topic+"-faults"
	stop = trickle(s)
	third := poller(s, 8)
	second.Signal(syscall.SIGSTOP)
	third.WaitLog(`"buckets":16`)
	second.Signal(syscall.SIGCONT)
	second.WaitLog(`"source":"postgres"`)
	third.Kill()
	stop()
	waitMarked(t, s)
	expectKeyOrder(t, s)
}

func TestPollingKeepsAKeysOrderBehindADeadLetterWithSeveralInstances(t *testing.T) {
	s := polled(t)
	poller(s, 16)
	poller(s, 8)
	var letters []string
	for _, key := range []string{"a", "b", "c", "d"} {
		s.Exec(oversizedSQL(s, key+"1"))
		s.Insert(key + "2")
		letters = append(letters, key+"1:dead", key+"2:parked")
	}
	s.Insert("z1")
	expectPolled(t, s, "z1")
	equal(t, "letters", fmt.Sprint(slices.Sorted(strings.FieldsSeq(openLetters(s)))), fmt.Sprint(letters))
	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "3000000")
	s.Insert("a3", "b3", "c3", "d3")
	rig.Eventually(t, "the retry", func() bool {
		s.Walpost(0, "dead-letters retry --yes --all")
		time.Sleep(time.Second)
		return openLetters(s) == ""
	})
	s.Insert("a4", "b4", "c4", "d4")
	waitMarked(t, s)
	waitLetters(t, s, "")
	equal(t, "repeats", expectKeyOrder(t, s), 0)
}

func TestPollingCleansUpOnlyDeliveredRows(t *testing.T) {
	s := polled(t)
	s.Config += "cleanup: {retain: 1s}\n"
	link := s.Link()
	poller(s, 16)
	s.Insert("a1")
	s.Exec(malformedSQL(s, "b1"))
	kept := func() string { return fmt.Sprint(rig.Values[string](s.Postgres, `SELECT id FROM outbox ORDER BY id`)) }
	rig.Eventually(t, "cleanup", func() bool { return kept() == "[b1]" })
	link.Cut()
	s.Insert("a2")
	rig.Consistently(t, 3*time.Second, "undelivered rows to stay", func() bool { return kept() == "[a2 b1]" })
}

func TestSwitchFromPollingToTheWALLosesAndRepeatsNothing(t *testing.T) {
	s := polledAt(t, "logical")
	polling := s.Config
	pollers := []*rig.Relay{poller(s, 16), poller(s, 8)}
	stop := trickle(s)
	kafka.WaitRecords(t, 100, s.Topic)
	s.Config = ""
	s.Relay()
	for _, p := range pollers {
		equal(t, "exit code", p.WaitExit(), 2)
	}
	stop()
	s.Insert("a1")
	s.WaitConfirmed("walpost")
	equal(t, "repeats", expectKeyOrder(t, s), 0)
	s.Config = polling
	s.Walpost(2, "run", "polling would send them again")
}

func TestPollingMistakesNameTheFix(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"wal_level": "replica"}}).WithOutbox()
	s.Config = "source: poll\ndelivery: exactly-once"
	s.Walpost(2, "run", "exactly-once needs source: wal")
	s.Config = "source: poll"
	s.Walpost(2, "run", `ADD published_at timestamptz`)
	s.Exec(`ALTER TABLE outbox ADD sent boolean DEFAULT true`)
	s.Walpost(2, "run", "unset in a new row")
	s.Exec(`ALTER TABLE outbox ALTER sent SET DEFAULT false`)
	_, fix, _ := strings.Cut(s.Walpost(0, "check", "no partial index"), "fix: CREATE")
	s.Exec("CREATE" + strings.Split(fix, "\n")[0])
	equal(t, "advice", strings.Contains(s.Walpost(0, "check"), "no partial index"), false)
	s.Insert("a1", "a2")
	relay := poller(s, 16)
	kafka.WaitIDs(t, []string{"a1", "a2"}, s.Topic)
	s.Stop(relay)
	equal(t, "marked", rig.Value[bool](s.Postgres, `SELECT bool_and(sent) FROM outbox`), true)
	s.Walpost(2, "run --table other", "init --update-sources")
}

func TestInitMakesAnOutboxThatAPlainRoleCanPoll(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"wal_level": "replica"}})
	s.Config = "source: poll"
	s.Exec(`CREATE ROLE relay LOGIN`)
	s.Walpost(0, "init --role relay", "Ready")
	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	relay := poller(s, 16)
	s.Exec(`INSERT INTO outbox (aggregate_type, aggregate_id, event_type) VALUES ($1, 'a', 'Placed')`, s.Aggregate)
	waitMarked(t, s)
	equal(t, "records", len(kafka.Read(t, s.Topic)), 1)
	equal(t, "advice", strings.Contains(relay.Log(), "no partial index"), false)
}

func TestSwitchToTheWALKeepsThePollersOrderAndMark(t *testing.T) {
	s := polledAt(t, "logical")
	s.Exec(`ALTER TABLE outbox RENAME published_at TO delivered_at; ALTER TABLE outbox ADD published_at timestamptz`)
	s.Config = "source: poll"
	s.Walpost(2, "run", `["delivered_at" "published_at"]`, "poll.mark")
	s.Config = "source: poll\npoll: {mark: published_at}"
	s.Stop(poller(s, 16))
	s.Insert("a1", "a2")
	s.Exec(`UPDATE outbox SET created_at = now() - seq * interval '1s', delivered_at = now()`)
	s.Config = ""
	s.Relay()
	s.Expect("a1", "a2")
}

func TestPollingSeveralTablesHaltsAtOneWhoseMarksDoNotTake(t *testing.T) {
	s := polled(t)
	s.Exec(`CREATE TABLE second (LIKE outbox INCLUDING ALL)`)
	s.Config += "tables: [outbox, second]\n"
	relay := poller(s, 16)
	s.Insert("a1")
	s.Exec(strings.Replace(s.InsertSQL("b1"), "outbox", "second", 1))
	kafka.WaitIDs(t, []string{"a1", "b1"}, s.Topic)
	s.Exec(`CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
		CREATE TRIGGER undo BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION undo()`)
	s.Insert("a2")
	relay.WaitUnready("has no effect")
}
