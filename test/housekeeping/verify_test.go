package housekeeping

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/verify"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestVerifyTellsEveryFateApart(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Walpost(1, "verify", "nothing was compared")
	s.Insert("m1")
	relay := s.Relay("--backfill", "none")
	s.Insert("a1", "b1", "b2", "b3", "c1")
	// Its occurred_at is the commit time, which differs from that of a replay.
	s.Exec(`INSERT INTO outbox (id, aggregate_type, created_at) VALUES ('t1', $1, NULL)`, s.Aggregate)
	insertMalformed(s, "d1")
	s.Insert("d2")
	s.WaitConfirmed("walpost")
	s.Stop(relay)
	s.Walpost(0, "replay --yes --id c1,t1")
	s.Exec(`UPDATE outbox SET payload = '{"x": 1}' WHERE id = 'b1'; UPDATE outbox SET event_type = 'Other' WHERE id = 'b2';
		UPDATE outbox SET created_at = now() WHERE id = 'b3'`)
	s.Exec("BEGIN; SAVEPOINT s; " + s.InsertSQL("f1") + "; COMMIT")
	insertMalformed(s, "u1")

	report := audit(t, s, 1, "matched=3 missing=1 altered=3 duplicate=2 in_flight=1 dead_lettered=2 unbuildable=1")
	if report.Missing.Examples[0].ID != "m1" || report.InFlight.Examples[0].ID != "f1" {
		t.Fatalf("missing %v, in flight %v", report.Missing, report.InFlight)
	}
	if few := audit(t, s, 1, "altered=3", "--aggregate", "b", "--since", "24h", "--examples", "2").Altered; len(few.Examples) != 2 {
		t.Fatalf("want two examples in %v", few)
	}
	audit(t, s, 0, "matched=2 duplicate=1", "--aggregate", "a,c")
	audit(t, s, 1, "in_flight=1", "--id", "f1")

	// With no free slot to copy this one into, in flight is an estimate, and says so.
	s.Exec(`SELECT pg_create_physical_replication_slot('spare' || i) FROM generate_series(2, current_setting('max_replication_slots')::int) i`)
	s.Walpost(0, "verify --id a1,f1", "in flight       1", "in flight may include")
}

func TestVerifyTakesUnmarkedRowsForInFlight(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1", "a2", "b1", "b2")
	s.Walpost(0, "replay --yes --aggregate a")
	s.Exec(`ALTER TABLE outbox ADD sent boolean; UPDATE outbox SET sent = true WHERE id IN ('a1', 'b1')`)
	r, err := verify.Run(t.Context(), survey(t, s), verify.Options{Examples: 1, Sent: func(source.Outbox) string { return "sent" }})
	if err != nil || r.Matched != 2 || r.InFlight.Count != 1 || r.Missing.Count != 1 || r.Missing.Examples[0].ID != "b1" || r.Notes != nil {
		t.Fatalf("verify found %+v, %v", r, err)
	}
}

func TestVerifyTellsRetentionFromLoss(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1, "retention.ms=3600000")
	s.Exec(insertAt(s, "a1", "2 hours"))
	s.Insert("a2", "a3", "a4")
	s.Walpost(0, "replay --yes --id a1,a2,a3")
	s.Exec(`UPDATE outbox SET created_at = now() WHERE id = 'a4'`)
	var cut kadm.Offsets
	cut.AddOffset(s.Topic, 0, 2, -1)
	if _, err := kafka.Admin.DeleteRecords(context.Background(), cut); err != nil {
		t.Fatal(err)
	}
	audit(t, s, 1, "matched=1 missing=2 past_retention=1")

	limit := []kadm.AlterConfig{{Name: "retention.bytes", Value: new("1000000000")}}
	if _, err := kafka.Admin.AlterTopicConfigs(context.Background(), limit, s.Topic); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "a size limit to explain a2", func() bool { return s.Command("verify", "--id", "a2,a3").Run(t).Code == 0 })
	audit(t, s, 1, "matched=1 missing=1 past_retention=2")
	s.Config = "mapping: {columns: {time: []}}\n"
	audit(t, s, 1, "matched=1 missing=1 past_retention=2")
}

func TestVerifyFailsForARowThatItCannotBuild(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1")
	s.Walpost(0, "replay --yes")
	insertMalformed(s, "b1")
	audit(t, s, 1, "matched=1 unbuildable=1")
}

func TestVerifyTakesRowsThatWaitForABackfillForInFlight(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1", "b1", "c1")
	// The topic takes no record, so the backfill cannot end.
	kafka.CreateTopic(t, s.Topic, 1, "max.message.bytes=1")
	s.Config = "backfill: {where: \"id <> 'c1' -- a comment\"}\ndead_letters: {mode: halt}\n"
	s.Launch().WaitLog("backfill: sending rows")
	audit(t, s, 1, "missing=1 in_flight=2")
}

func TestVerifyTellsCompactionFromLoss(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0.001")
	s.Insert("a1", "a2", "a3", "b1", "b2", "c1")
	s.Walpost(0, "replay --yes --id a1,a2,a3,b1")
	client := producer(t)
	rig.Eventually(t, "compaction", func() bool {
		produce(t, client, &kgo.Record{Topic: s.Topic, Key: []byte("roll"), Value: []byte{}})
		return rig.Header(kafka.Read(t, s.Topic)[0], "id") == "a3"
	})
	audit(t, s, 1, "matched=2 missing=2 compacted=2")
}

func TestVerifyReadsOnlyCommittedRecords(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	s.Insert("a1", "a2")
	s.Config = "kafka: {compression: zstd}\n"
	s.Walpost(0, "replay --yes")
	copies := kafka.Read(t, s.Topic)
	client := producer(t, kgo.TransactionalID(s.Topic))
	transact := func(end kgo.TransactionEndTry, r *kgo.Record) {
		if err := client.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		produce(t, client, r)
		if err := client.EndTransaction(context.Background(), end); err != nil {
			t.Fatal(err)
		}
	}
	transact(kgo.TryAbort, &kgo.Record{Topic: s.Topic, Key: copies[0].Key, Value: []byte("forged"), Headers: copies[0].Headers})
	transact(kgo.TryCommit, &kgo.Record{Topic: s.Topic, Key: copies[1].Key, Value: copies[1].Value, Headers: copies[1].Headers})
	audit(t, s, 0, "matched=2 duplicate=1")
}

func producer(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(kafka.Addr()), kgo.DisableClientMetrics())...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func produce(t *testing.T, client *kgo.Client, r *kgo.Record) {
	if err := client.ProduceSync(context.Background(), r).FirstErr(); err != nil {
		t.Fatal(err)
	}
}
