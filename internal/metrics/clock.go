package metrics

import (
	"sync"
	"sync/atomic"
	"time"
)

// serverClock follows the database's clock, which stamps the commits, so that skew
// between the two hosts does not show as lag.
type serverClock struct {
	started time.Time
	// origin is the server's time at started, in Unix nanoseconds.
	origin atomic.Int64

	mu    sync.Mutex
	setAt time.Time
}

const (
	// driftDivisor lets the estimate sink by 100 parts in a million, as far as clocks drift.
	driftDivisor = 10_000
	// A reading further back than stepBack is a changed clock and not a slow answer.
	stepBack = time.Second
)

func newServerClock() *serverClock {
	c := &serverClock{started: time.Now()}
	c.origin.Store(c.started.UnixNano())
	return c
}

// set keeps the best reading. Each is late by an unknown delay, so that is the highest.
func (c *serverClock) set(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	origin := now.UnixNano() - int64(time.Since(c.started))
	behind := time.Duration(c.origin.Load() - origin)
	if c.setAt.IsZero() || behind <= time.Since(c.setAt)/driftDivisor || behind > stepBack {
		c.origin.Store(origin)
		c.setAt = time.Now()
	}
}

// secondsSince runs for every transaction, so it takes no lock and reads only the monotonic clock.
func (c *serverClock) secondsSince(t time.Time) float64 {
	return float64(max(c.origin.Load()+int64(time.Since(c.started))-t.UnixNano(), 0)) / 1e9
}
