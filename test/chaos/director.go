package chaos

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/test/rig"
)

const (
	// lookahead is how many faults may wait for a lane while later ones pass them.
	lookahead     = 16
	progressEvery = 30 * time.Second
	tick          = 5 * time.Millisecond
)

// director turns the schedule into faults.
type director struct {
	w        *world
	load     *load
	flow     *flow
	opts     Options
	schedule *schedule

	waiting []fault
	dealt   int
	counts  FaultCounts
	// busy holds the lanes of the faults under way.
	busy     atomic.Uint32
	underWay sync.WaitGroup
}

func newDirector(w *world, load *load, flow *flow, opts Options) *director {
	d := &director{w: w, load: load, flow: flow, opts: opts, schedule: newSchedule(opts.Seed, opts.Kinds)}
	for _, kind := range opts.Kinds {
		d.counts = append(d.counts, FaultCount{Kind: kind.Name})
	}
	return d
}

// run returns with every fault undone. It stops early if anything has failed.
func (d *director) run() FaultCounts {
	defer d.underWay.Wait()
	began, reported := time.Now(), time.Now()
	for d.deal(); len(d.waiting) > 0 && !d.w.t.Failed(); d.deal() {
		if time.Since(reported) > progressEvery {
			reported = time.Now()
			total := d.counts.Total()
			d.w.t.Logf("%s: %d faults (%d while events flowed), %d events",
				time.Since(began).Round(time.Second), total.Begun, total.WhileFlowing, d.load.committed.Load())
		}
		f, found := d.takeRunnable()
		if !found {
			time.Sleep(tick)
			continue
		}
		time.Sleep(f.pause)
		if f.piledOn || d.awaitFlow() {
			d.begin(f)
		}
	}
	return d.counts
}

// deal tops up the waiting faults for as long as the run needs more. Past the number
// asked for, it deals one at a time, so as not to outlast the writers' goal by much.
func (d *director) deal() {
	for len(d.waiting) < lookahead && d.dealt < d.opts.Faults ||
		len(d.waiting) == 0 && d.load.committed.Load() < int64(d.opts.Events) {
		d.waiting = append(d.waiting, d.schedule.next())
		d.dealt++
	}
}

// takeRunnable returns the first fault whose lanes are free, and not wanted by an
// earlier one: a fault that needs two lanes would otherwise starve.
func (d *director) takeRunnable() (fault, bool) {
	taken := lanes(d.busy.Load())
	for i, f := range d.waiting {
		needs := d.opts.Kinds[f.kind].lanes
		if needs&taken == 0 {
			d.waiting = slices.Delete(d.waiting, i, i+1)
			return f, true
		}
		taken |= needs
	}
	return fault{}, false
}

// awaitFlow waits for news of a delivery that is younger than the call.
func (d *director) awaitFlow() bool {
	asked := time.Now()
	for !d.flow.latest().movedAt.After(asked) {
		if time.Since(asked) > rig.Patience {
			d.w.t.Errorf("no event has been confirmed for %s", rig.Patience)
		}
		if d.w.t.Failed() {
			return false
		}
		time.Sleep(tick)
	}
	return true
}

func (d *director) begin(f fault) {
	kind, seen := d.opts.Kinds[f.kind], d.flow.latest()
	flowing := !f.piledOn || seen.flowing() // the others have just waited for it
	count := &d.counts[f.kind]
	count.Begun++
	if flowing {
		count.WhileFlowing++
	}
	overlaps := d.busy.Or(uint32(kind.lanes)) != 0
	if overlaps {
		count.Overlapping++
	}
	number := d.counts.Total().Begun
	d.w.journal.Printf("fault %d begins: %s (leader %s, flowing %t)", number, kind.Name, seen.leader, flowing)
	d.underWay.Go(func() {
		defer d.busy.And(^uint32(kind.lanes))
		kind.inflict(strike{world: d.w, rand: rand.New(rand.NewPCG(f.seed, 0)), leader: d.w.hostNamed(seen.leader)})
		d.w.journal.Printf("fault %d ends: %s", number, kind.Name)
	})
}
