package debezium_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// load is an application that writes without pause. Its transactions overlap, so the
// WAL order of their rows is not their commit order, and some roll back.
type load struct {
	s         *site
	stop      func()
	committed atomic.Int64
	// ids holds each key's committed events in order. Only that key's writer appends.
	ids [6][]string
}

func (s *site) startLoad() *load {
	ctx, cancel := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	l := &load{s: s, stop: func() { cancel(); writers.Wait() }}
	s.t.Cleanup(l.stop)
	for key := range l.ids {
		writers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				first, second := fmt.Sprintf("%d-%da", key, n), fmt.Sprintf("%d-%db", key, n)
				end := "COMMIT"
				if n%7 == 3 {
					end = "ROLLBACK"
				}
				sql := "BEGIN;" + s.InsertSQL(first) + "; SELECT pg_sleep(0.02);" + s.InsertSQL(second) + ";" + end
				if _, err := s.Pool().Exec(context.Background(), sql); err != nil {
					s.t.Errorf("write events: %v", err)
					return
				}
				if end == "COMMIT" {
					l.ids[key] = append(l.ids[key], first, second)
					l.committed.Add(2)
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	return l
}

// goOn waits until the application has committed more events.
func (l *load) goOn() {
	l.s.t.Helper()
	goal := l.committed.Load() + 200
	rig.Eventually(l.s.t, "more events", func() bool { return l.committed.Load() >= goal })
}

// flow is goOn, and then waits until the slot's holder has confirmed those events.
func (l *load) flow(slot string) {
	l.s.t.Helper()
	l.goOn()
	l.s.WaitConfirmed(slot)
}

// verify ends the load. It fails unless Kafka gets every committed event and no other,
// with each key on one partition and its first occurrences in order. It returns all records.
func (l *load) verify(earlier ...string) []*kgo.Record {
	t := l.s.t
	t.Helper()
	l.stop()
	all := earlier
	for _, ids := range l.ids {
		all = append(all, ids...)
	}
	records := kafka.WaitIDs(t, all, l.s.Topic)
	firsts, byKey := shop.Firsts(records), map[string][]*kgo.Record{}
	equal(t, "the number of distinct events", len(firsts), len(all))
	for _, r := range firsts {
		equal(t, "the partition of key "+string(r.Key), r.Partition, rig.JavaPartition(string(r.Key), 3))
		byKey[string(r.Key)] = append(byKey[string(r.Key)], r)
	}
	for key, ids := range l.ids {
		shop.InOrder(t, byKey[fmt.Sprint(key)], ids)
	}
	t.Logf("%d events, %d of them sent again", len(all), len(records)-len(all))
	return records
}

// senders counts the runs of Debezium or walpost that produced the records.
func senders(records []*kgo.Record) int {
	runs := map[string]bool{}
	for _, r := range records {
		runs[rig.Header(r, debezium.RunIDHeader)] = true
	}
	return len(runs)
}
