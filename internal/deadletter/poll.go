package deadletter

import (
	"context"
	"slices"
	"time"
)

// minRecountPause is the minimum time between two counts of the open letters. A count notices
// a change that is no request, such as a manual DELETE or a deposed leader's insert.
const minRecountPause = 10 * time.Second

// ScanPause returns the minimum pause after a periodic statement that reads letterCount
// letters. It bounds the rate at 1,000 letters a second.
func ScanPause(letterCount int) time.Duration { return time.Duration(letterCount) * time.Millisecond }

// poll picks up the operator's requests. It issues one statement if nothing has changed.
func (c *clerk) poll(ctx context.Context) error {
	parkedTopics, hasRequests, err := c.readChanges(ctx)
	if err != nil {
		return err
	}
	c.divert(parkedTopics)
	if hasRequests && !c.opts.Passive {
		if _, err := c.applyRequests(ctx); err != nil {
			return err
		}
	}
	if time.Since(c.forgotAt) > time.Hour {
		c.forgotAt = time.Now()
		return c.store.forget(ctx)
	}
	return nil
}

func (c *clerk) readChanges(ctx context.Context) (parkedTopics []string, hasRequests bool, err error) {
	if time.Now().Before(c.recountAt) {
		return c.store.readRequestState(ctx)
	}
	summary, err := c.store.Summary(ctx)
	if err != nil {
		return nil, false, err
	}
	c.scheduleRecount()
	if summary.Open() != len(c.index.entries) || summary.Requested == 0 && summary.Dead != c.index.deadCount {
		c.isStale = true
	}
	return summary.ParkedTopics, summary.Requested > 0, nil
}

func (c *clerk) scheduleRecount() {
	c.recountAt = time.Now().Add(max(minRecountPause, ScanPause(len(c.index.entries))))
}

func (c *clerk) divert(parkedTopics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parkedTopics = parkedTopics
	for topic, parked := range c.diverted {
		if parked && !slices.Contains(parkedTopics, topic) {
			c.diverted[topic] = false
			c.opts.Log.Info("releasing parked topic", "topic", topic)
		}
	}
	for _, topic := range parkedTopics {
		if !c.diverted[topic] {
			c.diverted[topic] = true
			c.takeBack(c.opts.Producer.WithdrawTopic(topic))
			c.opts.Log.Warn("topic parked: its events go to walpost.dead_letters", "topic", topic,
				"fix", "release it with `walpost dead-letters retry --topic "+topic+"`")
		}
	}
}

// applyRequests carries out the discards and queues the retries, and returns how many there were.
func (c *clerk) applyRequests(ctx context.Context) (requestCount int, err error) {
	discardedIDs, retriedIDs, err := c.store.takeRequests(ctx, c.releases.ids())
	if err != nil {
		c.isStale = true // the transaction may have committed
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range discardedIDs {
		c.index.remove(id)
	}
	if c.index.discardedCount += len(discardedIDs); c.index.discardedCount > len(c.index.entries) {
		c.isStale = true // a reload frees them, and costs no more than they did
	}
	for _, id := range retriedIDs {
		if e := c.index.entries[id]; e == nil {
			c.isStale = true
		} else if e.isDead {
			c.index.update(id, e.topic.name, e.key(), false)
		}
	}
	c.work.Ring() // a refused record may now fit under dead_letters.limit
	return len(discardedIDs) + len(retriedIDs), nil
}

// reloadIfStale replaces the index with the table's open letters if isStale is set.
func (c *clerk) reloadIfStale(ctx context.Context) error {
	if !c.isStale {
		return nil
	}
	loaded, err := c.store.readIndex(ctx)
	if err != nil {
		return err
	}
	for _, id := range c.releases.ids() {
		if e := loaded.entries[id]; e != nil {
			e.setInFlight()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index, c.isStale = loaded, false
	return nil
}
