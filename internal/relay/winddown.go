package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// shutdownGrace is how long a stopping Postgres is kept waiting for Kafka's acks.
const shutdownGrace = time.Second

// drainDeadline ends at shutdown_timeout, at an abort, or soon after serverStopping closes.
func (p *pipeline) drainDeadline(signals Signals, serverStopping <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(p.ctx, p.r.source.Config.ShutdownTimeout)
	p.spawn(func(context.Context) error {
		defer cancel()
		select {
		case <-serverStopping:
			_ = retry.Sleep(ctx, shutdownGrace)
		case <-signals.Abort.Done():
		case <-ctx.Done():
		}
		return nil
	})
	return ctx, cancel
}

// windDown ends a session whose connection still works, so that nothing is sent twice.
func (s *session) windDown(signals Signals, readerDone <-chan struct{}) error {
	why := context.Cause(s.leaving)
	if s.detached.Load() {
		return s.finishLostPublication(signals)
	}
	ctx, cancel := s.drainDeadline(signals, s.serverStopping)
	defer cancel()
	// The keepalive that this draws wakes a reader that waits between transactions.
	delivered, confirmed := s.checkpoints.positions()
	_ = s.stream.Status.Send(delivered, confirmed, true)
	select {
	case <-readerDone:
	case <-ctx.Done():
	}
	drained := ctx.Err() == nil && s.drain(ctx) == nil
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if pending, _ := s.tracker.Pending(); !drained || pending > 0 {
		s.r.log.Warn("letting go before Kafka acknowledged everything; the slot keeps those events, and some may be sent twice", "pending", pending)
	}
	s.cancel(why)
	if err := s.confirmLast(!replication.ShuttingDown(why)); err != nil {
		s.r.log.Warn("could not confirm the last position; some events may be sent twice", "error", err.Error())
	}
	return why
}

// lastWord bounds the final confirmation, which comes after any deadline.
const lastWord = 2 * time.Second

// confirmLast stores and confirms the final position and, if verify says that the server
// takes queries, waits until the slot shows it.
func (s *session) confirmLast(verify bool) error {
	defer s.stream.Status.Goodbye()
	ctx, cancel := context.WithTimeout(context.Background(), lastWord)
	defer cancel()
	err := s.checkpoints.write(ctx)
	delivered, last := s.checkpoints.positions()
	_ = s.stream.Status.Send(delivered, last, false) // the slot shows whether it arrived
	if !verify && !s.checkpoints.hasEvents.Load() {
		return nil
	} else if !verify || err != nil {
		return err
	}
	for {
		slot, err := s.opened.DB.Slot(ctx, s.opened.Slot.Name)
		if err != nil {
			return err
		}
		if slot == nil || slot.ActivePID != s.conn.PID() {
			return errDeposed
		}
		if slot.Confirmed >= last {
			break
		}
		if err := retry.Sleep(ctx, 2*time.Millisecond); err != nil {
			return fmt.Errorf("the slot stays at %s: %w", slot.Confirmed, err)
		}
	}
	s.r.log.Info("slot released", "confirmed", last.String())
	if s.checkpoints.unchecked.Load() {
		return nil
	}
	return s.opened.Store().Release(ctx, s.r.id)
}

// finishLostPublication delivers what was read before the stream ended. It cannot be
// confirmed any more, but recover will replace the slot, so this is its last chance.
func (s *session) finishLostPublication(signals Signals) error {
	<-s.watcherDone // surveys and gaps belong to one goroutine at a time
	v, err := s.r.survey(s.ctx)
	if err != nil {
		return err
	}
	gap := store.MoreSevereGap(v.Gap(s.conn.System.SystemID), v.NewGap(store.PublicationLost,
		"slot %q holds changes from a time when publication %q did not exist, and Postgres reads the catalog as it was",
		s.opened.Slot.Name, v.Config.Postgres.Publication))
	s.r.showGap(gap)
	if _, err := s.r.recordGap(s.ctx, v, gap); err != nil {
		return err
	}
	// After a failed Kafka transaction nothing is acknowledged any more, and s.ctx has ended.
	drain, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer context.AfterFunc(signals.Stop, cancel)()
	if err := s.drain(drain); err != nil {
		return err
	}
	if _, err := s.checkpoints.sync(s.ctx, 0); err != nil && !store.IsUnwritable(err) {
		return err
	}
	drained := *gap
	drained.Drained = true
	_, err = s.r.recordGap(s.ctx, v, &drained)
	return err
}
