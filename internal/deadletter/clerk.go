package deadletter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/sink"
)

const (
	// tickInterval is the longest pause between two rounds. Every ticksPerPoll-th tick
	// reads the operator's requests.
	tickInterval = time.Second
	ticksPerPoll = 2
	// roundTimeout frees the clerk from a dead link.
	roundTimeout = time.Minute
)

// clerk is the state of Run's goroutine, the only one that writes the table. Each
// step keeps its input until it has succeeded, so a failed round is simply repeated.
type clerk struct {
	*Desk
	// revised letters changed state or lane, which the table does not show yet.
	revised []*Letter
	// isStale means that the index may differ from the table.
	isStale bool
	// horizon is where admitted stood when every earlier letter had been stored.
	horizon   decoder.Position
	waveAt    time.Time
	forgotAt  time.Time
	recountAt time.Time
	deadLog   deadLetterLog
	event     record.Event
}

// Run stores letters and carries out requests until ctx ends. It waits out
// database errors and reports them through Status.
func (d *Desk) Run(ctx context.Context) error {
	if d.opts.Access != store.Writable {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	c := clerk{Desk: d, deadLog: deadLetterLog{log: d.opts.Log}}
	c.scheduleRecount()
	defer c.deadLog.flush()
	pause := retry.Backoff(tickInterval)
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for polling, tickCount := true, 0; ; {
		err := c.round(ctx, polling)
		c.report(err)
		if err != nil {
			if err := retry.Sleep(ctx, pause.NextBackOff()); err != nil {
				return err
			}
			polling = true
			continue
		}
		pause.Reset()
		polling = false
		select {
		case <-d.work:
		case <-d.opts.Producer.Refusals():
		case <-ticker.C:
			tickCount++
			polling = tickCount%ticksPerPoll == 0
			c.deadLog.flushIfDue(time.Now())
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// report makes a failure a problem only while events wait for the table.
func (c *clerk) report(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = nil
	if err != nil && c.countLetters() > 0 {
		c.failure = c.store.DB.Explain(fmt.Errorf("handle dead letters: %w", err))
	}
	c.isReleasing = !c.releases.idle()
	// A release that is stuck must not hold the stream for long.
	c.holding = c.holding && c.isReleasing && time.Since(c.waveAt) < tickInterval
	c.changed.Ring()
}

func (c *clerk) round(ctx context.Context, polling bool) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout+c.computeLargeRowTimeout())
	defer cancel()
	c.withdrawRefused()
	if polling {
		if err := c.poll(ctx); err != nil {
			return err
		}
	}
	if err := c.recordOutcomes(ctx); err != nil {
		return err
	}
	if err := c.storeWaiting(ctx); err != nil {
		return err
	}
	if err := c.reloadIfStale(ctx); err != nil {
		return err
	}
	c.reopenTopics()
	if c.opts.Passive {
		return nil
	}
	return c.release(ctx)
}

// withdrawRefused turns records that Kafka refused into letters, where it may.
// The others stay at the head of their partitions, and the sink names them.
func (c *clerk) withdrawRefused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takeBack(c.opts.Producer.WithdrawRefused(func(w sink.Withdrawn) bool {
		if c.lookupOrigin(w.Receipt).Acker == &c.releases {
			return true
		}
		if len(w.Memo) == 0 {
			return false // a checkpoint, which is no event
		}
		everyRow := w.Cause == sink.Invalid && neverKeyed(w.Memo)
		// At dead_letters.limit a refused record stays in the sink, unless it would block
		// the release of letters: those queued behind it, or those that the stream has yet to pass.
		blocksRelease := c.isReleasing || c.isRedelivered(readPosition(w.Memo))
		return !everyRow && c.mayStore(true, w.Cost) == nil && (blocksRelease || !c.isAtLimit())
	}))
}

// takeBack puts withdrawn records before the unstored letters, which came later.
func (c *clerk) takeBack(records []sink.Withdrawn) {
	var letters []*unstored
	for _, w := range records {
		if w.Receipt = c.untrack(w.Receipt); w.Acker == &c.releases {
			c.abandonRelease(w)
			continue
		}
		l := &unstored{Letter: c.memos.unpack(w.Memo, w.Value), acker: w.Acker, ticket: w.Ticket, cost: w.Cost}
		l.Topic, l.Key = w.Topic, w.Key
		c.classify(&l.Letter, w.Reason)
		c.waiting.add(&l.Letter)
		letters = append(letters, l)
	}
	c.unstored = slices.Insert(c.unstored, 0, letters...)
}

// storeWaiting makes the unstored letters durable, and only then acknowledges them.
func (c *clerk) storeWaiting(ctx context.Context) error {
	c.mu.Lock()
	letters, flushes := slices.Clip(c.unstored), len(c.flushes)
	c.horizon = c.admitted
	c.mu.Unlock()
	if len(letters) == 0 {
		return nil
	}
	for _, l := range letters {
		l.identity = identify(&l.Envelope)
	}
	isAllNew, err := c.store.insert(ctx, c.opts.Era, letters)
	if err != nil {
		return err
	}
	// Only the table knows the id and the state of a letter that it already had.
	if !isAllNew {
		c.isStale = true
		if err := c.reloadIfStale(ctx); err != nil {
			return err
		}
	}
	cost := 0
	c.mu.Lock()
	c.unstored, c.waiting = slices.Clone(c.unstored[len(letters):]), lanes{}
	for _, l := range c.unstored {
		c.waiting.add(&l.Letter)
	}
	if len(c.unstored) == 0 {
		flushes = len(c.flushes)
	}
	for _, stored := range c.flushes[:flushes] {
		close(stored)
	}
	c.flushes = c.flushes[flushes:]
	for _, l := range letters {
		if cost += l.cost; isAllNew {
			env := &l.Envelope
			c.index.add(sortKey{c.opts.Era, env.Position, env.CommitTime.UnixMicro(), l.ID}, l.Topic, l.Key, rowBytes(env), l.State == Dead)
		}
		if c.isPolled() {
			c.addKnown(l.identity)
		}
	}
	c.mu.Unlock()
	for _, l := range letters {
		l.acker.Ack([]uint32{l.ticket})
		if l.State == Dead {
			c.deadLog.record(&l.Letter, time.Now())
		}
	}
	c.opts.Producer.Budget().Refund(len(letters), cost)
	return nil
}

// reopenTopics ends the diversion of each released topic that has drained.
func (c *clerk) reopenTopics() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for topic, parked := range c.diverted {
		if !parked && !c.index.isReleasing(topic) && !slices.ContainsFunc(c.unstored, func(l *unstored) bool { return l.Topic == topic }) {
			delete(c.diverted, topic)
		}
	}
}

// rebuild builds c.event from a letter. An error of kind Usage is the letter's own;
// any other may pass.
func (c *clerk) rebuild(ctx context.Context, l *Letter) error {
	c.event.Reset()
	c.event.Topic, c.event.Key = l.Topic, l.Key
	if len(l.Envelope.Values) != len(l.Envelope.Relation.Columns) {
		return fault.New(fault.Usage, "its row_values do not match its relation")
	}
	mapping, err := c.opts.Mapper.Mapping(ctx, l.Envelope.Relation)
	if err != nil {
		return err
	}
	if err := mapping.Build(&l.Envelope, &c.event); record.IsPostponed(err) {
		return fault.New(fault.Outage, "%w", err)
	} else if err != nil {
		return fault.New(fault.Usage, "%w", err)
	}
	if c.event.Skip {
		c.event.Topic, c.event.Key = l.Topic, l.Key
		return fault.New(fault.Usage, "%s is no longer among the relay's sources", l.Envelope.Relation)
	}
	return nil
}
