// Package ledger is an outbox that can say, without asking walpost, which events
// committed and in what order, and can hold Kafka's records against that.
package ledger

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walpost/walpost/test/rig"
)

const (
	// Slot is the relay's, by default.
	Slot = "walpost"
	// witnessSlot is read only by Audit, with another plugin than the relay's.
	witnessSlot = "witness"

	topicPrefix = "outbox.event."
	partitions  = 3
)

// Ledger is one outbox and its topics.
type Ledger struct {
	Topics []string

	t     rig.T
	pg    *rig.Postgres
	kafka *rig.Kafka
	// name keeps the topics apart from those of other ledgers on the same Kafka.
	name    string
	padding int
}

var opened atomic.Int64

// Open creates the outbox and two topics. Most payloads get about size bytes.
func Open(t rig.T, pg *rig.Postgres, kafka *rig.Kafka, size int) *Ledger {
	t.Helper()
	const frame = len(`{"n": 1000000, "pad": ""}`)
	l := &Ledger{t: t, pg: pg, kafka: kafka, name: fmt.Sprintf("ledger%d", opened.Add(1)), padding: max(0, size-frame)}
	pg.Exec(`CREATE TABLE outbox (id bigint PRIMARY KEY, aggregate_type text NOT NULL, aggregate_id text,
		event_type text NOT NULL DEFAULT 'Booked', payload jsonb NOT NULL)`)
	pg.Exec("SELECT pg_create_logical_replication_slot($1, 'test_decoding')", witnessSlot)
	for _, suffix := range []string{"-debit", "-credit"} {
		topic := topicPrefix + l.name + suffix
		kafka.CreateTopic(t, topic, partitions)
		l.Topics = append(l.Topics, topic)
	}
	return l
}

// InsertSQL inserts the events with ids $1 to $2, in that order. Some have no key,
// and a few have a payload that Postgres stores out of line.
func (l *Ledger) InsertSQL() string {
	return fmt.Sprintf(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload)
		SELECT n, '%s' || CASE WHEN n %% 3 = 0 THEN '-credit' ELSE '-debit' END,
		       CASE WHEN n %% 101 <> 0 THEN 'account-' || n * 7919 %% 1000 END,
		       jsonb_build_object('n', n, 'pad', CASE WHEN n %% 5003 = 0
		           THEN (SELECT string_agg(md5(n || '-' || i), '') FROM generate_series(1, 500) i)
		           ELSE rpad('', %d, md5(n::text)) END)
		FROM generate_series($1::bigint, $2::bigint) n`, l.name, l.padding)
}

// Drain waits until the relay has confirmed all that is committed now. It may take
// any time, but fails once neither the slot nor Kafka has moved for patience.
func (l *Ledger) Drain(patience time.Duration) error {
	l.t.Helper()
	type progress struct {
		confirmed pglogrepl.LSN
		records   int64
	}
	end := l.pg.CurrentLSN()
	var last progress
	for moved := time.Now(); time.Since(moved) < patience; time.Sleep(200 * time.Millisecond) {
		now := progress{l.pg.Slot(Slot).ConfirmedLSN, l.kafka.Count(l.t, l.Topics...)}
		if now.confirmed >= end {
			return nil
		}
		if now != last {
			last, moved = now, time.Now()
		}
	}
	return fmt.Errorf("the slot has stood at %s for %s, short of %s", last.confirmed, patience, end)
}
