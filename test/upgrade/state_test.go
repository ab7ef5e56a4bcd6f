package upgrade

import (
	"slices"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// runWithEachMigration runs test on a new database for each migration method. The test
// calls migrate between the previous release and the current binary.
func runWithEachMigration(t *testing.T, methods []migration, test func(t *testing.T, s *shop.Shop, migrate func())) {
	t.Parallel()
	for _, method := range methods {
		t.Run(method.name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			test(t, s, func() {
				assertFormat(t, s, 1)
				method.apply(t, s)
			})
			assertFormat(t, s, 2)
		})
	}
}

func TestDeadLettersSurviveTheUpgrade(t *testing.T) {
	runWithEachMigration(t, migrations, func(t *testing.T, s *shop.Shop, migrate func()) {
		parkedTopic := s.Topic + "-parked"
		insertIntoParkedTopic := func(id string) {
			s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) VALUES ($1, $2 || '-parked', 'p')`, id, s.Aggregate)
		}
		kafka.CreateTopic(t, s.Topic, 1, "max.message.bytes=2000")
		stopRelay(t, s, startPrevious(t, s))
		runPrevious(t, s, "dead-letters park --topic "+parkedTopic)
		previous := startPrevious(t, s)
		// Random digits do not compress to the topic's limit.
		s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload)
			SELECT 'a1', $1, 'a', jsonb_agg(md5(i::text)) FROM generate_series(1, 300) i`, s.Aggregate)
		waitForDeadLetters(t, s, "a1:dead")
		s.Insert("a2", "b1")
		insertMalformed(s, "c1")
		insertIntoParkedTopic("p1")
		waitForDeadLetters(t, s, "a1:dead a2:parked c1:dead p1:parked")
		runPrevious(t, s, "dead-letters discard --yes "+getDeadLetterID(s, "c1"))
		waitForDeadLetters(t, s, "a1:dead a2:parked c1:discarded p1:parked")
		s.Expect("b1")
		stopRelay(t, s, previous)
		payload := rig.Value[string](s.Postgres, `SELECT payload::text FROM outbox WHERE id = 'a1'`)
		s.Exec(`DELETE FROM outbox`) // the dead letters are now the only copy
		outputs := map[string]string{"dead-letters list --json": "", "dead-letters show " + getDeadLetterID(s, "a1"): ""}
		for command := range outputs {
			outputs[command] = runPrevious(t, s, command)
		}

		migrate()
		for command, expected := range outputs {
			assertEqual(t, "the output of "+command, s.Command(strings.Fields(command)...).Run(t).Stdout, expected)
		}
		relay := s.Relay()
		s.Insert("a3", "c2")
		insertIntoParkedTopic("p2")
		waitForDeadLetters(t, s, "a1:dead a2:parked a3:parked c1:discarded p1:parked p2:parked")

		kafka.AlterTopic(t, s.Topic, "max.message.bytes", "100000")
		s.Walpost(0, "dead-letters retry --yes "+getDeadLetterID(s, "a1"))
		s.Walpost(0, "dead-letters retry --yes --topic "+parkedTopic)
		expected := []string{"b1", "c2", "a1", "a2", "a3"}
		records := kafka.WaitIDs(t, expected, s.Topic)
		shop.InOrder(t, records, expected)
		assertEqual(t, "the payload of a1", string(records[2].Value), payload)
		shop.InOrder(t, kafka.WaitIDs(t, []string{"p1", "p2"}, parkedTopic), []string{"p1", "p2"})
		assertNoGap(t, s, relay)
	})
}

func TestRecordedGapSurvivesTheUpgrade(t *testing.T) {
	runWithEachMigration(t, migrationsDuringGap, func(t *testing.T, s *shop.Shop, migrate func()) {
		stopRelay(t, s, startPrevious(t, s))
		recordGapWithPrevious(t, s, "a1")
		cause := rig.Value[string](s.Postgres, `SELECT gap->>'cause' FROM walpost.slots`)
		s.Insert("a2")

		migrate()
		relay := s.Launch()
		shop.Mentions(t, relay.WaitUnready(gapMessage), cause, "walpost recover")
		assertEqual(t, "the record count during the gap", len(kafka.Read(t, s.Topic)), 0)
		s.Walpost(0, "recover --resend --yes")
		waitForLeader(relay)
		s.ExpectFirsts("a1", "a2")
		assertEqual(t, "the stored gap", getStoredGap(s), "")
	})
}

func TestUnfinishedBackfillSurvivesTheUpgrade(t *testing.T) {
	const rowCount = 1000
	runWithEachMigration(t, migrations, func(t *testing.T, s *shop.Shop, migrate func()) {
		s.InsertMany("old", rowCount, 10)
		s.Config = "max_rate: 5"
		previous := launchPrevious(t, s, "--backfill", "all")
		kafka.WaitRecords(t, 1, s.Topic)
		previous.Kill()
		waitForValue(t, s, "walpost:false", `SELECT string_agg(slot_name || ':' || active, ' ') FROM pg_replication_slots`)
		assertEqual(t, "the stage", rig.Value[string](s.Postgres, `SELECT sources->>'stage' FROM walpost.slots`), "backfilling")
		s.Exec(s.InsertSQL("n1") + `; DELETE FROM outbox WHERE id = 'n1'`) // only the slot has n1

		s.Config = cleanupConfig
		migrate()
		relay := s.Relay()
		s.ExpectFirsts(slices.Concat(shop.Numbered("old", rowCount), []string{"n1"})...)
		assertCleanupKeepsOnly(t, s)
		assertNoGap(t, s, relay)
	})
}

func TestPollingStateSurvivesTheUpgrade(t *testing.T) {
	runWithEachMigration(t, migrations, func(t *testing.T, s *shop.Shop, migrate func()) {
		s.Exec(`ALTER TABLE outbox ADD seq bigint GENERATED ALWAYS AS IDENTITY, ADD published_at timestamptz`)
		s.Config = "source: poll\n"
		previous := launchPrevious(t, s)
		s.Insert("a1")
		insertMalformed(s, "b1")
		s.Insert("b2")
		waitForValue(t, s, "true", `SELECT bool_and(published_at IS NOT NULL)::text FROM outbox`)
		s.Stop(previous)
		s.Insert("a2")

		s.Config += cleanupConfig
		migrate()
		relay := s.Launch()
		assertCleanupKeepsOnly(t, s, "b1", "b2")
		waitForDeadLetters(t, s, "b1:dead b2:parked")
		shop.InOrder(t, kafka.Read(t, s.Topic), []string{"a1", "a2", "z-cleanup"})
		assertEqual(t, "whether a slot exists", s.Slot("walpost").Exists, false)
		assertNoGap(t, s, relay)
	})
}

// The slot cannot confirm part of a transaction, so only the Kafka checkpoint prevents duplicates.
func TestExactlyOnceCheckpointSurvivesTheUpgrade(t *testing.T) {
	const eventCount = 4000
	runWithEachMigration(t, migrations, func(t *testing.T, s *shop.Shop, migrate func()) {
		config := "delivery: exactly-once\nkafka: {transactional_id: " + s.Aggregate + "}\n"
		s.Config = config + "buffer: 64kB\nmax_rate: 50\n"
		previous := startPrevious(t, s)
		s.InsertMany("e", eventCount, 200)
		kafka.WaitRecords(t, 20, s.Topic)
		previous.Kill()
		waitForInactiveSlot(t, s)
		if count := len(kafka.Read(t, s.Topic)); count == 0 || count == eventCount {
			t.Fatalf("the previous release committed %d of %d events, expected only some", count, eventCount)
		}

		s.Config = config + cleanupConfig
		migrate()
		relay := s.Relay()
		s.Expect(shop.Numbered("e", eventCount)...)
		assertCleanupKeepsOnly(t, s)
		assertNoGap(t, s, relay)
	})
}
