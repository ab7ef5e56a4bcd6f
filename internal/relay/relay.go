// Package relay is the loop that joins Postgres to Kafka. Events move from
// replication through decoder, record and the dead-letter desk to the sink; acks
// move back through checkpoint to replication.
package relay

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// Relay carries one slot.
type Relay struct {
	Board   *health.Board
	Metrics *metrics.Metrics

	source  source.Source
	monitor *source.Monitor
	log     *slog.Logger
	limiter *rate.Limiter
	// id tells this process from other holders of the slot.
	id string
	// deliveries is the running pipeline's, or the last one's.
	deliveries atomic.Pointer[deliveryWriter]
	// mappings holds the description last logged for each table.
	mappings map[string]string
	// brokerPositions holds what Kafka has acknowledged to any pipeline of this process.
	brokerPositions sink.PositionTracker

	// What outlives a connection. It serves only to notice gaps and never to confirm:
	// after a failover an old position can lie beyond events not yet read.
	memory memory
	// hasServed is set once this process has led, stood by or reported a gap, which proves its config.
	hasServed bool
	advised   bool
}

type memory struct {
	// row is the slot's row as last seen, or as it would be if it could be written.
	row *store.Slot
	// The last stream's cluster and timeline, and the last transaction that it sent on.
	systemID string
	timeline int32
	sent     replication.LSN
	// trustedLSN is where the slot stood, in trustedEra, when a holder that stores no checkpoint
	// left it: Debezium, or a relay that could not write. It stands in for a lower checkpoint.
	trustedLSN replication.LSN
	trustedEra int
	// migrateAt is the earliest time for another attempt to migrate the schema.
	migrateAt time.Time
	// retryAt is the earliest time for the next attempt.
	retryAt time.Time
	// silences counts the streams in a row that ended in silence without progress.
	silences int
	// fruitless is set if the last stream failed before it made progress.
	fruitless bool
}

func (m *memory) trust(era int, lsn replication.LSN) { m.trustedEra, m.trustedLSN = era, lsn }

// New returns a relay that has not connected yet.
func New(src source.Source, version string, log *slog.Logger) *Relay {
	board, monitor := health.New(log), source.NewMonitor(src)
	r := &Relay{
		source: src, monitor: monitor, log: log, id: rand.Text(), mappings: map[string]string{},
		Board: board, Metrics: metrics.New(src, monitor, version, board),
	}
	if limit := src.Config.MaxRate; limit > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(limit), max(1, limit/10))
	}
	return r
}

// attempt does whatever the database's state calls for, once. All that belongs to a
// connection lives below it. It returns nil to be called again at once.
func (r *Relay) attempt(signals Signals) error {
	r.monitor.Forget()
	if r.source.Config.Source == config.SourcePoll {
		return r.poll(signals)
	}
	ctx := signals.Stop
	conn, err := r.source.DB.Connect(ctx)
	if err != nil {
		return r.explainConnect(ctx, err)
	}
	defer conn.Close()
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if err := v.Server.CheckWALLevel(); err != nil {
		return err
	}
	if err := v.CheckOwnership(ctx); err != nil {
		return err
	}
	if err := v.Slot.CheckOnePhase(); err != nil {
		return err
	}
	if v, err = r.restoreLostRow(ctx, v, conn.System.SystemID); err != nil {
		return err
	}
	gap := v.Gap(conn.System.SystemID)
	if gap.StopsFlow() {
		conn.Close()
		return r.awaitRecovery(ctx, v, gap)
	}
	checkTables := v.CheckTables
	// The gap already reports a table that is gone or unlogged, and the slot may still hold its earlier events.
	if gap != nil {
		checkTables = v.CheckMappings
	}
	if err := cmp.Or(v.Server.CheckNotSynchronous(), v.CheckDebezium(), checkTables(ctx)); err != nil {
		return err
	}
	if v.Config.Delivery == config.ExactlyOnce && v.Slot != nil && v.Row != nil {
		if err := v.RequireWritable("deliver exactly once"); err != nil {
			return err
		}
	}
	if (v.Slot == nil || v.Slot.ActivePID == 0) && r.migrate(ctx, v) {
		return nil
	}
	if v.Slot == nil || v.Row != nil && v.Row.Sources.Stage != store.Streaming {
		return r.firstStart(signals, conn, v)
	}
	// With a gap that lets events flow, the publication is known to be broken.
	if err := v.CheckPublication(); err != nil && gap == nil {
		return err
	}
	history, err := conn.History(ctx)
	if err != nil {
		return err
	}
	if err := r.checkHistory(ctx, conn.System.SystemID, history, v); err != nil {
		return err
	}
	switch {
	case v.Slot.ActivePID != 0:
		conn.Close()
		return r.standBy(ctx, v, conn.System.SystemID)
	case v.Row == nil:
		return r.adopt(ctx, conn, v)
	}
	return r.lead(signals, conn, history, v)
}

// explainConnect prefers a wrong wal_level as the cause: under "minimal" the server
// only says that it has no WAL senders.
func (r *Relay) explainConnect(ctx context.Context, err error) error {
	if !replication.OutOfConnections(err) {
		return err
	}
	if v, surveyErr := r.survey(ctx); surveyErr == nil && v.Server.CheckWALLevel() != nil {
		return v.Server.CheckWALLevel()
	}
	return err
}

// survey takes a survey that a dead link cannot hang.
func (r *Relay) survey(ctx context.Context) (*source.Survey, error) {
	ctx, cancel := context.WithTimeout(ctx, r.source.Config.Postgres.Timeout)
	defer cancel()
	v, err := r.monitor.Read(ctx, time.Now())
	if err != nil {
		// The pool's other connections may be just as dead.
		r.source.DB.Reset()
		return nil, err
	}
	r.Metrics.SetServerTime(v.ServerTime())
	// A role that cannot record a gap must still not forget it.
	if old := r.memory.row; v.Access != store.Writable && v.Row != nil && old != nil && old.Era == v.Row.Era {
		v.Row.Gap = store.MoreSevereGap(old.Gap, v.Row.Gap)
	}
	if v.Row != nil && v.Row.Delivered != 0 && v.Row.Era == r.memory.trustedEra {
		v.Row.Delivered = max(v.Row.Delivered, r.memory.trustedLSN)
	}
	r.rememberRow(v.Row)
	r.showFormat(v)
	return v, nil
}

func (r *Relay) rememberRow(row *store.Slot) {
	r.memory.row = row
	r.monitor.Assume(row)
}
