package housekeeping

import (
	"bufio"
	"os/exec"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestADeliveredRowDoesNotStandForAnotherWithItsIDAndTransaction(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, payload jsonb)`)
	s.Config = eager
	relay := s.Relay()
	s.Exec(`INSERT INTO outbox VALUES ('a1', $1, 'a', '{}'), ('a1', 'illegal topic', 'a', '{}')`, s.Aggregate)
	waitMetric(t, relay, "walpost_dead_letters", 1)
	keepsOnly(t, s, "a1")
	if kept := rig.Value[string](s.Postgres, `SELECT aggregate_type FROM outbox`); kept != "illegal topic" {
		t.Errorf("the row for %q was kept", kept)
	}
}

func TestEntriesOfLockedRowsDoNotMultiply(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, payload jsonb)`)
	s.Config = retainAll
	relay := s.Relay()
	s.Exec(`INSERT INTO outbox SELECT 'a1', $1, 'a', '{}' FROM generate_series(1, 3)`, s.Aggregate)
	kafka.WaitRecords(t, 3, s.Topic)
	s.Stop(relay)
	locker := s.Begin()
	locker.Exec(`SELECT FROM outbox FOR UPDATE`)
	lastID := rig.Value[int64](s.Postgres, `SELECT max(id) FROM walpost.deliveries`)
	s.Config = eager
	s.Relay()
	rig.Eventually(t, "the entries to be appended again", func() bool {
		return rig.Value[int64](s.Postgres, `SELECT min(id) FROM walpost.deliveries`) > lastID
	})
	if entryCount := rig.Value[int](s.Postgres, `SELECT sum(row_count) FROM walpost.deliveries`); entryCount > 3 {
		t.Errorf("3 entries became %d", entryCount)
	}
	locker.Commit()
	waitKept(t, s, "")
}

func TestABrokerLossResendsRowsThatPredateTheLogButNotSkippedOnes(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1")
	s.Config = retainAll
	relay := s.Relay("--backfill", "none")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 1})
	s.Stop(relay)
	s.Config = ""
	relay = s.Relay()
	s.Insert("b1")
	s.Expect("b1")
	s.Stop(relay)
	s.Config = retainAll
	relay = s.Relay()
	s.Insert("c1")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 2})

	kafka.DeleteTopic(t, s.Topic)
	relay.WaitUnready("Kafka has lost records")
	s.Walpost(0, "verify --record")
	s.Walpost(0, "recover --resend --missing --yes", "Will resend 2 rows")
	s.Expect("b1", "c1")
}

func TestAcceptGapClearsNoGapThatArisesAtItsPrompt(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Stop(s.Relay())
	s.Exec(`ALTER PUBLICATION walpost SET (publish = 'insert')`)
	command := exec.Command(rig.Binary(t), "recover", "--accept-gap", "--postgres", s.URL)
	stdin, _ := command.StdinPipe()
	stderr, _ := command.StderrPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(stderr)
	if prompt, _ := output.ReadString(']'); !strings.Contains(prompt, "Go ahead?") {
		t.Fatalf("recover printed %q", prompt)
	}
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox; ` + s.InsertSQL("a1") + `; ALTER PUBLICATION walpost ADD TABLE outbox`)
	_, _ = stdin.Write([]byte("y\n"))
	message, _ := output.ReadString(0)
	if err := command.Wait(); err == nil {
		t.Fatal("recover cleared a gap that it had not shown")
	}
	shop.Mentions(t, message, "has changed since the plan was shown")
	s.Walpost(0, "status", "GAP", "public.outbox")
}

// The void entries take many rounds to purge, and the scans in between must not revive them.
func TestEntriesVoidedByABrokerLossStayVoidAfterTheGapIsAccepted(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = retainAll
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	waitRowCounts(t, s, shop.RowCounts{})
	s.Exec(`CREATE FUNCTION keep_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE lock_not_available; END';
		CREATE TRIGGER keep_row BEFORE DELETE ON walpost.deliveries FOR EACH ROW WHEN (OLD.kind = 'delivered') EXECUTE FUNCTION keep_row()`)
	kafka.DeleteTopic(t, s.Topic)
	relay.WaitUnready("Kafka has lost records")
	s.Walpost(0, "recover --accept-gap --yes")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 1})
	s.Stop(relay)

	s.Exec(`DROP TRIGGER keep_row ON walpost.deliveries`)
	s.Config = eager
	s.Relay()
	keepsOnly(t, s, "a1")
}
