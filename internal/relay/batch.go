package relay

import (
	"context"
	"sync"
	"time"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/replication"
)

const (
	// firstBatch is small because nothing is known yet of the rows' size.
	firstBatch = 32
	// markEvery is the longest that rows stay locked. While Kafka is stalled, an open
	// transaction would hold back vacuum, migrations and the application's own deletes.
	markEvery = 400 * time.Millisecond
	// mostFutile allows for rows that were changed or deleted during a stall.
	mostFutile = 3
)

// queue is a polled table and the number of rows to take next.
type queue struct {
	replication.Queue
	limit int
	// futile counts the batches in a row of which no mark took.
	futile int
}

// batch is the origin of polled rows. A ticket is a row's index.
type batch struct {
	rows []replication.Taken
	// feeding belongs to the goroutine that feeds.
	feeding uint32
	wake    bell.Bell

	mu    sync.Mutex
	acked []*replication.Taken
	acks  int
}

func (b *batch) Add(time.Time) uint32 { return b.feeding }

func (b *batch) Ack(tickets []uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, i := range tickets {
		b.acked = append(b.acked, &b.rows[i])
	}
	b.acks += len(tickets)
	b.wake.Ring()
}

// collect returns the rows acknowledged since it last did, unless that is worth waiting
// with: fewer than all are in, and they are not due.
func (b *batch) collect(all int, due bool) (acked []*replication.Taken, done bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if done = b.acks == all; done || due {
		acked, b.acked = b.acked, nil
	}
	return acked, done
}

// sendBatch takes, sends and marks one batch, and reports whether more rows may be waiting.
func (s *shift) sendBatch(q *queue) (more bool, err error) {
	conf := s.opened.Config
	limit := min(q.limit, conf.Poll.Batch)
	// The sink makes a copy of its own.
	rows, full, err := s.poller.Take(s.ctx, q.Queue, limit, int(conf.Buffer)/2)
	switch {
	case err != nil:
		return false, err
	case len(rows) == 0:
		q.futile = 0
		_, err := s.poller.Mark(s.ctx, q.Queue, nil)
		return false, err
	case q.futile >= mostFutile:
		return false, s.haltAtMarks(q)
	case full:
		q.limit = len(rows)
	case len(rows) == limit:
		q.limit = limit + limit/2 + 1
	}
	q.futile++
	b := &batch{rows: rows, wake: bell.New()}
	s.pending.Store(int64(len(rows)))
	defer s.pending.Store(0)
	// Feeding can wait for Kafka, and the connection must not fall silent meanwhile.
	fed := make(chan int, 1)
	s.spawn(func(context.Context) error { return s.feedBatch(b, fed) })
	ticker := time.NewTicker(markEvery)
	defer ticker.Stop()
	for all, done := -1, false; !done; {
		due := false
		select {
		case all = <-fed:
		case <-b.wake:
		case <-ticker.C:
			due = true
		case <-s.ctx.Done():
			return false, context.Cause(s.ctx)
		}
		var acked []*replication.Taken
		if acked, done = b.collect(all, due); done || due {
			// A marked row is not sent again, so its offset goes first. The monitor reports a failure.
			_ = s.withBrokerLock(s.ctx, s.storeBrokerPositions)
			took, err := s.poller.Mark(s.ctx, q.Queue, acked)
			if err != nil {
				return false, err
			}
			if took {
				q.futile = 0
			}
			s.pending.Add(-int64(len(acked)))
			s.marked.Add(int64(len(acked)))
		}
	}
	return full || len(rows) == limit, nil
}

// haltAtMarks keeps the same rows from being sent for ever.
func (s *shift) haltAtMarks(q *queue) error {
	s.r.Board.Set(health.Mapping, fault.New(fault.Setup, "halted: setting %s in %s has no effect", q.Mark, q.Table).
		Fix("remove the trigger that undoes it, and restart"))
	for {
		if _, err := s.poller.Mark(s.ctx, q.Queue, nil); err != nil || retry.Sleep(s.leaving, markEvery) != nil {
			return err
		}
	}
}

// feedBatch reports how many rows it fed: all, unless the shift is leaving.
func (s *shift) feedBatch(b *batch, fed chan<- int) error {
	for ; int(b.feeding) < len(b.rows) && s.leaving.Err() == nil; b.feeding++ {
		if _, err := s.feed(&b.rows[b.feeding].Envelope, b); err != nil {
			if s.leaving.Err() == nil {
				return err
			}
			break
		}
	}
	fed <- int(b.feeding)
	return nil
}
