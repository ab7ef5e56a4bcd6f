package relay

import (
	"context"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/retry"
)

// watchProgress makes the relay unready while pending work makes no progress for
// stall_timeout. It knows no causes, so it also reports those that no part recognizes.
func (r *Relay) watchProgress(ctx context.Context) {
	detector := stallDetector{timeout: r.source.Config.StallTimeout}
	for retry.Sleep(ctx, reportEvery) == nil {
		stall := detector.observe(time.Now(), r.Metrics.ReadFlow())
		causes := r.Board.Report().Problems
		delete(causes, health.Progress)
		delete(causes, health.Gap) // a gap that stops the flow leaves no work pending
		switch {
		case stall == nil:
			r.Board.Set(health.Progress)
		case len(causes) > 0:
			r.Board.Forget(health.Progress) // its remedy would distract from the cause's
		default:
			r.Board.Set(health.Progress, stall)
		}
	}
}

// stallDetector decides from successive readings of the flow whether it has stalled.
type stallDetector struct {
	timeout      time.Duration
	progress     uint64
	progressedAt time.Time
	wasWaiting   bool
}

// observe returns the stall, or nil.
func (d *stallDetector) observe(now time.Time, flow metrics.Flow) error {
	isWaiting := flow.Events > 0 || flow.WALEnd > flow.Delivered
	if !isWaiting || !d.wasWaiting || flow.Progress != d.progress {
		d.progressedAt = now
	}
	d.progress, d.wasWaiting = flow.Progress, isWaiting
	switch {
	case now.Sub(d.progressedAt) < d.timeout:
		return nil
	case flow.Events > 0:
		return fault.New(fault.Outage, "the oldest pending events have made no progress for %s (stall_timeout), and neither server reports an error", d.timeout).
			Fix("restart the relay, which sends them again; end it with SIGQUIT to get its goroutine stacks for a bug report")
	}
	return fault.New(fault.Outage, "the stream has not advanced past %s for %s (stall_timeout), although Postgres has written more WAL", flow.Delivered, d.timeout).
		Fix("look up walsender pid %d in pg_stat_activity: end whatever it waits for, or let it finish decoding a large transaction", flow.WalsenderPID)
}
