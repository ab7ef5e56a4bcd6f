package upgrade

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// openWithRestrictedRole returns a database in which the previous release has delivered
// a1, as a role that can write the walpost schema but does not own it.
func openWithRestrictedRole(t *testing.T) *shop.Shop {
	t.Helper()
	s := shop.Open(t, kafka)
	s.Exec(`CREATE ROLE relay LOGIN REPLICATION; GRANT SELECT, DELETE ON outbox TO relay`)
	runPrevious(t, s, "init --role relay")
	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	previous := startPrevious(t, s)
	s.Insert("a1")
	s.Expect("a1")
	stopRelay(t, s, previous)
	s.Config = cleanupConfig
	return s
}

func TestRoleThatCannotMigrateRelaysAndCleansUpOnceADBAHasMigrated(t *testing.T) {
	t.Parallel()
	const remedy = "walpost init --print"
	for _, method := range []migration{migrateByInit, migrateBySQL} {
		t.Run(method.name, func(t *testing.T) {
			s := openWithRestrictedRole(t)
			relay := s.Relay()
			namesRemedy := func() bool {
				_, body := relay.Get("/readyz")
				return strings.Contains(body, remedy)
			}
			s.Insert("a2")
			insertMalformed(s, "b1")
			s.Expect("a1", "a2")
			waitForDeadLetters(t, s, "b1:dead")
			assertRowsKept(t, s, "a1", "a2", "b1")
			assertFormat(t, s, 1)
			relay.WaitLog(remedy)
			rig.Eventually(t, "/readyz to name "+remedy, namesRemedy)
			assertNoGap(t, s, relay)

			method.apply(t, s)
			assertCleanupKeepsOnly(t, s, "b1")
			s.Expect("a1", "a2", "z-cleanup")
			rig.Eventually(t, "/readyz to stop naming "+remedy, func() bool { return !namesRemedy() })
			assertNoGap(t, s, relay)
			assertEqual(t, "walpost_gap_detection_enabled", relay.Metric("walpost_gap_detection_enabled"), 1)
		})
	}
}

func TestRoleThatCannotMigrateDetectsAnAdvancedSlotAfterACrash(t *testing.T) {
	s := openWithRestrictedRole(t)
	relay := s.Relay()
	s.Insert("a2")
	s.Expect("a1", "a2")
	relay.Kill()
	waitForInactiveSlot(t, s)
	skipEvent(s, "a3")

	relay = s.Launch()
	relay.WaitUnready(gapMessage)
	s.Walpost(0, "recover --resend --yes")
	waitForLeader(relay)
	s.ExpectFirsts("a1", "a2", "a3")
	assertFormat(t, s, 1)
}
