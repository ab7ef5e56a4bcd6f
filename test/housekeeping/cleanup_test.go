package housekeeping

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestCleanupGoesByTheTimeColumnAndPassesLockedRowsBy(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = "cleanup: {retain: 1h}\n"
	s.Exec(insertAt(s, "a1", "2h") + ";" + insertAt(s, "a2", "30min") + ";" + insertAt(s, "a3", "2h"))
	s.Stop(s.Relay("--backfill", "all"))
	s.Exec(insertAt(s, "a4", "2h") + ";" + insertAt(s, "a5", "2h"))
	locker := s.Begin()
	locker.Exec(`SELECT FROM outbox WHERE id = 'a5' FOR UPDATE`)
	s.Relay()
	waitKept(t, s, "a2 a5")
	locker.Commit()
	waitKept(t, s, "a2")
}

func TestCleanupAgesRowsWithoutATimeAcrossRestarts(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, payload jsonb)`)
	s.Config = "cleanup: {retain: 1h}\n"
	s.Insert("a1")
	relay := s.Relay("--backfill", "all")
	stays(t, s, "a1")
	s.Stop(relay)
	s.Exec(`UPDATE walpost.deliveries SET row_time = row_time - interval '1h'`)
	s.Insert("a2")
	s.Relay()
	waitKept(t, s, "a2")
	stays(t, s, "a2")
}

func TestCleanupNamesEachRemedyAndTheRelayGoesOn(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE ROLE relay LOGIN REPLICATION`)
	s.Walpost(0, "init --role relay")
	s.Exec(`CREATE PUBLICATION everything FOR TABLE outbox`)
	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	s.Config = "cleanup: {retain: 1ms, archive: 'public.{table}_archive'}\n"
	relay := s.Relay()
	s.Insert("a1")
	relay.WaitLog(`CREATE TABLE \"public\".\"outbox_archive\" (LIKE`)
	s.Exec(`CREATE TABLE outbox_archive (LIKE outbox)`)
	relay.WaitLog(`cannot write its archive`)
	s.Exec(`GRANT INSERT ON outbox_archive TO relay`)
	relay.WaitLog(`GRANT SELECT, DELETE ON \"public\".\"outbox\" TO \"relay\"`)
	s.Exec(`GRANT DELETE ON outbox TO relay`)
	relay.WaitLog(`REPLICA IDENTITY FULL`)
	s.Insert("a2")
	s.Expect("a1", "a2")
	s.Exec(`ALTER TABLE outbox REPLICA IDENTITY FULL`)
	waitKept(t, s, "")
	if got := idsIn(s, "outbox_archive"); got != "a1 a2" || !relay.Ready() {
		t.Fatalf("the archive holds %q; ready: %t", got, relay.Ready())
	}
}

func TestCleanupRefusesContradictoryConfig(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		"cleanup: {archive: old}":                                    "cleanup is off without cleanup.retain",
		"cleanup: {retain: 1h, archive: old, drop_partitions: true}": "not both",
	} {
		result := rig.Command{Args: []string{"run"}, Config: config}.Run(t)
		if result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit %d, %s", config, result.Code, result.Stderr)
		}
	}
}

func TestCleanupDropsOnlyExpiredAndDeliveredPartitions(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY RANGE (created_at); CREATE TABLE rest PARTITION OF outbox DEFAULT`)
	for day := range 3 {
		s.Exec(fmt.Sprintf(`CREATE TABLE day%d PARTITION OF outbox FOR VALUES FROM (now() - interval '%dh') TO (now() - interval '%dh')`, day, 24*day+20, 24*day))
	}
	s.Stop(s.Relay())
	s.Exec(insertAt(s, "a0", "10h") + ";" + insertAt(s, "a1", "30h") + ";" + insertAt(s, "a2", "55h") + ";" + insertAt(s, "a9", "200h"))
	s.Exec(`INSERT INTO outbox (id, aggregate_type, headers, created_at) VALUES ('d1', $1, '[1]', now() - interval '30h')`, s.Aggregate)

	// A reader keeps the parent locked: the drop must give way, and writers must not queue behind it.
	reader := s.Begin()
	reader.Exec(`LOCK ONLY outbox IN ACCESS SHARE MODE`)
	s.Config = "cleanup: {retain: 1h, drop_partitions: true}\n"
	relay := s.Relay()
	relay.WaitLog("drop partition public.day2")
	s.Exec(`SET LOCAL lock_timeout = '5s'; ` + insertAt(s, "b0", "10h"))
	reader.Commit()

	relay.WaitLog("cleanup dropped a partition")
	waitKept(t, s, "a0 b0 d1")
	if left := listPartitions(s); left != "day0 day1 rest" {
		t.Fatalf("the partitions are %s", left)
	}
}

// A bound without a zone may be in any zone, and the last of them is 12 hours behind UTC.
func TestCleanupDropsAPartitionWithZonelessBoundsTwelveHoursLater(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, payload jsonb, created_at timestamp DEFAULT now())
			PARTITION BY RANGE (created_at);
		CREATE TABLE rest PARTITION OF outbox DEFAULT;
		CREATE TABLE recent PARTITION OF outbox FOR VALUES FROM (localtimestamp - interval '13h') TO (localtimestamp - interval '12h');
		CREATE TABLE expired PARTITION OF outbox FOR VALUES FROM (localtimestamp - interval '15h') TO (localtimestamp - interval '14h')`)
	s.Config = "cleanup: {retain: 1h, drop_partitions: true}\n"
	waitMetric(t, s.Relay(), "walpost_cleanup_dropped_partitions_total", 1)
	rig.Consistently(t, 2*time.Second, "only the expired partition to be dropped", func() bool { return listPartitions(s) == "recent rest" })
}

func listPartitions(s *shop.Shop) string {
	return idsIn(s, "(SELECT inhrelid::regclass::text AS id FROM pg_inherits) p")
}

// Removed rows go to an archive, so that verify can look for every one of them in Kafka.
func TestCleanupUnderLoadAndOutageRemovesNothingUndelivered(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Exec(`CREATE TABLE removed (LIKE outbox)`)
	s.Config = "cleanup: {retain: 1ms, archive: removed}\n"
	s.Relay()
	written, stop := write(t, s)
	archived := func() int64 { return rig.Value[int64](s.Postgres, `SELECT count(*) FROM removed`) }
	rig.Eventually(t, "cleanup to begin", func() bool { return archived() > 0 })

	link.Cut()
	time.Sleep(severalRounds)
	s.Brokers, s.Config = kafka.Addr(), ""
	s.Exec(`CREATE TABLE removed_in_outage AS TABLE removed`)
	removed := rig.Value[int64](s.Postgres, `SELECT count(*) FROM removed_in_outage`)
	s.Walpost(0, "verify --table removed_in_outage --slot none", fmt.Sprintf("matched         %d\n", removed))

	link.Restore()
	stop()
	waitKept(t, s, "")
	s.Walpost(0, "verify --table removed", fmt.Sprintf("matched         %d\n", written.Load()))
}

// write runs writers whose transactions last up to two seconds, some with savepoints.
func write(t *testing.T, s *shop.Shop) (written *atomic.Int64, stop func()) {
	written = &atomic.Int64{}
	ctx, cancel := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	for w, seconds := range []float64{0.01, 0.02, 0.3, 2} {
		writers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				id := fmt.Sprint(w, "-", i)
				_, err := s.Pool().Exec(context.Background(), fmt.Sprintf(`BEGIN; %s; SELECT pg_sleep(%g); SAVEPOINT s; %s; SAVEPOINT r; %s; ROLLBACK TO r; COMMIT`,
					s.InsertSQL(id+"a"), seconds, s.InsertSQL(id+"b"), s.InsertSQL(id+"undone")))
				if err != nil {
					t.Errorf("a writer failed: %v", err)
					return
				}
				written.Add(2)
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	t.Cleanup(stop)
	return written, stop
}
