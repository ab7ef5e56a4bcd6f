package e2e

import (
	"os/exec"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestVanishedSlotIsNeverRecreatedUntilRecoverResends(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Stop(relay)
	waitFree(t, s)
	s.Walpost(0, "recover --resend --yes", "no gap")
	s.Exec(`UPDATE outbox SET created_at = now() - interval '2 hours'; SELECT pg_drop_replication_slot('walpost')`)
	s.Insert("a2", "a3")

	phrases := []string{`slot "walpost" is gone`, "recover --resend", "recover --accept-gap"}
	for _, args := range [][]string{nil, {"--backfill", "all"}} {
		relay := s.Launch(args...)
		shop.Mentions(t, relay.WaitUnready(phrases[0]), phrases...)
		s.Stop(relay)
	}
	s.Walpost(1, "init", phrases...)
	s.Walpost(2, "recover", "resend")
	s.Walpost(1, "recover --resend", "Will resend 3 rows", "deleted from the table", "nothing was changed")
	equal(t, "slot", s.Slot("walpost").Exists, false)

	answered := s.Command("recover", "--resend", "--since", "1h")
	answered.Stdin = "y\n"
	shop.Mentions(t, answered.Run(t).Stdout, "Will resend 2 rows", "Recovered")
	s.Insert("a4")
	s.Relay()
	s.Expect("a1", "a2", "a3", "a4")
}

func TestInvalidatedSlotStopsTheRelayUntilTheGapIsAccepted(t *testing.T) {
	s := withSlot(t, shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"max_slot_wal_keep_size": "1MB"}}).WithOutbox())
	rig.Eventually(t, "the slot to be lost", func() bool {
		s.Insert("a-missed")
		s.Exec(`SELECT pg_switch_wal()`)
		s.Exec(`CHECKPOINT`)
		return s.Slot("walpost").WALStatus == "lost"
	})
	s.Set("max_slot_wal_keep_size", "-1")
	s.Reload()
	s.LaunchUnready("Postgres invalidated slot", "max_slot_wal_keep_size", "walpost recover")
	s.Walpost(0, "recover --accept-gap --yes", "never sent")
	s.Insert("a1")
	s.Expect("a1")
}

func TestSlotAdvancedByHandIsAGapUntilRecoverAndItsBacklogSurvives(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Insert("a1")
	s.Exec(`SELECT pg_replication_slot_advance('walpost', pg_current_wal_lsn())`)
	s.Exec(s.InsertSQL("a2") + `; DELETE FROM outbox WHERE id = 'a2'`)

	relay := s.Launch()
	s.WaitGapKind(relay, "slot_advanced")
	relay.Kill()
	relay = s.Launch()
	s.WaitGapKind(relay, "slot_advanced")
	equal(t, "gap metric", relay.Metric("walpost_problem", "source=gap"), 1)

	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()
	s.Expect("a1", "a2")
}

func TestSlotRecreatedBehindARunningRelayIsAGap(t *testing.T) {
	s := shop.Open(t, kafka)
	proxy := rig.StartProxy(t, s.Addr())
	s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
	relay := s.Relay()
	proxy.Cut()
	waitFree(t, s)
	s.Insert("a1")
	s.Exec(`SELECT pg_drop_replication_slot('walpost'), pg_create_logical_replication_slot('walpost', 'pgoutput')`)
	proxy.Restore()
	s.WaitGapKind(relay, "slot_advanced")
}

func TestDropTakesTheSlotFromARunningRelayAndRecordsTheGap(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	relay := s.Relay()
	link.Cut()
	s.Insert("a1")
	s.Walpost(1, "drop", "frees", "gives up", "nothing was changed")
	equal(t, "slot", s.Slot("walpost").Active, true)
	s.Walpost(0, "drop --yes", "DROP PUBLICATION")
	equal(t, "slot", s.Slot("walpost").Exists, false)
	s.WaitGapKind(relay, "slot_lost")
	s.Stop(relay)
	relay = s.LaunchUnready("gap", "walpost recover")
	link.Restore()
	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()
	s.Expect("a1")
}

const createPublication = `CREATE PUBLICATION walpost FOR TABLE outbox WITH (publish = 'insert', publish_via_partition_root = true)`

// In each case "a2" is written while it cannot reach the slot.
var unpublishings = map[string]struct {
	before, after string
	// phrase is in the report; repair is what recover cannot do by itself.
	phrase, repair string
}{
	"publication dropped":               {before: `DROP PUBLICATION walpost`, phrase: `publication "walpost"`},
	"publication dropped and recreated": {before: `DROP PUBLICATION walpost`, after: createPublication, phrase: `publication "walpost"`},
	"table recreated": {before: `DROP TABLE outbox; CREATE TABLE outbox (` + shop.Columns + `)`,
		phrase: `ALTER PUBLICATION "walpost" ADD TABLE "public"."outbox"`},
	"table removed": {before: `ALTER PUBLICATION walpost DROP TABLE outbox`, phrase: "does not include table public.outbox"},
	"table removed and added again": {before: `ALTER PUBLICATION walpost DROP TABLE outbox`, after: `ALTER PUBLICATION walpost ADD TABLE outbox`,
		phrase: "public.outbox"},
	"table made unlogged": {before: `ALTER PUBLICATION walpost DROP TABLE outbox; ALTER TABLE outbox SET UNLOGGED`,
		phrase: "SET LOGGED", repair: `ALTER TABLE outbox SET LOGGED`},
	"inserts no longer published": {before: `ALTER PUBLICATION walpost SET (publish = 'truncate')`, phrase: "does not publish inserts"},
}

func TestRowsThatCannotReachTheSlotAreReportedAsAGapAndRecovered(t *testing.T) {
	for name, c := range unpublishings {
		for _, when := range []string{"while running", "while stopped"} {
			t.Run(name+" "+when, func(t *testing.T) {
				s := shop.Open(t, kafka)
				relay := s.Relay()
				if when == "while stopped" {
					s.Stop(relay)
				}
				// Only the slot has a1, so neither the gap nor its recovery may cost it.
				s.Exec(s.InsertSQL("a1") + `; DELETE FROM outbox`)
				s.Exec(c.before)
				s.Insert("a2")
				s.Exec(c.after + ";")
				if when == "while stopped" {
					relay = s.Launch()
				}
				shop.Mentions(t, relay.WaitUnready("events may have been missed"), c.phrase, "walpost recover")
				if c.before == `DROP PUBLICATION walpost` {
					rig.Eventually(t, "the slot's last events", func() bool {
						return rig.Value[bool](s.Postgres, `SELECT coalesce(gap ? 'drained', false) FROM walpost.slots`)
					})
				}
				s.Exec(c.repair + ";")
				s.Walpost(0, "recover --resend --yes")
				relay.WaitReady()
				s.Insert("a3")
				equal(t, "events", len(shop.Firsts(s.Delivered())), 3)
			})
		}
	}
}

func TestGapIsNoticedWithinTenSecondsEvenWhileKafkaIsDown(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	relay := s.Relay()
	link.Cut()
	s.Insert("a1")
	s.Exec(`DROP TABLE outbox`)
	rig.Within(t, 10*time.Second, "the gap", func() bool { return relay.Metric("walpost_problem", "source=gap") == 1 })
	shop.Mentions(t, relay.Log(), "table public.outbox was dropped")
}

func TestSlotOlderThanItsPublicationIsDiagnosed(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')`)
	s.Insert("a1")
	s.Walpost(2, "run", `publication "walpost" does not exist`, "Creating it now would not help")
	s.Exec(createPublication)
	relay := s.Launch()
	relay.WaitUnready(`holds changes from a time when publication "walpost" did not exist`)
	s.Walpost(0, "recover --resend --yes")
	relay.WaitReady()
	s.Expect("a1")
}

func TestChangedSystemIDIsAGap(t *testing.T) {
	for _, restored := range []string{"with the walpost schema", "with the outbox alone"} {
		t.Run(restored, func(t *testing.T) {
			dumpedVersion := min(rig.PostgresVersion(t), rig.LatestPostgresClient)
			s := shop.Bare(t, kafka, rig.PostgresOptions{BinDir: rig.PostgresBinDir(t, dumpedVersion)}).WithOutbox()
			proxy := rig.StartProxy(t, s.Addr())
			s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
			relay := s.Relay()

			next := rig.StartPostgres(t, rig.PostgresOptions{OwnSystemID: true})
			dump := exec.Command(s.Bin("pg_dump"), s.Postgres.URL())
			if restored == "with the outbox alone" {
				dump.Args = append(dump.Args, "--table=outbox")
			}
			restore := exec.Command(s.Bin("psql"), "--quiet", "--set=ON_ERROR_STOP=1", next.URL())
			restore.Stdin, _ = dump.StdoutPipe()
			if err := dump.Start(); err != nil {
				t.Fatal(err)
			}
			if output, err := restore.CombinedOutput(); err != nil || dump.Wait() != nil {
				t.Fatalf("restore: %v: %s", err, output)
			}
			proxy.Cut()
			proxy.Retarget(next.Addr())
			proxy.Restore()

			shop.Mentions(t, relay.WaitUnready("the system id changed"), "walpost recover")
			s.Stop(relay)
			s.LaunchUnready("the system id changed")
			equal(t, "slot", next.Slot("walpost").Exists, false)
		})
	}
}

func TestRelayDeliversWhatALostPublicationLeftEvenIfTheOutboxIsUnlogged(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Exec(s.InsertSQL("a1") + `; DELETE FROM outbox`)
	s.Exec(`DROP PUBLICATION walpost; ALTER TABLE outbox SET UNLOGGED`)
	shop.Mentions(t, s.Launch().WaitUnready("was dropped"), "ALTER TABLE outbox SET LOGGED")
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
}
