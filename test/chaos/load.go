package chaos

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/walpost/walpost/test/rig"
)

const writerCount = 6

// load is the application: writers that carry on through every fault.
type load struct {
	w       *world
	writers []*writer
	lastID  atomic.Int64
	// committed counts the events whose commit returned. The table can hold a few
	// more, whose answer a crash swallowed.
	committed atomic.Int64
	// writeLock is read-locked during each transaction, so locking it pauses the writers.
	writeLock sync.RWMutex
	// stop lets each writer finish its transaction. It may be called again.
	stop func()
}

func startLoad(w *world, insertSQL string, seed uint64, rate int) *load {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	l := &load{w: w, stop: func() {
		cancel()
		running.Wait()
	}}
	for i := range uint64(writerCount) {
		wr := &writer{load: l, rand: rand.New(rand.NewPCG(seed, i+1)), insertSQL: insertSQL, done: make([]int, len(shapes))}
		l.writers = append(l.writers, wr)
		running.Go(func() { wr.run(ctx, float64(rate)/writerCount) })
	}
	return l
}

// counts may be called only after stop.
func (l *load) counts() []ShapeCount {
	counts := make([]ShapeCount, len(shapes))
	for i, shape := range shapes {
		counts[i].Shape = shape.name
		for _, wr := range l.writers {
			counts[i].Done += wr.done[i]
		}
	}
	return counts
}

// checkDurable makes sure that the table has every event whose commit returned. If
// Postgres had dropped some, the audit would blame the relay for inventing them.
func (l *load) checkDurable() {
	var firsts, lasts []int64
	for _, wr := range l.writers {
		for _, ids := range wr.kept {
			firsts, lasts = append(firsts, ids.first), append(lasts, ids.last)
		}
	}
	found := rig.Value[int64](l.w.pg, `
		SELECT coalesce(sum((SELECT count(*) FROM outbox WHERE id BETWEEN low AND high)), 0)::bigint
		FROM unnest($1::bigint[], $2::bigint[]) kept(low, high)`, firsts, lasts)
	if want := l.committed.Load(); found != want {
		l.w.t.Errorf("the table has %d of the %d events whose commit returned", found, want)
	}
}
