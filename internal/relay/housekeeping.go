package relay

import (
	"context"

	"github.com/walpost/walpost/internal/cleanup"
	"github.com/walpost/walpost/internal/source"
)

// housekeep runs cleanup for as long as the session holds the slot.
func (s *session) housekeep(context.Context) error {
	if s.opened.Config.Cleanup.Retain > 0 {
		s.runCleanup(s.leaving, s.opened, cleanup.Options{PID: s.conn.PID(), SystemID: s.conn.System.SystemID, Sync: s.checkpoints.sync})
	}
	return nil
}

// runCleanup waits for the first comparison with Kafka, which may show that the delivery log is void.
func (p *pipeline) runCleanup(ctx context.Context, opened *source.Survey, opts cleanup.Options) {
	if p.awaitBrokerCheck(ctx) == nil {
		opts.Monitor, opts.Log, opts.Board, opts.Metrics = p.r.monitor, p.r.log, p.r.Board, p.r.Metrics.Cleanup
		cleanup.New(opened, opts).Run(ctx)
	}
}
