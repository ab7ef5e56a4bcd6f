package relay

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/cleanup"
	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// shareEvery is how soon a poller notices that its share has changed.
const shareEvery = time.Second

// shift is one poller's time with one share. Its desk is opened after the share is
// held, and so knows every letter that an earlier holder stored.
type shift struct {
	*pipeline
	poller *replication.Poller
	opened *source.Survey
	share  share
	// leaving ends when the shift should finish its batch and take no other.
	leaving        context.Context
	leave          context.CancelCauseFunc
	serverStopping chan struct{}
	// pending counts the rows taken and not yet marked, and marked all that were.
	pending, marked atomic.Int64
}

// workShift returns errRestart if the poller may go on with another share.
func (r *Relay) workShift(signals Signals, poller *replication.Poller, v *source.Survey, share share) (err error) {
	k := r.startKafka(context.Background(), sink.Options{})
	defer k.close()
	s := &shift{poller: poller, opened: v, share: share, serverStopping: make(chan struct{})}
	if s.pipeline, err = r.newPipeline(k, v, v.Row.Era, 0, !share.sole); err != nil {
		return err
	}
	defer s.close()
	s.leaving, s.leave = context.WithCancelCause(s.ctx)
	s.patience = s.leaving
	defer context.AfterFunc(signals.Stop, func() { s.leave(nil) })()
	// Rows have no position, so nothing undelivered can be known to precede a letter.
	s.desk.Pass(decoder.Position{})

	r.log.Info("polling", "buckets", len(share.buckets), "of", replication.Buckets)
	r.Metrics.Watch(func() metrics.Flow {
		return metrics.Flow{Events: int(s.pending.Load()), Bytes: k.Budget().Used(), Progress: uint64(s.marked.Load())}
	})
	s.announce()
	s.spawn(s.watch)
	if share.buckets[0] == 0 && v.Config.Cleanup.Retain > 0 {
		s.spawn(s.cleanUp)
	}
	workDone := make(chan struct{})
	s.spawn(func(context.Context) error {
		err := s.work()
		if err == nil {
			close(workDone)
		}
		return err
	})

	<-s.leaving.Done()
	ctx, cancel := s.drainDeadline(signals, s.serverStopping)
	defer cancel()
	select {
	case <-workDone:
		_ = s.drain(ctx) // only released letters can be left, and they stay in their table
		return context.Cause(s.leaving)
	case <-ctx.Done():
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	r.log.Warn("letting go before Kafka acknowledged everything; those rows stay unmarked, and some may be sent twice", "pending", s.pending.Load())
	return nil
}

func (s *shift) cleanUp(context.Context) error {
	s.runCleanup(s.leaving, s.opened, cleanup.Options{Sent: s.opened.Sent()})
	return nil
}

// work sends one batch at a time, which is what keeps a key's rows in order.
func (s *shift) work() error {
	var queues []*queue
	for _, o := range s.opened.Outboxes {
		queues = append(queues, &queue{Queue: s.opened.Queue(o), limit: firstBatch})
	}
	for s.leaving.Err() == nil {
		idle := true
		for _, q := range queues {
			more, err := s.sendBatch(q)
			if err != nil {
				return err
			}
			idle = idle && !more
		}
		if idle {
			_ = retry.Sleep(s.leaving, s.opened.Config.Poll.Interval)
		}
	}
	return nil
}

// watch ends the shift when what it started from has changed.
func (s *shift) watch(ctx context.Context) error {
	for retry.Sleep(ctx, shareEvery) == nil {
		v, err := s.r.survey(ctx)
		now := s.share
		if err == nil {
			s.r.showGap(v.Gap(""))
			now, err = shareOf(ctx, v, s.poller.PID())
		}
		// One poller stores the pinned mapping, so that pollers with different configs do not alternate.
		if err == nil && v.Polled() && s.share.buckets[0] == 0 {
			err = s.r.refreshSources(ctx, v, nil)
		}
		switch {
		case replication.ShuttingDown(err):
			s.leave(err)
			close(s.serverStopping)
			return nil
		case replication.OutOfConnections(err):
			// That must not stop a poller that has its connection.
		case err != nil:
			return err
		case !v.Polled() || v.RowLost || v.Row.Era != s.opened.Row.Era || !now.equal(s.share) || !slices.EqualFunc(v.Tables(), s.opened.Tables(), sameLayout):
			s.leave(errRestart)
		}
	}
	return nil
}

func sameLayout(a, b *replication.Table) bool {
	return a.OID == b.OID && a.String() == b.String() && slices.Equal(a.Columns, b.Columns) && slices.Equal(a.Attributes, b.Attributes)
}
