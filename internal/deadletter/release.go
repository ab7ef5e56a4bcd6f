package deadletter

import (
	"bytes"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/sink"
)

// A wave is the letters released at once. A topic is in at most maxWavesInFlight,
// so that a blocked topic holds back only itself.
const (
	waveLetters = 1000
	waveBytes   = 512 << 10
)

// releases is the origin of released letters. Each stays charged to the budget, as
// an event of no bytes, until its outcome is in the table.
type releases struct {
	wake bell.Bell
	// sending and next belong to the clerk.
	sending map[uint32]*Letter
	next    uint32

	mu    sync.Mutex
	acked []uint32
}

// Ack implements sink.Acker.
func (r *releases) Ack(tickets []uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.acked = append(r.acked, tickets...)
	r.wake.Ring()
}

func (r *releases) idle() bool { return len(r.sending) == 0 }

func (r *releases) ids() []int64 {
	ids := []int64{}
	for _, l := range r.sending {
		ids = append(ids, l.ID)
	}
	return ids
}

// abandonRelease takes back a released letter, which is still in the table.
func (c *clerk) abandonRelease(w sink.Withdrawn) {
	l := c.releases.sending[w.Ticket]
	delete(c.releases.sending, w.Ticket)
	c.index.requeue(l.ID)
	c.opts.Producer.Budget().Refund(2, w.Cost)
	if w.Reason != nil {
		c.classify(l, w.Reason)
		c.revised = append(c.revised, l)
	}
}

// recordOutcomes writes what became of released letters.
func (c *clerk) recordOutcomes(ctx context.Context) error {
	r := &c.releases
	r.mu.Lock()
	acked := slices.Clip(r.acked)
	r.mu.Unlock()
	if err := c.storeRevised(ctx); err != nil || len(acked) == 0 {
		return err
	}
	var ids []int64
	for _, ticket := range acked {
		ids = append(ids, r.sending[ticket].ID)
	}
	if err := c.store.markDelivered(ctx, ids); err != nil {
		return err
	}
	c.mu.Lock()
	for _, ticket := range acked {
		l := r.sending[ticket]
		delete(r.sending, ticket)
		if c.index.remove(l.ID); c.isPolled() {
			delete(c.known, l.identity)
		}
	}
	c.mu.Unlock()
	r.mu.Lock()
	r.acked = r.acked[len(acked):]
	r.mu.Unlock()
	c.opts.Producer.Budget().Refund(len(acked), 0)
	return nil
}

func (c *clerk) storeRevised(ctx context.Context) error {
	if len(c.revised) == 0 {
		return nil
	}
	if err := c.store.revise(ctx, c.revised); err != nil {
		return err
	}
	c.mu.Lock()
	for _, l := range c.revised {
		c.index.update(l.ID, l.Topic, l.Key, l.State == Dead)
	}
	c.mu.Unlock()
	for _, l := range c.revised {
		if l.State == Dead {
			c.deadLog.record(l, time.Now())
		}
	}
	c.revised = nil
	return nil
}

// release sends the next waves, if there are any.
func (c *clerk) release(ctx context.Context) error {
	maxCount := waveLetters
	if c.opts.Limiter != nil {
		maxCount = min(maxCount, c.opts.Limiter.Burst())
	}
	for range maxWavesInFlight {
		wave, isLast := c.index.takeWave(sortKey{c.opts.Era, c.horizon, math.MinInt64, 0}, c.parkedTopics, maxCount)
		if len(wave) == 0 {
			break
		}
		sentCount, err := c.releaseWave(ctx, wave, isLast)
		for _, e := range wave[sentCount:] {
			c.index.requeue(e.id)
		}
		if err != nil || sentCount < len(wave) {
			return err
		}
	}
	return nil
}

// releaseWave sends a prefix of the wave. If the rest needs another round, it requests one.
func (c *clerk) releaseWave(ctx context.Context, wave []*entry, isLast bool) (sentCount int, err error) {
	letters, err := c.store.readWave(ctx, wave)
	if err != nil {
		return 0, err
	}
	if slices.Contains(letters, nil) {
		// A letter has a discard request, or else someone else has changed the table.
		requestCount, err := c.applyRequests(ctx)
		c.isStale = c.isStale || requestCount == 0
		return 0, err
	}
	unchangedCount, err := c.review(ctx, letters)
	if err != nil {
		return 0, err
	}
	// A letter that died or changed lanes changes what may follow it.
	if unchangedCount < len(letters) {
		c.work.Ring()
	}
	return c.send(ctx, letters[:unchangedCount], isLast)
}

// review revises the letters that today's config cannot build, or builds into another
// lane. It returns the number of letters before the first of them.
func (c *clerk) review(ctx context.Context, wave []*Letter) (unchangedCount int, err error) {
	unchangedCount = len(wave)
	for i, l := range wave {
		err := c.rebuild(ctx, l)
		if err != nil && fault.KindOf(err) != fault.Usage {
			return 0, err
		}
		sameKey := bytes.Equal(l.Key, c.event.Key) && (l.Key == nil) == (c.event.Key == nil)
		if err == nil && l.Topic == c.event.Topic && sameKey {
			continue
		}
		l.Topic, l.Key = c.event.Topic, bytes.Clone(c.event.Key)
		if err != nil {
			c.mu.Lock()
			c.classify(l, err)
			c.mu.Unlock()
		}
		c.revised, unchangedCount = append(c.revised, l), min(unchangedCount, i)
	}
	return unchangedCount, nil
}

func (c *clerk) send(ctx context.Context, wave []*Letter, last bool) (sentCount int, err error) {
	if c.opts.Limiter != nil {
		if err := c.opts.Limiter.WaitN(ctx, len(wave)); err != nil {
			return 0, err
		}
	}
	// The sink may refuse a letter before the next is enqueued, but only this goroutine
	// withdraws it, and then with all that follow.
	for _, l := range wave {
		if err := c.rebuild(ctx, l); err != nil {
			return sentCount, err
		}
		if !c.beginRelease(last) {
			break
		}
		r := &c.releases
		r.next++
		r.sending[r.next] = l
		c.mu.Lock()
		receipt := c.track(&l.Envelope, &c.event, sink.Receipt{Acker: r, Ticket: r.next})
		c.mu.Unlock()
		c.opts.Producer.Enqueue(&c.event.Record, receipt)
		l.Envelope.Values = nil
		sentCount++
	}
	c.waveAt = time.Now()
	return sentCount, nil
}

// beginRelease charges one release to the budget, unless the desk is closing.
func (c *clerk) beginRelease(last bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing {
		if !c.isReleasing {
			c.work.Ring() // withdrawRefused may now accept a record that it left in the sink
		}
		c.holding, c.isReleasing = last, true
		c.opts.Producer.Budget().Charge(0)
	}
	return !c.closing
}
