package sink

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/retry"
)

const (
	// targetRequestBytes is where a request takes no further batch. sarama copies a
	// request twice while encoding it, so this also bounds memory beside the budget.
	targetRequestBytes = 768 << 10
	// backlogLinger lets about half a request gather at the rate of one walsender.
	backlogLinger = 8 * time.Millisecond
	// mostUnderway is as many requests as sarama lets a connection have open.
	mostUnderway = 5
)

// sender owns the connection to one broker. It lingers only over a backlog; otherwise
// batches grow while the previous request is under way. Further requests go out before
// that is answered only when Kafka is what limits the flow. They carry other partitions,
// so one that fails cannot be overtaken.
type sender struct {
	p        *Producer
	brokerID int32
	wake     bell.Bell

	// Guarded by Producer.mu.
	addr  string
	ready []*partition
	// sentAt is since when the broker owes an answer, or zero.
	sentAt time.Time
	// throttle is written only by the sender's goroutine, which may read it without the lock.
	throttle throttle

	conn *conn
	// underway are the requests on conn, in the order of their answers.
	underway []request
	answers  chan answer
	// answeredAt is when the broker could turn to the next request; it serves one at a time.
	answeredAt time.Time
	// throttled is set if the last response had a throttle time. The next one probably has
	// one too, and a request written before it would wait for that against its own timeout.
	throttled        bool
	throttleLoggedAt time.Time
	encoder          batchEncoder
}

type request struct {
	addr    string
	began   time.Time
	flights []flight
}

// isOversized reports whether the request is a single record above maxRequestBytes. The broker
// may close the connection on it, so no other request is under way at the same time.
func (r request) isOversized() bool { return r.flights[0].batch.bytes > maxRequestBytes }

// flight is a batch in a request, with what must be read under the lock.
type flight struct {
	part     *partition
	batch    *batch
	identity identity
	sequence int32
}

func (s *sender) run(ctx context.Context) error {
	// With room for them all, sarama's goroutine never waits for this one.
	s.answers = make(chan answer, mostUnderway)
	defer s.disconnect()
	for ctx.Err() == nil {
		select {
		case <-s.wake:
		case a := <-s.answers:
			r := s.underway[0]
			s.underway = slices.Delete(s.underway, 0, 1)
			if a.err == nil {
				s.answeredAt, s.throttled = time.Now(), a.response.ThrottleTime > 0
				if s.throttled {
					s.startThrottle(r.addr, a.response.ThrottleTime)
				}
			}
			s.settle(ctx, r, a)
			s.linger(ctx, r.began)
		case <-ctx.Done():
		}
		for s.due() && ctx.Err() == nil {
			if err := s.prepare(ctx); err != nil {
				s.failReady(err)
				continue
			}
			// Asked after connecting, which can take long enough to lose a slot.
			if err := s.p.permit(); err != nil {
				return err
			}
			s.send(ctx)
		}
	}
	return context.Cause(ctx)
}

// linger spaces requests while the origin is behind, unless that could fill the budget.
func (s *sender) linger(ctx context.Context, lastBegan time.Time) {
	opts := &s.p.opts
	if len(s.underway) == 0 && opts.Behind != nil && opts.Behind() && s.p.budget.Used() < min(opts.MaxBytes/4, targetRequestBytes*2/3) {
		_ = retry.Sleep(ctx, backlogLinger-time.Since(lastBegan))
	}
}

// due reports whether to send a request now, and keeps the clock for Problems.
func (s *sender) due() bool {
	p := s.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.throttle.isActive() {
		s.sentAt = time.Time{}
		s.failIfThrottledPastDeadline()
		return false
	}
	if len(s.underway) > 0 {
		if s.sentAt = s.underway[0].began; s.answeredAt.After(s.sentAt) {
			s.sentAt = s.answeredAt
		}
		// A new connection waits for the old one's answers, so that they stay in order.
		usable := s.conn != nil && s.conn.Addr() == s.addr && p.identity.valid && !s.throttled
		return len(s.ready) > 0 && usable && len(s.underway) < mostUnderway && p.backedUp() &&
			!s.underway[0].isOversized() && s.ready[0].minSendBytes() <= maxRequestBytes
	}
	s.sentAt = time.Time{}
	if len(s.ready) > 0 {
		s.sentAt = time.Now()
	}
	return len(s.ready) > 0
}

// backedUp reports whether Kafka, not the origin, limits the flow.
func (p *Producer) backedUp() bool { return p.budget.Used() >= p.opts.MaxBytes/2 }

// prepare makes sure of a connection and a producer id.
func (s *sender) prepare(ctx context.Context) (err error) {
	if len(s.underway) > 0 {
		return nil // due has seen both
	}
	p := s.p
	p.mu.Lock()
	addr, identified := s.addr, p.identity.valid
	p.mu.Unlock()
	if s.conn != nil && s.conn.Addr() != addr {
		s.disconnect()
	}
	if s.conn == nil {
		if s.conn, err = dial(ctx, p.opts.Kafka, addr, p.opts.Kafka.Timeout); err != nil {
			return err
		}
	}
	if identified || p.txn != nil {
		return nil
	}
	response, err := s.conn.InitProducerID(&sarama.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
	if err != nil {
		s.disconnect()
		return brokerFault(addr, p.opts.Kafka, err)
	}
	if !errors.Is(response.Err, sarama.ErrNoError) {
		return identityFault(response.Err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.identity = identity{valid: true, id: response.ProducerID, epoch: response.ProducerEpoch}
	return nil
}

func (s *sender) disconnect() {
	s.conn.close()
	s.conn = nil
}

func (s *sender) failReady(err error) {
	s.p.mu.Lock()
	defer s.p.mu.Unlock()
	for _, part := range s.ready {
		part.busy = false
		s.p.postpone(part, err)
	}
	s.ready = nil
}

// board takes the head batch of ready partitions, oldest first.
func (s *sender) board() (flights []flight) {
	p := s.p
	p.mu.Lock()
	defer p.mu.Unlock()
	taken, bytes, enough := 0, 0, targetRequestBytes
	if p.backedUp() {
		enough /= 2 // so that the budget spreads over several requests
	}
	for ; taken < len(s.ready) && bytes < enough; taken++ {
		part := s.ready[taken]
		if !part.identity.valid {
			if !p.identity.valid {
				break // retired since prepare; the next round fetches another
			}
			part.identity = p.identity
		}
		overhead := batchOverhead + len(part.topic.name)
		room := maxRequestBytes - bytes - overhead
		if size := part.minSendBytes(); size > room && len(flights) > 0 || size > maxRequestBytes && len(s.underway) > 0 {
			break // it starts a later request
		}
		if part.batch == nil && !p.cutBatch(part, room) {
			part.busy = false
			continue
		}
		if part.batch.sends++; part.batch.sends == 1 {
			p.setMinOffset(part)
		}
		bytes += overhead + part.batch.bytes
		flights = append(flights, flight{part, part.batch, part.identity, part.sequence})
	}
	s.ready = s.ready[:copy(s.ready, s.ready[taken:])]
	return flights
}

// cutBatch freezes a batch, unless the queue was withdrawn or starts with a record
// too large to send.
func (p *Producer) cutBatch(part *partition, maxBytes int) bool {
	if !part.hasUpTo(p.sendable) {
		return false
	}
	part.freeze(p.sendable, maxBytes)
	limit := int(p.opts.Kafka.MaxRecordSize)
	for i := range part.batch.entries {
		size := part.batch.entries[i].wireSize()
		if size <= limit {
			continue
		}
		p.thaw(part, false)
		if i == 0 {
			p.refuse(&part.queue, TooLarge, &sizeError{bytes: size, setting: recordLimitSetting, limit: limit})
			return false
		}
		part.limit = i
		part.freeze(p.sendable, maxBytes)
		break
	}
	return true
}

func (s *sender) send(ctx context.Context) {
	r := request{addr: s.conn.Addr(), began: time.Now(), flights: s.board()}
	if len(r.flights) == 0 {
		return
	}
	produce := &sarama.ProduceRequest{
		Version:      9,
		RequiredAcks: sarama.WaitForAll,
		// Below our own deadline, so that a slow broker answers before we hang up.
		Timeout: int32(s.p.opts.Kafka.Timeout.Milliseconds() * 2 / 3),
	}
	if s.p.txn != nil {
		produce.TransactionalID = &s.p.txn.ID
	}
	for _, f := range r.flights {
		batch := s.encoder.encode(f, s.p.codec, r.began.UnixMilli())
		batch.IsTransactional = s.p.txn != nil
		produce.AddBatch(f.part.topic.name, f.part.index, batch)
	}
	err := s.conn.AsyncProduce(produce, func(response *sarama.ProduceResponse, err error) { s.answers <- answer{response, err} })
	s.encoder.reset()
	if err != nil {
		s.settle(ctx, r, answer{err: err})
		return
	}
	s.underway = append(s.underway, r)
}
