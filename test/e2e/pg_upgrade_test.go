package e2e

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// openBeforeUpgrade returns a shop on Postgres 17, the first version whose slots pg_upgrade keeps.
func openBeforeUpgrade(t *testing.T) *shop.Shop {
	t.Helper()
	return shop.Bare(t, kafka, rig.PostgresOptions{
		BinDir: rig.PostgresBinDir(t, 17), Settings: map[string]string{"autovacuum": "off"},
	}).WithOutbox()
}

func upgradePostgres(t *testing.T, s *shop.Shop) {
	t.Helper()
	s.Postgres.Stop(rig.Fast)
	if err := s.Upgrade(18); err != nil {
		t.Fatal(err)
	}
	s.Start()
}

func TestPgUpgradeAfterACleanStopRaisesNoGap(t *testing.T) {
	s := openBeforeUpgrade(t)
	s.Config = "delivery: exactly-once\ncleanup: {retain: 24h}\n"
	s.Exec(`CREATE TABLE audit (` + shop.Columns + `)`)
	const audit = " --slot audit --table audit"
	s.Stop(s.Relay("--slot", "audit", "--table", "audit"))
	relay := s.Relay()
	s.Insert("a1")
	s.Exec(oversizedSQL(s, "b1"))
	s.Insert("b2")
	waitLetters(t, s, "b1:dead b2:parked")
	s.Expect("a1")
	s.Walpost(1, "pg-upgrade prepare", "stop every")
	s.Stop(relay)
	waitFree(t, s)

	// A cancelled upgrade leaves no gap.
	s.Walpost(0, "pg-upgrade prepare", `"audit" is ready`, `"walpost" is ready`)
	s.Insert("a2")
	s.Walpost(1, "pg-upgrade prepare", "has not confirmed")
	relay = s.Relay()
	s.Expect("a1", "a2")
	s.Stop(relay)
	waitFree(t, s)
	transaction := s.Begin()
	transaction.Exec(s.InsertSQL("z1"))
	s.Walpost(1, "pg-upgrade prepare", "still open")
	transaction.Rollback()

	s.Walpost(0, "pg-upgrade prepare")
	upgradePostgres(t, s)
	s.Exec(`ANALYZE`)
	s.Walpost(0, "pg-upgrade finish", "missed no event")
	s.Walpost(0, "pg-upgrade finish", "no upgrade to finish")
	s.Walpost(0, "pg-upgrade finish"+audit, "missed no event")
	s.Insert("a3", "b3")
	s.Relay()
	waitLetters(t, s, "b1:dead b2:parked b3:parked")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "b1"))
	waitLetters(t, s, "")
	s.Expect("a1", "a2", "a3", "b2", "b3")
	s.Walpost(0, "recover --accept-gap --yes", "has no gap")
	s.Walpost(0, "recover --accept-gap --yes"+audit, "has no gap")
}

func TestPgUpgradeAfterPostgresStoppedFirstRaisesNoGap(t *testing.T) {
	s := openBeforeUpgrade(t)
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Postgres.Stop(rig.Fast)
	s.Stop(relay)
	err := s.Upgrade(18)
	if err == nil {
		t.Fatal("pg_upgrade accepted a slot that was not prepared")
	}
	shop.Mentions(t, err.Error(), "logical replication slots")

	s.Start()
	s.Walpost(0, "pg-upgrade prepare")
	upgradePostgres(t, s)
	relay = s.Launch()
	relay.WaitUnready("walpost pg-upgrade finish")
	s.Walpost(0, "pg-upgrade finish", "missed no event")
	relay.WaitReady()
	s.Insert("a2")
	s.Expect("a1", "a2")
}

func TestPgUpgradeDoesNotHideALoss(t *testing.T) {
	t.Run("slot advanced before prepare", func(t *testing.T) {
		s := withSlot(t, openBeforeUpgrade(t))
		s.Insert("a1")
		s.SkipBacklog("walpost")
		s.Walpost(1, "pg-upgrade prepare", "has a gap", "walpost recover")
	})
	t.Run("slot advanced after prepare", func(t *testing.T) {
		s := withSlot(t, openBeforeUpgrade(t))
		s.Walpost(0, "pg-upgrade prepare")
		s.Exec(s.InsertSQL("a1") + `; DELETE FROM outbox`)
		s.SkipBacklog("walpost")
		upgradePostgres(t, s)
		s.Walpost(1, "pg-upgrade finish", "up to 1 transactions after")
		s.Launch().WaitUnready("the system id changed")
	})
	t.Run("table unpublished before finish", func(t *testing.T) {
		s := withSlot(t, openBeforeUpgrade(t))
		s.Walpost(0, "pg-upgrade prepare")
		upgradePostgres(t, s)
		s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox`)
		s.Exec(s.InsertSQL("z1") + `; DELETE FROM outbox; SELECT pg_stat_force_next_flush()`)
		s.Exec(`ALTER PUBLICATION walpost ADD TABLE outbox`)
		s.Walpost(1, "pg-upgrade finish", "was written after pg_upgrade")

		// Without the statistics, the row is the evidence.
		s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox`)
		s.Insert("a1")
		s.Exec(`ALTER PUBLICATION walpost ADD TABLE outbox`)
		s.Crash()
		s.Walpost(1, "pg-upgrade finish", "was written after pg_upgrade", "walpost verify --record", "walpost recover --resend --missing")
		s.Walpost(0, "verify --record", "upgraded from 17 to 18")
		s.Walpost(0, "recover --resend --missing --yes", "Will resend 1 rows")
		s.Relay()
		s.Expect("a1")
	})
}
