package e2e

import (
	"os/exec"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// In each of these the connection is healthy, and yet events do not arrive.

func TestPublicationThatLeftInsertsOutForATimeIsAGapThatLetsEventsFlow(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Exec(`ALTER PUBLICATION walpost SET (publish = 'truncate')`)
	s.Insert("a1")
	s.Exec(`ALTER PUBLICATION walpost SET (publish = 'insert')`)
	s.Insert("b1")
	leader := s.Launch()
	leader.WaitUnready("whether it published inserts throughout")
	s.Expect("b1")
	standby := s.Launch()
	standby.WaitUnready("whether it published inserts throughout")
	s.Walpost(0, "recover --resend --yes")
	leader.WaitReady()
	standby.WaitReady()
	equal(t, "events", len(shop.Firsts(s.Delivered())), 2)
}

func TestRowsPublishedUnderTheirPartitionsNameStillArrive(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY LIST (aggregate_id); CREATE TABLE rest PARTITION OF outbox DEFAULT`)
	withSlot(t, s)
	s.Exec(`ALTER PUBLICATION walpost SET (publish_via_partition_root = false)`)
	s.Insert("a1")
	s.Exec(`ALTER PUBLICATION walpost SET (publish_via_partition_root = true)`)
	s.Insert("a2")
	s.Launch()
	s.Expect("a1", "a2")
}

// Before 17 there is no such setting, and this shows that nothing is reported.
func TestStreamThatWaitsForADeadStandbyIsReported(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Exec(`SELECT pg_create_physical_replication_slot('replica', true)`)
	if s.Version >= 17 {
		s.Set("synchronized_standby_slots", "replica")
		s.Reload()
		rig.Eventually(t, "the stall", func() bool {
			s.Exec(`SELECT pg_logical_emit_message(true, 'other', '')`)
			return !relay.Ready()
		})
		relay.WaitUnready(`standbys of slots ["replica"]`)
		s.Set("synchronized_standby_slots", "")
		s.Reload()
	}
	s.Insert("a1")
	s.Expect("a1")
	relay.WaitReady()
}

func TestSlotHeldByAnotherConsumerIsNoHealthyStandby(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	other := exec.Command(s.Bin("pg_recvlogical"), "--dbname", s.Postgres.URL(), "--slot=walpost", "--start", "--no-loop", "--file=-",
		"--option=proto_version=1", "--option=publication_names=walpost")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = other.Process.Kill(), other.Wait() })
	rig.Eventually(t, "the slot to be held", func() bool { return s.Slot("walpost").Active })
	s.Launch().WaitUnready("not a walpost relay")
}

func TestOutboxCreatedBesideMessagesIsReported(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Config = "messages: {prefix: outbox}"
	relay := s.Relay()
	s.WithOutbox()
	relay.WaitUnready("init --update-sources")
}

func TestProxyThatAnnouncesItsOwnProcessIDsIsNoObstacle(t *testing.T) {
	s := shop.Open(t, kafka)
	proxy := s.TamperingProxy(rig.Tamper{Reply: func(message []byte) []byte {
		if message[0] == 'K' {
			message[5] = 0x40
		}
		return message
	}})
	s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
}

func TestStreamThatFailsAtOnePlaceNeverLooksReady(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Insert("a1")
	proxy := s.TamperingProxy(rig.Tamper{Reply: func(message []byte) []byte {
		if len(message) > 30 && message[0] == 'd' && message[5] == 'w' && message[30] == 'I' {
			time.Sleep(300 * time.Millisecond)
			message[35] = '?'
		}
		return message
	}})
	s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
	relay := s.Launch()
	rig.Eventually(t, "repeated failures", func() bool { return relay.Metric("walpost_reconnects_total") >= 2 })
	rig.Consistently(t, 2*time.Second, "the relay to stay unready", func() bool { return !relay.Ready() })
}

func TestRemovingATableFromASlotAsksFirst(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Exec(`CREATE TABLE second (LIKE outbox)`)
	s.Insert("a1")
	s.Walpost(1, "init --update-sources --table second", "no longer carry table public.outbox", "nothing was changed")
	relay := s.Relay()
	s.Expect("a1")
	s.Stop(relay)
	waitFree(t, s)
	s.Walpost(0, "init --update-sources --table second --yes", `DROP TABLE "public"."outbox"`)
}
