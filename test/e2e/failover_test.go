package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func standBy(t *testing.T, s *shop.Shop) *rig.Relay {
	t.Helper()
	standby := s.Launch()
	standby.WaitReady()
	_, body := standby.Get("/readyz")
	equal(t, "/readyz", body, "ready: standby\n")
	return standby
}

func TestStandbyTakesOverWhenTheLeaderDiesOrStops(t *testing.T) {
	s := shop.Open(t, kafka)
	leader := s.Relay()
	standby := standBy(t, s)
	equal(t, "leaders", leader.Metric("walpost_leader")+standby.Metric("walpost_leader"), 1)
	s.Insert("a1")
	s.Expect("a1")

	leader.Kill()
	killed := time.Now()
	s.Insert("a2")
	standby.WaitLog(`"streaming"`)
	t.Logf("takeover after %s", time.Since(killed))
	s.Expect("a1", "a2")

	third := standBy(t, s)
	s.Stop(standby)
	s.Insert("a3")
	s.Expect("a1", "a2", "a3")
	third.WaitReady()
}

func TestStandbyTakesOverWhenTheLeadersHostVanishes(t *testing.T) {
	s := shop.Open(t, kafka)
	proxy := rig.StartProxy(t, s.Addr())
	s.Config = quick
	s.Relay("--postgres", s.URLWith(rig.URLOptions{Addr: proxy.Addr()}))
	standBy(t, s)
	proxy.Blackhole()
	vanished := time.Now()
	s.Insert("a1")
	s.Expect("a1")
	t.Logf("takeover after %s with a 4s timeout", time.Since(vanished))
}

// The leader wakes with a full buffer and a dead link, so only its own clock can stop it.
func TestPausedLeaderThatLostItsSlotProducesNothingMore(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = quick + "buffer: 64kB"
	link, proxy := s.Link(), rig.StartProxy(t, s.Addr())
	s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
	leader := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.URL, s.Brokers = s.Postgres.URL(), kafka.Addr()
	standBy(t, s)
	link.Cut()
	s.InsertMany("e", 200, 1000)
	rig.Eventually(t, "a full buffer", func() bool { return leader.Metric("walpost_pending_bytes") >= 64_000 })
	leader.Signal(syscall.SIGSTOP)
	proxy.Blackhole()
	want := append([]string{"a1"}, shop.Numbered("e", 200)...)
	s.Expect(want...)
	link.Restore()
	leader.Signal(syscall.SIGCONT)
	leader.WaitLog(`"source":"postgres"`)
	proxy.Restore()
	leader.WaitLog("standby: waiting for the slot")
	s.Expect(want...)
}

func TestEndpointThatLeadsToAStandbyIsRetriedNotTakenForALostSlot(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	standby := s.StartStandby(rig.StandbyOptions{})
	endpoint := rig.StartProxy(t, standby.Addr())
	s.URL = s.URLWith(rig.URLOptions{Addr: endpoint.Addr()})
	relay := s.Launch()
	relay.WaitUnready("point --postgres at the primary")
	s.Insert("a1")
	endpoint.Retarget(s.Addr())
	s.Expect("a1")
	relay.WaitReady()
}

// withStandby returns a shop whose URL lists a standby before the primary. The standby
// copies the slot where the server can, and streams through the returned proxy.
func withStandby(t *testing.T, syncSlots bool) (*shop.Shop, *rig.Postgres, *rig.Proxy) {
	s := shop.Open(t, kafka)
	standby, wire := addStandby(t, s, syncSlots)
	return s, standby, wire
}

func addStandby(t *testing.T, s *shop.Shop, syncSlots bool) (*rig.Postgres, *rig.Proxy) {
	wire := rig.StartProxy(t, s.Addr())
	standby := s.StartStandby(rig.StandbyOptions{SyncSlots: syncSlots && s.Version >= 17, Via: wire.Addr()})
	s.URL = s.URLWith(rig.URLOptions{Addr: standby.Addr() + "," + s.Addr()})
	return standby, wire
}

func failOver(s *shop.Shop, standby *rig.Postgres) {
	s.Postgres.Stop(rig.Immediate)
	standby.Promote()
	s.Postgres = standby
}

// Before 17 no slot is copied, so there this shows the other half: never a silent new slot.
func TestPromotionLosesNothingWithASyncedSlotAndIsAGapWithout(t *testing.T) {
	for name, synced := range map[string]bool{"synced": true, "not synced": false} {
		t.Run(name, func(t *testing.T) {
			s, standby, _ := withStandby(t, synced)
			link := s.Link()
			relay := s.Relay()
			equal(t, "failover slot", s.Slot("walpost").Failover, s.Version >= 17)
			synced := synced && s.Version >= 17
			if synced {
				s.Set("synchronized_standby_slots", "standby")
				s.Reload()
				standby.WaitSlotSynced(s.Postgres, "walpost")
			}
			s.Insert("a1")
			s.Exec(malformedSQL(s, "b1"))
			s.Expect("a1")
			link.Cut()
			s.Insert("a2")
			standby.WaitReplayed(s.Postgres)
			failOver(s, standby)
			s.Insert("a3")
			link.Restore()
			if !synced {
				relay.WaitUnready("did not survive a failover")
				equal(t, "slot", s.Slot("walpost").Exists, false)
				s.Walpost(0, "recover --resend --yes")
			}
			s.ExpectFirsts("a1", "a2", "a3")
			equal(t, "letters", openLetters(s), "b1:dead")
			relay.WaitReady()
		})
	}
}

func TestPromotingALaggingStandbyIsReportedAndSkipsNoNewEvent(t *testing.T) {
	s, standby, wire := withStandby(t, true)
	relay := s.Relay()
	if s.Version >= 17 {
		standby.WaitSlotSynced(s.Postgres, "walpost")
	}
	standby.WaitReplayed(s.Postgres)
	wire.Cut()
	s.InsertMany("erased", 500, 1000)
	s.Expect(shop.Numbered("erased", 500)...)
	failOver(s, standby)
	s.Insert("a1") // at an LSN below the last one confirmed

	if s.Version >= 17 {
		shop.Mentions(t, relay.WaitUnready("divergence"), "no longer exist", "recover --accept-gap")
		kafka.WaitIDs(t, []string{"a1"}, s.Topic)
		s.Walpost(0, "recover --accept-gap --yes")
		relay.WaitReady()
	} else {
		relay.WaitUnready("did not survive a failover")
		s.Walpost(0, "recover --resend --yes")
		kafka.WaitIDs(t, []string{"a1"}, s.Topic)
	}
}

func TestRestoredBackupIsAGapAndSkipsNoNewEvent(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	backup := s.Backup()
	s.InsertMany("erased", 500, 1000)
	s.WaitConfirmed("walpost")
	s.Stop(relay)
	backup.Start()
	s.Postgres, s.URL = backup, backup.URL()
	s.Insert("a1")
	s.LaunchUnready("did not survive a failover or a restore")
	s.Walpost(0, "recover --resend --yes")
	s.Insert("a2")
	kafka.WaitIDs(t, []string{"a1", "a2"}, s.Topic)
}

func TestPostgresCrashSetsTheSlotBackWithoutLossOrGap(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Crash()
	s.Insert("a2")
	s.ExpectFirsts("a1", "a2")
	relay.WaitReady()
}
