package main

import (
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

// runner is a started contender, and the stopwatch on it.
type runner struct {
	t rig.T
	// process is nil for a connector.
	process  *rig.Process
	launched time.Time
	settings string
	cpu      func() time.Duration
	peakRSS  func() int64
	// check fails the run if the contender has given up.
	check, stop func()

	samples []sample
	// first is when await first counted any event, and firstCount how many.
	first      time.Time
	firstCount int64
}

type sample struct {
	at  time.Time
	cpu time.Duration
}

func (r *runner) sample() time.Time {
	r.peakRSS() // a process that has ended no longer tells
	r.samples = append(r.samples, sample{time.Now(), r.cpu()})
	return r.samples[len(r.samples)-1].at
}

// awaitExit waits for a program that has to succeed.
func (r *runner) awaitExit() {
	for ticks := time.Tick(20 * time.Millisecond); r.process.Running(); r.sample() {
		select {
		case <-ticks:
		case <-r.process.Done():
		}
		if time.Since(r.launched) > 5*rig.Patience {
			r.t.Fatalf("it is still running after %s", 5*rig.Patience)
		}
	}
	r.sample()
	if code := r.process.WaitExit(); code != 0 {
		r.t.Fatalf("it exited %d", code)
	}
}

// await waits until count reaches total or, if limit is not 0, for that long after the
// first event. Counting takes CPU from the race, so it is rare until the end is near.
func (r *runner) await(total int, count func() int64, limit time.Duration) (done int64) {
	for progressed := time.Now(); ; {
		asked, before := time.Now(), done
		done = count()
		now := r.sample()
		if done > before {
			progressed = now
		} else if stalled := now.Sub(progressed); stalled > rig.Patience/3 {
			r.t.Fatalf("it stalled after %d of %d events", done, total)
		} else if stalled > 3*time.Second {
			r.check()
		}
		pause := 20 * time.Millisecond
		if done > 0 {
			if before == 0 {
				r.first, r.firstCount = now, done
			}
			if done >= int64(total) || limit > 0 && now.Sub(r.first) >= limit {
				return done
			}
			left := float64(now.Sub(r.first)+pause) * float64(int64(total)-done) / float64(done)
			pause = min(time.Duration(left/4), 200*time.Millisecond)
		}
		time.Sleep(max(pause, 5*time.Millisecond, min(2*now.Sub(asked), 50*time.Millisecond)))
	}
}

// awaitStill stops the clock at count's last change, for counts that run ahead of the
// events because they include the markers of Kafka's transactions.
func (r *runner) awaitStill(count func() int64, last int64) {
	for changed := time.Now(); time.Since(changed) < 500*time.Millisecond; time.Sleep(5 * time.Millisecond) {
		if now := count(); now != last {
			last, changed = now, r.sample()
		}
	}
}

// since returns the time and the CPU from start to the last sample.
func (r *runner) since(start time.Time) (elapsed, cpu time.Duration) {
	end := r.samples[len(r.samples)-1]
	cpu = end.cpu
	for _, s := range r.samples {
		if s.at.Before(start) {
			cpu = end.cpu - s.cpu
		}
	}
	return end.at.Sub(start), cpu
}

// figures are those of work on a number of events, from start to the last sample.
func (r *runner) figures(start time.Time, events int) []figure {
	elapsed, cpu := r.since(start)
	figures := []figure{{results.Rate, float64(events) / elapsed.Seconds()}, {results.CPU, cpu.Seconds() * 1e6 / float64(events)}}
	if peak := r.peakRSS(); peak > 0 {
		figures = append(figures, figure{results.Memory, float64(peak) / 1e6})
	}
	// No target uses this. It shows how much of a difference is only in getting going.
	if steady, _ := r.since(r.first); r.firstCount > 0 && steady > 0 && r.firstCount < int64(events)/2 {
		figures = append(figures, figure{results.SteadyRate, float64(int64(events)-r.firstCount) / steady.Seconds()})
	}
	return figures
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }
