package source

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// ReadInterval is the time between two readings of a relay, and so how soon it notices a gap.
const ReadInterval = 2 * time.Second

// Monitor shares one reading of the database among a relay's watcher, its cleanup and its
// scrapes. It is safe for concurrent use.
type Monitor struct {
	source Source
	// assumed is Survey's parameter of that name.
	assumed atomic.Pointer[store.Slot]
	latest  atomic.Pointer[reading]
	// lock is held during a reading. It is a channel so that waiting for it can time out.
	lock chan struct{}
}

type reading struct {
	survey    *Survey
	startedAt time.Time
}

// NewMonitor returns a monitor that has read nothing yet.
func NewMonitor(src Source) *Monitor { return &Monitor{source: src, lock: make(chan struct{}, 1)} }

// Assume sets the row that stands in where none can be read. It may be nil.
func (m *Monitor) Assume(row *store.Slot) { m.assumed.Store(row.Clone()) }

// Forget discards the latest reading, because the next connection may reach another server.
func (m *Monitor) Forget() { m.latest.Store(nil) }

// Read returns a survey that was started at or after notBefore. The caller may change its Row's gap and checkpoint.
func (m *Monitor) Read(ctx context.Context, notBefore time.Time) (*Survey, error) {
	select {
	case m.lock <- struct{}{}:
		defer func() { <-m.lock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	latest := m.latest.Load()
	if latest != nil && !latest.startedAt.Before(notBefore) {
		return latest.survey.clone(), nil
	}
	startedAt := time.Now()
	v, err := m.refresh(ctx, latest)
	if err != nil {
		m.Forget()
		return nil, err
	}
	m.latest.Store(&reading{v, startedAt})
	return v.clone(), nil
}

// refresh reads only the slot and the server if no transaction has ended since latest, which may be nil.
func (m *Monitor) refresh(ctx context.Context, latest *reading) (_ *Survey, err error) {
	if latest != nil && latest.survey.Row != nil && latest.survey.Row.IsStored && !latest.survey.RowLost {
		v := latest.survey.clone()
		// The slot goes first: an unchanged snapshot then proves that the row's checkpoint is not older than it.
		if v.Slot, err = v.DB.Slot(ctx, v.Config.Postgres.Slot); err != nil {
			return nil, err
		}
		if v.Server, err = v.DB.Server(ctx); err != nil {
			return nil, err
		}
		if v.readAt = time.Now(); IsUnchanged(latest.survey.Server, v.Server) {
			return v, nil
		}
	}
	return m.source.Survey(ctx, m.assumed.Load().Clone())
}

// IsUnchanged reports whether every table and catalog reads the same at two readings of a
// server: no transaction has ended between them, and no setting that walpost reads differs.
func IsUnchanged(earlier, later replication.Server) bool {
	later.WALEnd, later.Now = earlier.WALEnd, earlier.Now
	return earlier == later
}

func (v *Survey) clone() *Survey {
	clone := *v
	clone.Row = v.Row.Clone()
	return &clone
}
