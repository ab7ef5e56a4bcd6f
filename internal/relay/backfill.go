package relay

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// backfill is the origin of rows read from the table. Nothing is confirmed row by
// row: one that is cut short starts again.
type backfill struct {
	total      int64
	read, done atomic.Int64
}

func (b *backfill) Add(time.Time) uint32 {
	b.read.Add(1)
	return 0
}

func (b *backfill) Ack(tickets []uint32) { b.done.Add(int64(len(tickets))) }

const progressEvery = 2 * time.Second

// snapshot takes the setup slot and sends the rows that its snapshot shows, with
// dead letters in the given era. It returns ErrSlotBusy if another process has it.
// taken runs once the setup slot is ours, and may call the whole thing off.
func (r *Relay) snapshot(ctx context.Context, conn *replication.Conn, v *source.Survey, era int, send []replication.Rows,
	taken func(*replication.Snapshot) error,
) (*replication.Snapshot, error) {
	snapshot, err := r.takeSnapshot(ctx, conn, v)
	if err != nil {
		return nil, err
	}
	if err := taken(snapshot); err != nil {
		return nil, err
	}
	rows, total, err := snapshot.Copy(ctx, send)
	if err != nil || total == 0 {
		return snapshot, err
	}
	b := backfill{total: total}
	p, err := r.startBackfill(ctx, v, era, &b)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if err := p.sendRows(rows, &b); err != nil {
		if p.ctx.Err() != nil {
			return nil, context.Cause(p.ctx)
		}
		return nil, err
	}
	r.log.Info("backfill done", "rows", b.done.Load())
	return snapshot, nil
}

// takeSnapshot names the transaction that slot creation waits for, if it does.
func (r *Relay) takeSnapshot(ctx context.Context, conn *replication.Conn, v *source.Survey) (*replication.Snapshot, error) {
	tasks := newTasks(ctx)
	defer r.Board.Set(health.Postgres)
	defer tasks.close()
	pid := conn.PID()
	tasks.every(time.Second, func(ctx context.Context) error {
		if blocker, _ := v.DB.Blocker(ctx, pid); blocker != nil {
			r.Board.Set(health.Postgres, fault.New(fault.Outage, "creating the slot waits for the open transaction of %s", blocker).
				Fix("let it finish, or end it with SELECT pg_terminate_backend(%d); (a prepared one: see pg_prepared_xacts)", blocker.PID))
		}
		return nil
	})
	return conn.Snapshot(ctx, v.Config.Postgres.Slot)
}

func (r *Relay) startBackfill(ctx context.Context, v *source.Survey, era int, b *backfill) (*pipeline, error) {
	k := r.startKafka(ctx, sink.Options{})
	deliveries := newDeliveryWriter(v, v.Config.Cleanup.Retain > 0 || v.Row != nil && v.Row.Logging)
	p, err := r.openPipeline(k, v, deliveries, deadletter.Options{Era: era, Resending: true})
	if err != nil {
		k.close()
		return nil, err
	}
	p.spawn(deliveries.run)
	r.Board.SetRole(health.Backfilling)
	r.Metrics.Watch(func() metrics.Flow {
		done := b.done.Load()
		return metrics.Flow{Events: int(b.read.Load() - done), Bytes: k.Budget().Used(), BackfillDone: done, BackfillTotal: b.total, Progress: uint64(done)}
	})
	r.log.Info("backfill: sending rows from the table", "rows", b.total)
	p.every(progressEvery, func(context.Context) error {
		r.log.Info("backfill", "sent", b.done.Load(), "of", b.total)
		return nil
	})
	p.every(time.Second, r.watchBackfill)
	return p, nil
}

// watchBackfill looks for what a connection that is not being read cannot tell.
func (r *Relay) watchBackfill(ctx context.Context) error {
	setup, err := r.readSlot(ctx, replication.SetupSlot(r.source.Config.Postgres.Slot))
	switch {
	case replication.OutOfConnections(err):
		return nil
	case err != nil:
		return err
	case setup == nil:
		return errDeposed
	}
	if v, err := r.survey(ctx); err == nil && v.Row != nil && v.Row.Sources.Stage == store.Backfilling {
		r.showGap(v.Gap(""))
		if v.RowLost {
			return errRowLost
		}
	}
	return nil
}

func (p *pipeline) sendRows(rows *replication.Copy, b *backfill) error {
	err := rows.Read(p.ctx, func(env *decoder.Envelope) error {
		// Dead letters of rows are ordered by this time.
		env.CommitTime = env.CommitTime.Add(time.Microsecond)
		_, err := p.feed(env, b)
		return err
	})
	if err != nil {
		return err
	}
	if err := p.drain(p.ctx); err != nil {
		return err
	}
	return p.deliveries.write(p.ctx, store.Checkpoint{})
}

// awaitKafka returns once a broker answers. A slot holds back WAL and the copy takes
// disk, so neither is made for rows that have nowhere to go.
func (r *Relay) awaitKafka(ctx context.Context, v *source.Survey, send []replication.Rows) error {
	occupied := false
	for _, rows := range send {
		found, err := v.DB.Any(ctx, rows)
		if err != nil {
			return err
		}
		occupied = occupied || found
	}
	if !occupied {
		return nil
	}
	k := r.startKafka(ctx, sink.Options{})
	defer k.close()
	return k.awaitReached()
}
