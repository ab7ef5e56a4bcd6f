package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// witness starts a second slot, from which commitOrder learns what committed
// without asking walpost.
func witness(s *shop.Shop) {
	s.Exec(`SELECT pg_create_logical_replication_slot('witness', 'test_decoding')`)
}

var insertedID = regexp.MustCompile(`^table public.outbox: INSERT: id\[text\]:'([^']*)'`)

func commitOrder(s *shop.Shop) (ids []string) {
	for _, line := range rig.Values[string](s.Postgres, `SELECT data FROM pg_logical_slot_peek_changes('witness', NULL, NULL)`) {
		if match := insertedID.FindStringSubmatch(line); match != nil {
			ids = append(ids, match[1])
		}
	}
	return ids
}

// write runs eight writers of n transactions each, which interleave and roll back
// transactions and savepoints. The returned function waits for them.
func write(t *testing.T, s *shop.Shop, n int) (wait func()) {
	var writers errgroup.Group
	for w := range 8 {
		writers.Go(func() error {
			ctx, random := context.Background(), rand.New(rand.NewPCG(1, uint64(w)))
			conn, err := pgx.Connect(ctx, s.Postgres.URL())
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close(ctx) }()
			for i := 0; i < n && err == nil; i++ {
				sql := []string{"BEGIN"}
				for e := range 1 + random.IntN(4) {
					insert := s.InsertSQL(fmt.Sprintf("%c-%d-%d-%d", 'a'+random.IntN(26), w, i, e))
					if random.IntN(6) == 0 {
						insert = "SAVEPOINT s; " + insert + "; ROLLBACK TO s"
					}
					sql = append(sql, insert, fmt.Sprintf("SELECT pg_sleep(%f)", random.Float64()/200))
				}
				_, err = conn.Exec(ctx, strings.Join(append(sql, []string{"ROLLBACK", "COMMIT", "COMMIT", "COMMIT"}[random.IntN(4)]), "; "))
			}
			return err
		})
	}
	return func() {
		t.Helper()
		if err := writers.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestConcurrentWritersYieldExactlyTheCommittedEventsInCommitOrderOnJavasPartitions(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 7)
	relay := s.Relay()
	witness(s)
	write(t, s, 200)()

	records, committed := s.Delivered(), commitOrder(s)
	equal(t, "committed events", len(committed), rig.Value[int](s.Postgres, `SELECT count(*) FROM outbox`))
	shop.InOrder(t, records, committed)
	positions := map[string]string{}
	for _, r := range records {
		equal(t, "partition of key "+string(r.Key), r.Partition, rig.JavaPartition(string(r.Key), 7))
		positions[rig.Header(r, "id")] = rig.Header(r, "position")
	}
	for i := 1; i < len(committed); i++ {
		if positions[committed[i-1]] >= positions[committed[i]] {
			t.Fatalf("position of %s does not sort after that of %s", committed[i], committed[i-1])
		}
	}
	equal(t, "published metric", relay.Metric("walpost_events_published_total", "topic="+s.Topic), float64(len(committed)))
}

func TestKafkasOwnConsumerReadsTheRecordsUnderEveryCompression(t *testing.T) {
	s := shop.Open(t, kafka)
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	for _, codec := range codecs {
		s.Config = "kafka: {compression: " + codec + "}"
		relay := s.Relay()
		s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ($1, $2, 'k', jsonb_build_object('codec', $1::text))`, codec, s.Aggregate)
		s.WaitConfirmed("walpost")
		s.Stop(relay)
	}
	lines := kafka.ConsoleConsume(t, s.Topic, len(codecs))
	for i, r := range kafka.Read(t, s.Topic) {
		equal(t, "codec", int(r.Attrs.CompressionType()), i)
		shop.Mentions(t, lines[i], `{"codec": "`+codecs[i]+`"}`)
	}
}

func TestKillsDuringInterleavedTransactionsLoseAndReorderNothing(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	witness(s)
	first := s.Begin()
	first.Exec(s.InsertSQL("a-starts-first-commits-last"))
	wait := write(t, s, 200)
	for range 4 {
		rig.Eventually(t, "events to flow", func() bool {
			s.Insert(fmt.Sprint("z", time.Now().UnixNano()))
			return relay.Metric("walpost_events_published_total") > 0
		})
		relay.Kill()
		relay = s.Relay()
	}
	wait()
	first.Commit()
	committed := commitOrder(s)
	equal(t, "last commit", committed[len(committed)-1], "a-starts-first-commits-last")
	s.ExpectFirsts(committed...)
}

func TestCleanStopsUnderLoadRepeatNothing(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	witness(s)
	wait := write(t, s, 200)
	for i := range 4 {
		s.InsertMany(fmt.Sprint("big", i, "-"), 3000, 100) // so that the stop falls inside a transaction
		s.Stop(relay)
		relay = s.Relay()
	}
	wait()
	s.Expect(commitOrder(s)...)
}

func TestSlotNeverPassesAnUnacknowledgedEventWhileKafkaIsDown(t *testing.T) {
	own := rig.StartKafka(t, rig.KafkaOptions{})
	s := shop.Open(t, own)
	s.Config = "postgres: {timeout: 4s}"
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")

	own.Brokers[0].Kill()
	s.Insert("a2")
	pending := s.CurrentLSN()
	s.Insert("b1", "a3")
	shop.Mentions(t, relay.WaitUnready("Kafka broker"), "fix:")
	rig.Consistently(t, 4*time.Second, "the slot to stay behind a2 through many keepalives", func() bool {
		s.Exec(`SELECT pg_logical_emit_message(false, 'noise', 'x'), txid_current()`)
		return s.Slot("walpost").ConfirmedLSN < pending
	})
	if lag := relay.Metric("walpost_slot_lag_bytes"); lag == 0 || relay.Metric("walpost_slot_retained_bytes") < lag {
		t.Fatalf("the slot's metrics miss the outage: lag %v", lag)
	}
	status, _ := relay.Get("/healthz")
	equal(t, "/healthz", status, 200)

	relay.Kill()
	relay = s.Launch()
	relay.WaitUnready("cannot reach Kafka broker")
	own.Brokers[0].Start(t)
	s.ExpectFirsts("a1", "a2", "b1", "a3")
	relay.WaitReady()
}

func TestEventsWhoseAcksWereLostAreNotDuplicated(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = quick
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	link.BlackholeReplies()
	s.Insert("a2")
	kafka.WaitRecords(t, 2, s.Topic)
	s.Insert("a3")
	relay.WaitUnready("Kafka")
	link.Restore()
	s.Expect("a1", "a2", "a3")
}

func TestIdleOutboxHoldsNoWALBackWhileOtherDatabasesWrite(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Exec(`CREATE DATABASE busy`)
	s.ExecIn("busy", `CREATE TABLE t (x text)`)
	s.Exec(`CREATE TABLE other (x text)`)
	for range 3 {
		s.ExecIn("busy", `INSERT INTO t SELECT repeat('x', 500) FROM generate_series(1, 10000)`)
		s.Exec(`INSERT INTO other VALUES ('x'); SELECT pg_switch_wal()`)
	}
	s.ExecIn("busy", `INSERT INTO t VALUES ('last')`)
	rig.Within(t, 20*time.Second, "the lag to return to near zero", func() bool {
		lag, found := relay.LookupMetric("walpost_slot_lag_bytes")
		return found && lag < 1000
	})
	rig.Eventually(t, "the retained WAL to shrink", func() bool {
		s.Exec(`CHECKPOINT`) // writes the record at which restart_lsn can move
		return s.Slot("walpost").RetainedBytes < 1<<20
	})
}

func TestStopWithKafkaDownExitsZeroAtItsDeadlineOrAtASecondSignal(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = "shutdown_timeout: 1s"
	relay := s.Relay()
	link.Cut()
	s.Insert("a1")
	relay.WaitUnready("Kafka")
	s.Stop(relay)
	shop.Mentions(t, relay.Log(), "letting go before Kafka acknowledged")

	s.Config = "shutdown_timeout: 1h"
	relay = s.Launch()
	relay.WaitUnready("Kafka")
	relay.Signal(syscall.SIGTERM)
	rig.Consistently(t, time.Second, "the relay to keep draining", relay.Running)
	s.Stop(relay)

	link.Restore()
	s.Relay()
	s.Expect("a1")
}

func TestTransactionManyTimesTheBufferIsDeliveredInFlatMemory(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = "buffer: 1MB"
	cmd := s.Command()
	cmd.Binary = rig.ReleaseBinary(t)
	relay := rig.StartRelay(t, cmd)
	relay.WaitReady()
	link.Cut()
	s.InsertMany("e", 8000, 10_000)
	relay.WaitUnready("Kafka")
	link.Restore()
	s.Expect(shop.Numbered("e", 8000)...)
	if peak := relay.PeakRSS(); peak > 60e6 {
		t.Fatalf("an 80 MB transaction took %d bytes of memory", peak)
	}
}

func TestRateCapSpreadsABacklogAfterAnOutage(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = "max_rate: 200"
	relay := s.Relay()
	link.Cut()
	s.InsertMany("e", 1000, 10)
	relay.WaitUnready("Kafka")
	link.Restore()
	var sent []time.Time
	for _, r := range s.Delivered() {
		sent = append(sent, r.Timestamp)
	}
	equal(t, "events", len(sent), 1000)
	// Only a lower bound, which no slow machine can break: a second's worth may go at once.
	if spread := slices.MaxFunc(sent, time.Time.Compare).Sub(slices.MinFunc(sent, time.Time.Compare)); spread < 3500*time.Millisecond {
		t.Fatalf("1,000 events at 200 a second went out within %s", spread)
	}
}

func TestTopicRecreatedWithFewerPartitionsKeepsFlowing(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 5)
	s.Relay()
	s.InsertMany("old", 100, 10)
	s.Expect(shop.Numbered("old", 100)...)
	kafka.DeleteTopic(t, s.Topic)
	kafka.CreateTopic(t, s.Topic, 2)
	s.InsertMany("new", 100, 10)
	equal(t, "events", len(shop.Firsts(s.Delivered())), 100)
}
