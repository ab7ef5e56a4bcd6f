package ledger

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/chaos/checker"
	"github.com/walpost/walpost/test/rig"
)

// Audit reads the topics from their start and compares them with the table. All
// writers must have finished.
func (l *Ledger) Audit() checker.Tally {
	l.t.Helper()
	c := checker.New(l.committed())
	l.kafka.WaitSettled(l.t, l.Topics...)
	l.kafka.Scan(l.t, func(r *kgo.Record) { c.Observe(ConvertRecord(r)) }, l.Topics...)
	return c.Tally()
}

// ConvertRecord returns the fields of r that the checker compares.
func ConvertRecord(r *kgo.Record) checker.Record {
	return checker.Record{
		ID:    rig.Header(r, "id"),
		Topic: r.Topic, Partition: r.Partition,
		Offset: r.Offset,
		Digest: checker.DigestOf(r.Key, r.Value),
	}
}

// committed returns the table's rows in the witness's order. The two must agree on
// which events exist, or neither could be trusted.
func (l *Ledger) committed() []checker.Event {
	l.t.Helper()
	rankOf := l.commitOrder()
	events := make([]checker.Event, len(rankOf))
	topicOf, partitionOf := map[string]string{}, map[string]int32{}
	for _, topic := range l.Topics {
		topicOf[topic[len(topicPrefix):]] = topic
	}

	var id int64
	var aggregate string
	var key, payload []byte
	rows, _ := l.pg.Pool().Query(context.Background(), "SELECT id, aggregate_type, aggregate_id, payload::text FROM outbox")
	read, err := pgx.ForEachRow(rows, []any{&id, &aggregate, &key, &payload}, func() error {
		rank, witnessed := rankOf[id]
		if !witnessed {
			rows.Close()
			l.t.Fatalf("the table has event %d, which test_decoding did not report", id)
		}
		partition, known := partitionOf[string(key)]
		if !known && key != nil { // keyless events belong in partition 0
			partition = rig.JavaPartition(string(key), partitions)
			partitionOf[string(key)] = partition
		}
		events[rank] = checker.Event{ID: id, Topic: topicOf[aggregate], Partition: partition, Digest: checker.DigestOf(key, payload)}
		return nil
	})
	if err != nil {
		l.t.Fatalf("read the outbox: %v", err)
	}
	if read.RowsAffected() != int64(len(events)) {
		l.t.Fatalf("the table has %d events, and test_decoding reported %d", read.RowsAffected(), len(events))
	}
	return events
}

// commitOrder maps each id to its rank.
func (l *Ledger) commitOrder() map[int64]int {
	l.t.Helper()
	ids := rig.Values[int64](l.pg, `
		SELECT split_part(substr(data, length($2) + 1, 20), ' ', 1)::bigint
		FROM pg_logical_slot_peek_changes($1, NULL, NULL) WITH ORDINALITY
		WHERE starts_with(data, $2) ORDER BY ordinality`, witnessSlot, "table public.outbox: INSERT: id[bigint]:")
	rankOf := make(map[int64]int, len(ids))
	for rank, id := range ids {
		rankOf[id] = rank
	}
	return rankOf
}
