package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/sink"
)

// Outcome is how far a replay got.
type Outcome struct {
	// Sent counts the events that Kafka acknowledged.
	Sent int64
	// Refused are those that it would not take, and the later ones of their keys.
	Refused Skipped
}

const progressEvery = 200 * time.Millisecond

var errBehind = errors.New("it follows a refused event of its key")

// sender is the origin of replayed records.
type sender struct {
	*sink.Producer
	sent atomic.Int64

	// mu makes withdrawing a key's records and closing its lane one step.
	mu      sync.Mutex
	closed  map[lane]bool
	refused Skipped
}

type lane struct{ topic, key string }

// Ack implements sink.Acker.
func (s *sender) Ack(tickets []uint32) { s.sent.Add(int64(len(tickets))) }

// Send sends the plan's events, and tells progress now and then how many Kafka has. It
// gives up on a fault of Kafka's once nothing has been acknowledged for kafka.timeout.
func (p *Plan) Send(ctx context.Context, progress func(sent int64)) (Outcome, error) {
	conf := p.survey.Config
	s := &sender{closed: map[lane]bool{}, Producer: sink.New(sink.Options{
		// A second's worth of events, or a buffer filled during a stall would break the cap.
		Kafka: conf.Kafka, MaxBytes: int(conf.Buffer), MaxEvents: p.opts.Rate, Log: p.opts.Log,
	})}
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { cancel(s.Run(ctx)) })
	running.Go(func() { cancel(s.watch(ctx, conf.Kafka.Timeout, progress)) })
	err := p.feed(ctx, s)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	cancel(nil)
	running.Wait()
	return Outcome{Sent: s.sent.Load(), Refused: s.refused}, err
}

func (p *Plan) feed(ctx context.Context, s *sender) error {
	mark := sink.Header{Key: []byte(Header), Value: time.Now().UTC().AppendFormat(nil, time.RFC3339)}
	limiter := rate.NewLimiter(rate.Limit(p.opts.Rate), max(1, p.opts.Rate/10))
	err := p.each(ctx, func(event *record.Event, unfit error) error {
		if unfit != nil {
			return nil // the plan has named it
		}
		if p.opts.Rate > 0 {
			if err := limiter.Wait(ctx); err != nil {
				return err
			}
		}
		if err := s.Budget().Wait(ctx); err != nil {
			return err
		}
		event.Headers = append(slices.DeleteFunc(event.Headers, func(h sink.Header) bool { return string(h.Key) == Header }), mark)
		s.enqueue(event)
		return nil
	})
	if err != nil {
		return err
	}
	return s.Budget().WaitEmpty(ctx)
}

func (s *sender) enqueue(event *record.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Key != nil && s.closed[lane{event.Topic, string(event.Key)}] {
		s.refused.add(event.ID, errBehind)
		return
	}
	s.Enqueue(&event.Record, sink.Receipt{Acker: s, Memo: event.ID})
}

func (s *sender) watch(ctx context.Context, patience time.Duration, progress func(int64)) error {
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	for last, movedAt := int64(0), time.Now(); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.Refusals():
			s.withdraw()
			movedAt = time.Now()
		case <-ticker.C:
			sent := s.sent.Load()
			if progress(sent); sent > last {
				last, movedAt = sent, time.Now()
			} else if problems := s.Problems(); len(problems) > 0 && time.Since(movedAt) > patience {
				return problems[0]
			}
		}
	}
}

func (s *sender) withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.WithdrawRefused(func(sink.Withdrawn) bool { return true }) {
		s.refused.add(w.Memo, cmp.Or(w.Reason, errBehind))
		if w.Key != nil {
			s.closed[lane{w.Topic, string(w.Key)}] = true
		}
		s.Budget().Refund(1, w.Cost)
	}
}
