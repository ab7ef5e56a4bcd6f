// Package checkpoint decides which LSN may be confirmed to Postgres: the end of
// the unbroken prefix of whole transactions whose events are all acknowledged.
package checkpoint

import (
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
)

// Ticket stands for one unacknowledged event. Acknowledge it exactly once.
type Ticket = uint32

// span is a transaction with unacknowledged events, plus the finished WAL after
// it. Finished spans merge into their predecessor, so memory follows the number
// of unacknowledged events even while one stalled event holds back millions.
type span struct {
	prev, next Ticket
	pending    int
	end        pglogrepl.LSN
	// committed is in microseconds, which keeps the spans free of pointers.
	committed int64
	// lastCommitted is the latest commit time among the finished spans merged into this one.
	lastCommitted int64
}

// root is the list's sentinel. It has nothing pending, so its end is confirmable.
const root Ticket = 0

// Tracker serves one stream; positions mean nothing to the next connection.
// Add, Commit and Reach are called in stream order, the rest from anywhere.
type Tracker struct {
	mu      sync.Mutex
	spans   []span
	free    []Ticket
	open    Ticket // the span of the transaction being read, or root
	pending int
	// headAcks counts the acknowledgements of whichever transaction was the oldest pending one.
	headAcks uint64
	advanced func()

	// Delivered, if set before the first Add, is told the commit time of each
	// transaction whose last event has been acknowledged. It must not block.
	Delivered func(committed time.Time)
}

// New returns a tracker that calls advanced, which must not block, whenever
// Confirmable may have grown.
func New(advanced func()) *Tracker {
	return &Tracker{spans: make([]span, 1), advanced: advanced}
}

// Add registers an event of the transaction being read.
func (t *Tracker) Add(committed time.Time) Ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == root {
		t.open = t.link(committed)
	}
	t.spans[t.open].pending++
	t.pending++
	return t.open
}

// Commit ends the transaction being read, with or without events, at its end LSN.
func (t *Tracker) Commit(end pglogrepl.LSN) {
	t.mu.Lock()
	defer t.mu.Unlock()
	closed := t.open
	t.open = root
	t.extend(t.spans[root].prev, end)
	if closed != root && t.spans[closed].pending == 0 {
		t.finish(closed)
	}
}

// Reach records a keepalive's position. Call it only between transactions.
func (t *Tracker) Reach(lsn pglogrepl.LSN) { t.Commit(lsn) }

// Ack records that events are safe in Kafka or the dead-letter table, in any order.
func (t *Tracker) Ack(tickets []Ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, i := range tickets {
		if i == t.spans[root].next {
			t.headAcks++
		}
		t.spans[i].pending--
		if t.spans[i].pending == 0 && i != t.open {
			t.finish(i)
		}
	}
	t.pending -= len(tickets)
}

// Confirmable returns the LSN to confirm. It never falls, and is 0 at first.
func (t *Tracker) Confirmable() pglogrepl.LSN {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.spans[root].end
}

// LastEventTime returns the commit time of the last event before Confirmable, or the zero time.
func (t *Tracker) LastEventTime() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spans[root].lastCommitted == 0 {
		return time.Time{}
	}
	return time.UnixMicro(t.spans[root].lastCommitted)
}

// Progress returns a number that grows when Confirmable does, or when an event of the oldest
// pending transaction is acknowledged. Later events do not count, since they free no WAL.
func (t *Tracker) Progress() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.headAcks + uint64(t.spans[root].end)
}

// Pending returns the number of unacknowledged events and, if there are any, the
// commit time of the first.
func (t *Tracker) Pending() (events int, oldest time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pending == 0 {
		return 0, time.Time{}
	}
	return t.pending, time.UnixMicro(t.spans[t.spans[root].next].committed)
}

func (t *Tracker) link(committed time.Time) Ticket {
	var i Ticket
	if n := len(t.free); n > 0 {
		i, t.free = t.free[n-1], t.free[:n-1]
	} else {
		i, t.spans = Ticket(len(t.spans)), append(t.spans, span{})
	}
	last := t.spans[root].prev
	t.spans[i] = span{prev: last, next: root, committed: committed.UnixMicro()}
	t.spans[last].next, t.spans[root].prev = i, i
	return i
}

func (t *Tracker) finish(i Ticket) {
	s := t.spans[i]
	t.spans[s.prev].next, t.spans[s.next].prev = s.next, s.prev
	t.free = append(t.free, i)
	t.spans[s.prev].lastCommitted = max(t.spans[s.prev].lastCommitted, s.committed, s.lastCommitted)
	t.extend(s.prev, s.end)
	if t.Delivered != nil {
		t.Delivered(time.UnixMicro(s.committed))
	}
}

// extend keeps a maximum: after a reconnect a keepalive can lie below the slot.
func (t *Tracker) extend(i Ticket, end pglogrepl.LSN) {
	if end <= t.spans[i].end {
		return
	}
	t.spans[i].end = end
	if i == root {
		t.advanced()
	}
}
