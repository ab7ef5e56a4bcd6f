package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// session is one tenure of the slot. Nothing in it is used again after it ends, so
// an old ack can never confirm a position on a new connection.
type session struct {
	*pipeline
	conn        *replication.Conn
	stream      *replication.Stream
	tracker     *checkpoint.Tracker
	checkpoints *checkpointer
	// opened is the survey taken just after the slot was ours.
	opened    *source.Survey
	startedAt time.Time

	// leaving ends when the session should finish its transaction, drain and confirm.
	leaving context.Context
	leave   context.CancelCauseFunc
	// detached is set once the stream is over but its events are still to be delivered.
	detached atomic.Bool
	// walEnd is the slot's End at the watcher's last reading.
	walEnd      atomic.Uint64
	watcherDone chan struct{}
	// serverStopping is closed by the watcher once Postgres is shutting down.
	serverStopping chan struct{}

	// The reader's own: the last transaction that had an event, and the last update logged.
	sent         replication.LSN
	updateSeenAt time.Time
	once         exactlyOnce
}

// errRestart ends a session in order, because what it was started from has changed.
var errRestart = errors.New("the slot's state has changed")

// lead takes the slot and relays until the connection ends or must be given up.
func (r *Relay) lead(signals Signals, conn *replication.Conn, history replication.History, v *source.Survey) error {
	ctx := signals.Stop
	if err := conn.EnableFailover(ctx, v.Slot); err != nil {
		return err
	}
	options := v.StreamOptions(v.Slot.Name)
	// A walsender can be busy for longer than the timeout, and would be again on each
	// new connection; so each silence without progress doubles the next one's patience.
	options.Silence <<= min(r.memory.silences, 6)
	stream, err := conn.Stream(ctx, options)
	if errors.Is(err, replication.ErrSlotBusy) {
		return nil
	} else if err != nil {
		return err
	}
	checkpoints := r.newCheckpointer(stream.Status, conn.PID())
	s := &session{conn: conn, stream: stream, tracker: checkpoints.tracker, checkpoints: checkpoints, once: exactlyOnce{history: history}}
	// Not from Abort: even a stop cut short confirms what Kafka has acknowledged.
	k := r.startKafka(context.Background(), sink.Options{Permit: s.permit, Behind: stream.Behind, Transactions: s.transactions(v.Config)})
	defer k.close()
	k.spawn(func(ctx context.Context) error {
		return s.unlessDetached(stream.Status.Run(ctx, checkpoints.positions))
	})

	if s.opened, err = r.claim(ctx, conn, v); s.opened == nil {
		return err
	}
	deliveries := newDeliveryWriter(s.opened, v.Config.Cleanup.Retain > 0)
	if err := checkpoints.start(ctx, deliveries, s.opened.Slot.Confirmed, s.opened.Access); err != nil {
		return err
	}
	if s.pipeline, err = r.openPipeline(k, s.opened, deliveries, deadletter.Options{Era: s.opened.Row.Era, From: s.opened.Slot.Confirmed}); err != nil {
		return err
	}
	checkpoints.pipeline = s.pipeline
	r.log.Info("streaming", "slot", v.Slot.Name, "from", s.opened.Slot.Confirmed.String())
	err = s.run(signals)
	r.remember(s, err)
	r.Board.SetNote(health.Checkpoint, "")
	if errors.Is(err, errRestart) {
		return nil
	}
	return err
}

// checkHistory records a divergence if this server lacks WAL that the last stream read.
func (r *Relay) checkHistory(ctx context.Context, systemID string, history replication.History, v *source.Survey) error {
	if shared := history[r.memory.timeline]; systemID == r.memory.systemID && r.memory.sent != 0 && shared <= r.memory.sent {
		gap := v.NewGap(store.Diverged, "this server's WAL parts from the one streamed before at %s, so events with positions from %s to %s "+
			"may be in Kafka although their transactions no longer exist", shared, decoder.Position{LSN: shared}, decoder.Position{LSN: r.memory.sent})
		if _, err := r.recordGap(ctx, v, gap); err != nil {
			return err
		}
	}
	r.memory.sent = 0
	return nil
}

// claim looks again now that nobody else can move the slot, and notes that we hold it.
// It returns no survey if the session must not start.
func (r *Relay) claim(ctx context.Context, conn *replication.Conn, before *source.Survey) (*source.Survey, error) {
	v, err := r.survey(ctx)
	if err != nil || v.Row.Era != before.Row.Era {
		return nil, err
	}
	// A stream that has failed already has let go of the slot. Only reading it tells why.
	held := v.Slot != nil && v.Slot.ActivePID == conn.PID()
	if !held && (v.Slot == nil || v.Slot.ActivePID != 0) {
		return nil, errDeposed
	}
	// The slot is judged as it was before we took it, since FindGap trusts a relay that holds it.
	state, unheld := v.State(conn.System.SystemID), *v.Slot
	unheld.ActivePID, unheld.Holder, state.Slot = 0, "", &unheld
	gap := source.FindGap(state)
	if gap != nil {
		if moved, err := r.recordGap(ctx, v, gap); err != nil || moved || gap.StopsFlow() {
			return nil, err
		}
	}
	if v.Access == store.Writable && held {
		if err := r.registerLeader(ctx, conn, v, gap); err != nil {
			return nil, err
		}
	}
	r.hasServed = true
	// A fault that strikes at one place in the WAL comes back; the watcher sees whether it has.
	if !r.memory.fruitless {
		r.Board.Set(health.Postgres)
	}
	r.showGap(gap)
	return v, nil
}

func (r *Relay) registerLeader(ctx context.Context, conn *replication.Conn, v *source.Survey, gap *store.Gap) error {
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	if err := r.refreshSources(ctx, v, gap); err != nil {
		return err
	}
	if err := v.Store().SetLogging(ctx, v.Row.Sources.Tables, v.Config.Cleanup.Retain > 0); err != nil {
		return err
	}
	return v.Store().Hold(ctx, r.id, conn.System.SystemID, v.Slot.Confirmed)
}

func (r *Relay) remember(s *session, ended error) {
	_, confirmed := s.checkpoints.positions()
	// Each session leaves WAL of its own for the next one to confirm, which proves nothing about a short session.
	progressed := confirmed > s.opened.Slot.Confirmed && (s.sent != 0 || time.Since(s.startedAt) > surveyEvery)
	r.memory.fruitless = !errors.Is(ended, errRestart) && !errors.Is(ended, sink.ErrTransaction) && !progressed
	if r.memory.silences++; !errors.Is(ended, replication.ErrSilent) || !r.memory.fruitless {
		r.memory.silences = 0
	}
	r.memory.systemID, r.memory.timeline, r.memory.sent = s.conn.System.SystemID, s.conn.System.Timeline, s.sent
	if s.checkpoints.unchecked.Load() {
		r.memory.trust(s.opened.Row.Era, confirmed)
	}
}

func (s *session) permit() error { return s.unlessDetached(s.stream.Status.Held()) }

func (s *session) unlessDetached(err error) error {
	if s.detached.Load() {
		return nil
	}
	return err
}

func (s *session) run(signals Signals) error {
	s.leaving, s.leave = context.WithCancelCause(s.ctx)
	s.patience, s.startedAt = s.leaving, time.Now()
	defer context.AfterFunc(signals.Stop, func() { s.leave(nil) })()
	defer s.close()
	defer s.conn.Close() // first, since nothing else interrupts the reader

	readerDone := make(chan struct{})
	s.spawn(func(context.Context) error {
		defer close(readerDone)
		return s.read()
	})
	s.r.Metrics.Watch(s.flow)
	s.announce()
	s.spawn(s.checkpoints.run)
	s.spawn(s.loadCheckpoint)
	s.spawn(s.housekeep)
	s.startHeartbeats()
	if !s.r.advised {
		s.r.advised = true
		s.spawn(func(ctx context.Context) error { return s.r.advise(ctx, s.opened) })
	}
	s.watcherDone, s.serverStopping = make(chan struct{}), make(chan struct{})
	s.spawn(func(ctx context.Context) error {
		defer close(s.watcherDone)
		return s.watch(ctx)
	})

	<-s.leaving.Done()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return s.windDown(signals, readerDone)
}

func (s *session) flow() metrics.Flow {
	events, oldest := s.tracker.Pending()
	return metrics.Flow{Events: events, Bytes: s.Budget().Used(), Oldest: oldest,
		Delivered: s.tracker.Confirmable(), Unchecked: s.checkpoints.unchecked.Load(),
		WALEnd: replication.LSN(s.walEnd.Load()), WalsenderPID: s.conn.PID(), Progress: s.tracker.Progress()}
}

// read feeds the stream to the pipeline. When the session is leaving, it stops
// between two transactions, because only whole ones can be confirmed.
func (s *session) read() error {
	reader := reader{stream: s.stream, tracker: s.tracker, onEvent: s.onEvent, onUpdate: s.onUpdate, onKeepalive: s.onKeepalive}
	leaving := s.leaving.Done()
	for {
		if !reader.InTransaction() {
			select {
			case <-leaving:
				return nil
			default:
			}
		}
		err := reader.next()
		switch {
		case err == nil:
		case errors.Is(err, replication.ErrNoPublication):
			s.detached.Store(true)
			s.conn.Close()
			s.leave(err)
			return nil
		case s.leaving.Err() != nil && errors.Is(err, context.Cause(s.leaving)):
			return nil // halted, and told to stop waiting
		default:
			return err
		}
	}
}

func (s *session) onEvent(env *decoder.Envelope) error {
	if s.opened.Config.Delivery == config.ExactlyOnce {
		committed, err := s.alreadyCommitted(env)
		if err != nil {
			return err
		}
		if committed {
			s.logCommitted(env)
			return s.deliveries.awaitRoom(s.ctx)
		}
	}
	isEvent, err := s.feed(env, s.tracker)
	if isEvent {
		s.sent = env.Position.LSN
	}
	return err
}
