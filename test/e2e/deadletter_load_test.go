package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// readLetterRowCount returns how many rows of walpost.dead_letters Postgres has read. It
// waits for walpost's backends to exit, which publishes their statistics.
func readLetterRowCount(t *testing.T, s *shop.Shop) int {
	t.Helper()
	rig.Eventually(t, "walpost's backends to exit", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'walpost')`)
	})
	return rig.Value[int](s.Postgres, `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'dead_letters'`)
}

// insertOnOneKey inserts count events with the key "k" and ids of prefix and a number from 1.
func insertOnOneKey(s *shop.Shop, prefix, aggregateType string, count int, headers *string) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) SELECT $1 || i, $2, 'k', $4::jsonb FROM generate_series(1, $3) i`,
		prefix, aggregateType, count, headers)
}

func waitLetterMetrics(t *testing.T, relay *rig.Relay, deadCount, parkedCount int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("%d dead and %d parked events", deadCount, parkedCount), func() bool {
		return relay.Metric("walpost_dead_letters") == float64(deadCount) && relay.Metric("walpost_parked_events") == float64(parkedCount)
	})
}

func TestOpenDeadLettersAreLoggedInSummaryAndNotReadAgain(t *testing.T) {
	const deadCount = 20_000
	s := shop.Open(t, kafka)
	s.Config = "cleanup: {retain: 1s}"
	relay := s.Relay()
	insertOnOneKey(s, "dead", s.Aggregate, deadCount, new("[1]"))
	waitLetterMetrics(t, relay, deadCount, 0)
	// Each iteration needs a round of cleanup, and the inserts on key "k" are parked.
	const iterationCount = 6
	for i := range iterationCount {
		s.Insert(fmt.Sprint("k", i), fmt.Sprint("a", i))
		rig.Eventually(t, "cleanup to delete the delivered row", func() bool {
			time.Sleep(200 * time.Millisecond)
			return rig.Value[bool](s.Postgres, `SELECT NOT EXISTS (SELECT FROM outbox WHERE id = $1)`, fmt.Sprint("a", i))
		})
	}
	waitLetterMetrics(t, relay, deadCount, iterationCount)
	s.Stop(relay)

	// One scan by cleanup and one recount read each letter three times in all. A slow machine may run two of each.
	if rowCount := readLetterRowCount(t, s); rowCount > 7*deadCount {
		t.Errorf("Postgres read %d rows of %d open dead letters", rowCount, deadCount)
	}
	lineCount, loggedCount := 0, 0
	for line := range strings.Lines(relay.Log()) {
		record := struct{ Count int }{Count: 1}
		if strings.Contains(line, "walpost dead-letters list") && strings.Contains(line, `"ERROR"`) && json.Unmarshal([]byte(line), &record) == nil {
			lineCount, loggedCount = lineCount+1, loggedCount+record.Count
		}
	}
	if lineCount > 100 || loggedCount != deadCount {
		t.Errorf("%d log lines account for %d dead letters, expected at most 100 lines for %d", lineCount, loggedCount, deadCount)
	}
}

func TestReleaseReadsEachLetterABoundedNumberOfTimes(t *testing.T) {
	const count = 10_000
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Walpost(0, "dead-letters park --topic "+s.Topic)
	relay.WaitLog("topic parked")
	insertOnOneKey(s, "dead", s.Aggregate+"-other", count, new("[1]"))
	insertOnOneKey(s, "e", s.Aggregate, count, nil)
	waitLetterMetrics(t, relay, count, count)
	s.Stop(relay)
	s.Walpost(0, "dead-letters retry --yes --topic "+s.Topic)
	rowCountBefore := readLetterRowCount(t, s)

	relay = s.Relay()
	waitLetterMetrics(t, relay, count, 0)
	s.Expect(shop.Numbered("e", count)...)
	s.Stop(relay)
	if rowCount := readLetterRowCount(t, s) - rowCountBefore; rowCount > 15*count {
		t.Errorf("Postgres read %d rows to release %d letters", rowCount, count)
	} else {
		t.Logf("Postgres read %d rows", rowCount)
	}
}

func TestRemedyWorksAtTheLimitWhenKafkaRefusesAnotherEvent(t *testing.T) {
	for _, c := range []struct {
		delivery, request string
		// isRestarted makes the request while no relay runs.
		isRestarted bool
	}{
		{"at-least-once", "retry", false}, {"at-least-once", "discard", true},
		{"exactly-once", "retry", false}, {"exactly-once", "retry", true}, {"exactly-once", "discard", false},
	} {
		t.Run(fmt.Sprintf("%s/%s/restart=%t", c.delivery, c.request, c.isRestarted), func(t *testing.T) {
			s := shop.Open(t, kafka)
			if c.delivery == "exactly-once" {
				exactlyOnce(t, s)
			}
			s.Config += "dead_letters: {limit: 3}\n"
			kafka.CreateTopic(t, s.Topic, 1, "max.message.bytes=10000")
			insertPadded := func(id string, size int) {
				s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ($1, $2, left($1, 1), to_jsonb(repeat('x', $3)))`, id, s.Aggregate, size)
			}
			relay := s.Relay()
			// After the restart, the parked events alone fill the limit.
			insertPadded("a1", 20_000)
			s.Insert("a2", "a3")
			waitLetters(t, s, "a1:dead a2:parked a3:parked")
			s.Stop(relay)
			s.Config = strings.Replace(s.Config, "limit: 3", "limit: 2", 1)
			relay = s.Launch()
			insertPadded("b1", 200_000)
			s.Insert("c1")
			shop.Mentions(t, relay.WaitUnready(`halted at event "b1"`), "dead_letters.limit (2)", "retry or discard")

			expectedIDs := []string{"a2", "a3"}
			if c.request == "retry" {
				kafka.AlterTopic(t, s.Topic, "max.message.bytes", "100000")
				expectedIDs = []string{"a1", "a2", "a3"}
			}
			if c.isRestarted {
				relay.Kill()
			}
			s.Walpost(0, "dead-letters "+c.request+" --yes "+letterID(s, "a1"))
			if c.isRestarted {
				relay = s.Launch()
			}
			waitLetters(t, s, "b1:dead")
			relay.WaitReady()
			var keyIDs []string
			records := s.Delivered()
			for _, r := range records {
				if string(r.Key) == "a" {
					keyIDs = append(keyIDs, rig.Header(r, "id"))
				}
			}
			equal(t, "events of key a", fmt.Sprint(keyIDs), fmt.Sprint(expectedIDs))
			equal(t, "event count", len(records), len(expectedIDs)+1)
		})
	}
}

func TestManualChangeOfTheDeadLetterTableIsNoticed(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Relay()
	s.Exec(malformedSQL(s, "a1"))
	s.Insert("a2")
	waitLetters(t, s, "a1:dead a2:parked")
	s.Exec(`DELETE FROM walpost.dead_letters WHERE state = 'dead'`)
	waitLetters(t, s, "")
	s.Expect("a2")
}

func TestDeadLetterCommandsEscapeControlCharacters(t *testing.T) {
	const controls = "\u009b\u202e\x7f"
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD "note` + controls + `" text`)
	s.Relay()
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ($1, $1, $1, to_jsonb($1::text))`, controls)
	waitLetters(t, s, `\302\233\342\200\256`+"\x7f:dead")
	for _, args := range []string{"list", "list --json", "show 1"} {
		if output := s.Walpost(0, "dead-letters "+args, `\u009b\u202e`); strings.ContainsAny(output, controls) {
			t.Errorf("dead-letters %s printed a control character: %q", args, output)
		}
	}
}

func TestParkWarnsOnlyOfAnUnknownTopic(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Walpost(0, "dead-letters park --topic "+s.Topic+"x", "warning:", `"`+s.Topic+`"`, "misspelled")
	equal(t, "warning for a known topic", strings.Contains(s.Walpost(0, "dead-letters park --topic "+s.Topic), "warning"), false)
}

func TestPollingResendsAFormerlyParkedRowWhoseMarkIsCleared(t *testing.T) {
	s := polled(t)
	poller(s, 16)
	const clearMarkSQL = `UPDATE outbox SET published_at = NULL WHERE id = 'a2'`
	parkBehind := func(deadID string, park func(), expectedLetters string) {
		s.Exec(malformedSQL(s, deadID))
		park()
		waitLetters(t, s, expectedLetters)
		waitMarked(t, s)
		s.Walpost(0, "dead-letters discard --yes "+letterID(s, deadID))
	}
	parkBehind("a1", func() { s.Insert("a2") }, "a1:dead a2:parked")
	waitLetters(t, s, "")
	s.Exec(clearMarkSQL)
	kafka.WaitRecords(t, 2, s.Topic)
	waitMarked(t, s)

	// The row is parked a second time, and b1 keeps the poller's session open after its release.
	s.Exec(malformedSQL(s, "b1"))
	parkBehind("a3", func() {
		waitLetters(t, s, "b1:dead a3:dead")
		s.Exec(clearMarkSQL)
	}, "b1:dead a3:dead a2:parked")
	waitLetters(t, s, "b1:dead")
	s.Exec(clearMarkSQL)
	equal(t, "events", fmt.Sprint(rig.IDs(kafka.WaitRecords(t, 4, s.Topic))), "[a2 a2 a2 a2]")
}

func TestLetterThatAnotherProcessStoredIsNotStoredTwice(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	// The trigger stands for a deposed leader that stores each dead letter first.
	s.Exec(`
		CREATE FUNCTION store_copy() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE copy walpost.dead_letters := NEW; BEGIN
			copy.id := -NEW.id;
			INSERT INTO walpost.dead_letters OVERRIDING SYSTEM VALUE SELECT copy.*;
			RETURN NEW;
		END $$;
		CREATE TRIGGER store_copy BEFORE INSERT ON walpost.dead_letters FOR EACH ROW
			WHEN (NEW.id > 0 AND NEW.state = 'dead') EXECUTE FUNCTION store_copy()`)
	s.Exec(malformedSQL(s, "a1") + ";" + s.InsertSQL("a2"))
	waitLetterMetrics(t, relay, 1, 1)
	s.Walpost(0, "dead-letters discard --yes -- "+letterID(s, "a1"))
	waitLetters(t, s, "")
	s.Expect("a2")
}

func TestRefusedEventBeforeTheLettersDoesNotBlockTheirReleaseAfterARestart(t *testing.T) {
	s := exactlyOnce(t, shop.Open(t, kafka))
	s.Config += "dead_letters: {limit: 2}\n"
	kafka.CreateTopic(t, s.Topic, 1)
	link := s.Link()
	relay := s.Relay()
	s.Insert("c1")
	s.Expect("c1")
	// With Kafka unreachable, the letters after b1 fill the limit before b1 is refused.
	link.Cut()
	s.Exec(oversizedSQL(s, "b1"))
	s.Exec(malformedSQL(s, "a1"))
	s.Insert("a2")
	waitLetters(t, s, "a1:dead a2:parked")
	relay.Kill()
	link.Restore()
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a1"))
	s.Config = strings.Replace(s.Config, "limit: 2", "limit: 1", 1)
	s.Launch()
	waitLetters(t, s, "b1:dead")
	s.Expect("c1", "a2")
}
