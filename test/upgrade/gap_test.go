package upgrade

import (
	"testing"

	"github.com/walpost/walpost/test/shop"
)

func TestSlotAdvancedAfterThePreviousReleaseStoppedIsAGap(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ beforeAdvance, afterAdvance migration }{
		"then run":          {migrateByRun, migrateByRun},
		"then init":         {migrateByRun, attemptInitDuringGap},
		"then init --print": {migrateByRun, migrateBySQL},
		"after init":        {migrateByInit, migrateByRun},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			previous := startPrevious(t, s)
			s.Insert("a1")
			s.Expect("a1")
			stopRelay(t, s, previous)

			s.Config = cleanupConfig
			c.beforeAdvance.apply(t, s)
			skipEvent(s, "a2")
			c.afterAdvance.apply(t, s)
			s.Walpost(0, "status", "walpost recover")
			relay := s.Launch()
			relay.WaitUnready(gapMessage)
			assertEqual(t, `walpost_gap{kind="slot_advanced"}`, relay.Metric("walpost_gap", "kind=slot_advanced"), 1)
			assertRowsKept(t, s, "a2")

			s.Walpost(0, "recover --resend --yes")
			waitForLeader(relay)
			s.ExpectFirsts("a1", "a2")
			assertCleanupKeepsOnly(t, s)
		})
	}
}
