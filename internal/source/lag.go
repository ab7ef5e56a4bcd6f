package source

import (
	"context"
	"errors"
	"time"

	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/replication"
)

const (
	// A working relay confirms within settleFor, which spares the database a peek.
	settleFor  = 600 * time.Millisecond
	settleStep = 60 * time.Millisecond

	peekLimit = 2 * time.Second
	// After a peek comes a rest of restFactor times its length, and at least shortestRest.
	restFactor   = 20
	shortestRest = 2 * time.Second
)

var (
	errNoStream = errors.New("the slot or its publication is missing or invalid")
	errResting  = errors.New("the next look at the slot is not due yet")
)

// LagMeter finds the oldest unconfirmed event without the relay's help. It serves one
// goroutine at a time, and its zero value is ready.
type LagMeter struct {
	// Delivered may be nil. It returns how far this process has delivered the stream, or 0.
	// The slot itself trails that, at least by the WAL of the last checkpoint.
	Delivered func() replication.LSN

	// The last peek: the WAL that it covered, when it ended and what it found.
	from, to replication.LSN
	at       time.Time
	oldest   time.Time
	// oldestLSN is where the oldest event's commit record starts.
	oldestLSN replication.LSN
	err       error

	restUntil time.Time
	// heads has an entry for each polled table's OID.
	heads map[uint32]sighting
}

// Oldest returns when that event committed, on the server's clock, or the zero time
// if there is none. An error means that it is unknown.
func (m *LagMeter) Oldest(ctx context.Context, v *Survey) (time.Time, error) {
	slot := v.Slot
	switch {
	case v.Slotless():
		return m.oldestUnsent(ctx, v)
	case slot == nil || slot.Invalid != "" || v.Publication == nil || v.CheckSlot() != nil:
		return time.Time{}, errNoStream
	case slot.LagBytes == 0:
		return m.caughtUp()
	case m.err == nil && m.from <= slot.Confirmed && (slot.Confirmed <= m.oldestLSN || m.oldest.IsZero() && m.to == slot.End()):
		// However long a stall lasts, its first event stays the same.
		return m.oldest, nil
	case slot.ActivePID != 0 && m.settles(ctx, v):
		return m.caughtUp()
	case time.Now().After(m.restUntil):
		m.peek(ctx, v)
	case m.err == nil && m.oldest.IsZero() && time.Since(m.at) > shortestRest:
		// An old find can only overstate the lag, but an old "none" could hide a stall.
		return time.Time{}, errResting
	}
	return m.oldest, m.err
}

func (m *LagMeter) caughtUp() (time.Time, error) {
	*m = LagMeter{Delivered: m.Delivered, at: time.Now(), restUntil: m.restUntil}
	return time.Time{}, nil
}

func (m *LagMeter) peek(ctx context.Context, v *Survey) {
	peek := replication.Peek{
		Slot: v.Slot.Name, Publication: v.Publication.Name, End: v.Slot.End(), Limit: peekLimit,
		Messages: v.StreamOptions(v.Slot.Name).Messages, Prefix: v.Config.Messages.Prefix,
	}
	for _, table := range v.Tables() {
		peek.Tables = append(peek.Tables, table.OID)
	}
	// A table that was dropped since may still have events in the slot.
	if v.Row != nil {
		for _, table := range v.Row.Sources.Tables {
			peek.Tables = append(peek.Tables, table.OID)
		}
	}
	began := time.Now()
	begin, err := v.DB.FirstCommit(ctx, peek)
	m.oldest, m.oldestLSN, m.err = begin.CommitTime, begin.FinalLSN, err
	m.from, m.to, m.at = v.Slot.Confirmed, peek.End, time.Now()
	m.restUntil = m.at.Add(max(shortestRest, restFactor*m.at.Sub(began)))
}

// settles reports whether all the WAL that the survey saw is soon delivered.
func (m *LagMeter) settles(ctx context.Context, v *Survey) bool {
	for range settleFor / settleStep {
		if m.Delivered != nil && m.Delivered() >= v.Slot.End() {
			return true
		}
		if retry.Sleep(ctx, settleStep) != nil {
			return false
		}
		if slot, _ := v.DB.Slot(ctx, v.Slot.Name); slot != nil && slot.Confirmed >= v.Slot.End() {
			return true
		}
	}
	return false
}
