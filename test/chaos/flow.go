package chaos

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/test/chaos/ledger"
)

const (
	sampleEvery = 40 * time.Millisecond
	// flowWindow is a little over the time between a busy relay's confirmations.
	flowWindow = 150 * time.Millisecond
)

// flow watches the slot from outside the relays. Events count as flowing while the
// writers commit and the slot advances, which takes acknowledgements from Kafka.
type flow struct {
	seen atomic.Pointer[sighting]
	stop func()
}

type sighting struct {
	// leader names the host that last held the slot.
	leader  string
	movedAt time.Time
}

func (s sighting) flowing() bool { return time.Since(s.movedAt) < flowWindow }

func (f *flow) latest() sighting { return *f.seen.Load() }

func watchFlow(w *world, load *load) *flow {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	f := &flow{stop: func() {
		cancel()
		<-done
	}}
	f.seen.Store(&sighting{})
	go func() {
		defer close(done)
		var lastConfirmed, lastCommitted int64
		for ; ctx.Err() == nil; time.Sleep(sampleEvery) {
			var confirmed int64
			var holder string
			if err := w.pg.Pool().QueryRow(ctx, `
				SELECT (confirmed_flush_lsn - '0/0')::bigint,
				       coalesce((SELECT pg_get_userbyid(usesysid) FROM pg_stat_get_activity(active_pid) WHERE pid = active_pid), '')
				FROM pg_get_replication_slots() WHERE slot_name = $1`, ledger.Slot).Scan(&confirmed, &holder); err != nil {
				continue // Postgres is down; if it stays so, the director reports the stall
			}
			seen, committed := f.latest(), load.committed.Load()
			seen.leader = cmp.Or(holder, seen.leader)
			if holder != "" && lastConfirmed != 0 && confirmed > lastConfirmed && committed > lastCommitted {
				seen.movedAt = time.Now()
			}
			f.seen.Store(&seen)
			lastConfirmed, lastCommitted = confirmed, committed
		}
	}()
	return f
}
