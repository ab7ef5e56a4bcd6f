package sink

import (
	"context"
	"sync"
)

// Budget bounds the events held in memory, wherever they wait. Charging never
// blocks: readers call Wait before they read the next event, so one event of any
// size gets through and the bound is passed by at most that one.
type Budget struct {
	mu                  sync.Mutex
	bytes, events       int
	maxBytes, maxEvents int
	// refunded is closed at the next refund; it is nil while nobody waits.
	refunded chan struct{}
}

// Charge adds one event.
func (b *Budget) Charge(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes += bytes
	b.events++
}

// Refund removes events and wakes the waiters.
func (b *Budget) Refund(events, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes -= bytes
	b.events -= events
	if b.refunded != nil {
		close(b.refunded)
		b.refunded = nil
	}
}

// Used returns the bytes charged.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

// Wait blocks until there is room for another event.
func (b *Budget) Wait(ctx context.Context) error { return b.waitBelow(ctx, b.maxEvents) }

// WaitEmpty blocks until every event has been refunded.
func (b *Budget) WaitEmpty(ctx context.Context) error { return b.waitBelow(ctx, 1) }

func (b *Budget) waitBelow(ctx context.Context, events int) error {
	for {
		b.mu.Lock()
		if b.bytes < b.maxBytes && b.events < events {
			b.mu.Unlock()
			return nil
		}
		if b.refunded == nil {
			b.refunded = make(chan struct{})
		}
		refunded := b.refunded
		b.mu.Unlock()
		select {
		case <-refunded:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
