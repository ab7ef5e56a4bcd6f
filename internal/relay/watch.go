package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

var errDeposed = errors.New("this connection no longer holds the slot")

// blindLimit is how long a stalled session keeps the slot while it cannot query
// Postgres. Behind a proxy, that can be the only sign of a shutdown that waits for us.
const blindLimit = 5 * time.Second

// watch looks, over a connection of its own, for what the stream does not tell: a
// shutdown while we are not reading, a lost slot, and rows that no longer reach it.
func (s *session) watch(ctx context.Context) error {
	previous := s.opened
	began, confirmable := time.Now(), s.tracker.Confirmable()
	seenAt := began
	for retry.Sleep(ctx, surveyEvery) == nil && !s.detached.Load() {
		v, err := s.r.survey(ctx)
		pending, _ := s.tracker.Pending()
		before := confirmable
		confirmable = s.tracker.Confirmable()
		switch {
		case replication.ShuttingDown(err):
			s.leave(fmt.Errorf("Postgres is shutting down: %w", err)) //nolint:staticcheck // a name
			close(s.serverStopping)
			return nil
		case err == nil:
			if err := s.inspect(ctx, v, previous); err != nil {
				return s.unlessDetached(err)
			}
			s.walEnd.Store(uint64(v.Slot.End()))
			if proven := confirmable > s.opened.Slot.Confirmed || v.Slot.LagBytes == 0 || time.Since(began) > 2*v.Config.Postgres.Timeout; proven {
				s.r.Board.Set(health.Postgres, s.obstacles(ctx, v, previous)...)
			}
			previous, seenAt = v, time.Now()
		case ctx.Err() != nil:
		case pending > 0 && confirmable == before && time.Since(seenAt) > blindLimit:
			return err
		default:
			// A database out of connections must not stop a stream that works.
			s.r.log.Warn("cannot check the slot and publication for now", "error", err.Error())
		}
	}
	return nil
}

// obstacles returns what keeps events from a stream that looks healthy.
func (s *session) obstacles(ctx context.Context, v, previous *source.Survey) (found []error) {
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	if v.Slot.Failover && v.Slot.Confirmed == previous.Slot.Confirmed && s.tracker.Confirmable() < previous.Slot.End() {
		if behind, _ := v.DB.StandbysBefore(ctx, previous.Slot.End()); len(behind) > 0 {
			found = append(found, fault.New(fault.Outage, "Postgres holds the stream back for the standbys of slots %q", behind).
				Fix("bring them back, or take them out of synchronized_standby_slots and run SELECT pg_reload_conf();"))
		}
	}
	// Beside logical messages, the default table is read only if it was there at the first start.
	if len(v.Outboxes) > len(s.opened.Outboxes) {
		if err := v.CheckOwnership(ctx); errors.Is(err, source.ErrForeignSlot) {
			found = append(found, err)
		}
	}
	return found
}

// inspect returns an error if the slot must be given up at once.
func (s *session) inspect(ctx context.Context, v, previous *source.Survey) error {
	if v.Slot == nil || v.Slot.ActivePID != s.conn.PID() {
		return errDeposed
	}
	if err := v.Server.CheckNotSynchronous(); err != nil {
		return err
	}
	// A new session can store dead letters and the delivery log, which this one may not.
	resumed := v.Access == store.Writable && (s.opened.Access != store.Writable || previous.RowLost && !v.RowLost)
	if v.Row.Era != s.opened.Row.Era || resumed || v.Access == store.Writable && v.Format != s.opened.Format || s.r.migrate(ctx, v) {
		s.leave(errRestart)
		return nil
	}
	gap := v.Gap(s.conn.System.SystemID)
	if err := s.r.refreshSources(ctx, v, gap); err != nil || gap == nil {
		return err
	}
	if gap.Kind == store.PublicationLost && !gap.Drained && s.tracker.Confirmable() >= gap.LSN {
		drained := *gap
		drained.Drained = true
		gap = &drained
	}
	s.r.showGap(gap)
	if _, err := s.r.recordGap(ctx, v, gap); err != nil {
		return err
	}
	if gap.StopsFlow() {
		s.leave(errRestart)
	}
	return nil
}

// refreshSources stores the catalog changes that are no gap, so that the next change is
// compared with the state just before it.
func (r *Relay) refreshSources(ctx context.Context, v *source.Survey, gap *store.Gap) error {
	sources, changed := v.RefreshedSources(gap)
	if !changed || v.Access != store.Writable {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	return v.Store().UpdateSources(ctx, v.Row, sources)
}
