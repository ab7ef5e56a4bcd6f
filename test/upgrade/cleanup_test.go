package upgrade

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// deliverWithPrevious runs the previous release until it has confirmed the events.
func deliverWithPrevious(t *testing.T, s *shop.Shop, ids ...string) {
	t.Helper()
	previous := startPrevious(t, s)
	s.Insert(ids...)
	kafka.WaitIDs(t, ids, s.Topic)
	s.WaitConfirmed("walpost")
	stopRelay(t, s, previous)
}

// holdRowsWithPrevious leaves h1 and h2 in walpost.held_rows, and a1 delivered.
func holdRowsWithPrevious(t *testing.T, s *shop.Shop) {
	t.Helper()
	s.Insert("h1", "h2")
	previous := startPrevious(t, s, "--backfill", "none")
	waitForValue(t, s, "2", `SELECT count(*)::text FROM walpost.held_rows`)
	s.Insert("a1")
	s.Expect("a1")
	stopRelay(t, s, previous)
}

// attachFilledPartition partitions the empty outbox, delivers a1, and attaches a partition that holds h1 and h2.
func attachFilledPartition(t *testing.T, s *shop.Shop) {
	t.Helper()
	s.Exec(`DROP TABLE outbox; CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY LIST (aggregate_id);
		CREATE TABLE other_keys PARTITION OF outbox DEFAULT; CREATE TABLE attached (` + shop.Columns + `)`)
	deliverWithPrevious(t, s, "a1")
	s.Exec(`INSERT INTO attached (id, aggregate_type, aggregate_id) VALUES ('h1', $1, 'h'), ('h2', $1, 'h')`, s.Aggregate)
	s.Exec(`ALTER TABLE outbox ATTACH PARTITION attached FOR VALUES IN ('h')`)
}

func TestCleanupDeletesWhatFormat1ProvedDeliveredAndKeepsWhatItHeld(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare func(*testing.T, *shop.Shop)
		// skipped rows stay and are counted in status; deadLettered rows only stay.
		skipped, deadLettered []string
	}{
		"held rows": {prepare: holdRowsWithPrevious, skipped: []string{"h1", "h2"}},
		"released rows": {prepare: func(t *testing.T, s *shop.Shop) {
			holdRowsWithPrevious(t, s)
			s.Exec(`UPDATE walpost.slots SET cleanup_floor = NULL; DELETE FROM walpost.held_rows`)
		}},
		// Format 1 holds every row that the table has when a floor is first listed, so a1 too.
		"unlisted cleanup floor": {skipped: []string{"a1", "h1", "h2"}, prepare: func(t *testing.T, s *shop.Shop) {
			deliverWithPrevious(t, s, "a1")
			s.Insert("h1")
			skipEvent(s, "h2")
			runPrevious(t, s, "recover --accept-gap --yes")
			assertEqual(t, "whether the floor is set and unlisted", rig.Value[bool](s.Postgres,
				`SELECT cleanup_floor IS NOT NULL AND NOT EXISTS (SELECT FROM walpost.holds) FROM walpost.slots`), true)
		}},
		"listed attached partition": {skipped: []string{"h1", "h2"}, prepare: func(t *testing.T, s *shop.Shop) {
			attachFilledPartition(t, s)
			s.Config = "cleanup: {retain: 1h}"
			previous := startPrevious(t, s)
			waitForValue(t, s, "2", `SELECT count(*)::text FROM walpost.held_rows`)
			s.Insert("h3") // delivered from the attached partition, after the list was made
			s.Expect("a1", "h3")
			stopRelay(t, s, previous)
		}},
		"unlisted attached partition": {prepare: attachFilledPartition, skipped: []string{"h1", "h2"}},
		"dead letters": {skipped: []string{"d1"}, deadLettered: []string{"h1", "h2"}, prepare: func(t *testing.T, s *shop.Shop) {
			previous := startPrevious(t, s)
			insertMalformed(s, "d1")
			insertMalformed(s, "h1")
			s.Insert("a1", "d2", "h2")
			waitForDeadLetters(t, s, "d1:dead d2:parked h1:dead h2:parked")
			runPrevious(t, s, "dead-letters discard --yes "+getDeadLetterID(s, "d1"))
			waitForDeadLetters(t, s, "d1:discarded d2:delivered h1:dead h2:parked")
			s.Expect("a1", "d2")
			stopRelay(t, s, previous)
		}},
	} {
		// Under init the schema changes before any relay of the current version has read format 1.
		for _, method := range []migration{migrateByRun, migrateByInit} {
			t.Run(name+"/"+method.name, func(t *testing.T) {
				s := shop.Open(t, kafka)
				c.prepare(t, s)
				s.Config = cleanupConfig
				method.apply(t, s)
				// With a new xmin, h1 looks like a row that was inserted after the slot's creation.
				s.Exec(`UPDATE outbox SET event_type = 'Updated' WHERE id = 'h1'`)
				relay := s.Relay()
				assertCleanupKeepsOnly(t, s, slices.Concat(c.deadLettered, c.skipped)...)
				assertNoGap(t, s, relay)
				assertFormat(t, s, 2)

				var status struct {
					Rows *struct{ Undelivered, Skipped int } `json:"rows"`
				}
				rig.Eventually(t, "cleanup's first scan", func() bool {
					if err := json.Unmarshal([]byte(s.Command("status", "--json").Run(t).Stdout), &status); err != nil {
						t.Fatalf("decode the output of status --json: %v", err)
					}
					return status.Rows != nil
				})
				assertEqual(t, "rows.skipped", status.Rows.Skipped, len(c.skipped))
				if len(c.deadLettered) == 0 {
					assertEqual(t, "rows.undelivered", status.Rows.Undelivered, 0)
				}
			})
		}
	}
}

func TestCleanupKeepsRowsThatThePreviousReleaseHadNotConfirmed(t *testing.T) {
	s := shop.Open(t, kafka)
	stopRelay(t, s, startPrevious(t, s))
	lateCommit := s.Begin()
	lateCommit.Exec(s.InsertSQL("b1")) // its xid is lower than that of the delivered a1
	deliverWithPrevious(t, s, "a1")
	s.Insert("a2")
	lateCommit.Commit()

	link := s.Link()
	link.Cut()
	s.Config = cleanupConfig
	migrateByInit.apply(t, s)
	relay := s.Launch()
	relay.WaitUnready("Kafka")
	assertRowsKept(t, s, "a2", "b1")
	link.Restore()
	assertCleanupKeepsOnly(t, s)
	s.ExpectFirsts("a1", "a2", "b1", "z-cleanup")
}

func TestCleanupKeepsRowsOfAGapThatIsAcceptedAfterTheUpgrade(t *testing.T) {
	runWithEachMigration(t, migrationsDuringGap, func(t *testing.T, s *shop.Shop, migrate func()) {
		stopRelay(t, s, startPrevious(t, s))
		recordGapWithPrevious(t, s, "h1")
		s.Config = cleanupConfig
		migrate()
		s.Walpost(0, "recover --accept-gap --yes")
		s.Relay()
		assertCleanupKeepsOnly(t, s, "h1")
		s.Expect("z-cleanup")
	})
}
