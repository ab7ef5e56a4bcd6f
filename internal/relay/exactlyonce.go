package relay

import (
	"context"
	"encoding/json"
	"time"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// exactlyOnce is a session's side of `delivery: exactly-once`.
type exactlyOnce struct {
	history replication.History
	// loaded is nil under at-least-once delivery. Otherwise loadCheckpoint closes it
	// after it has set the next three fields; from then on only the reader changes plan.
	loaded      chan struct{}
	checkpoint  kafkaCheckpoint
	plan        resumePlan
	hasMessages bool

	// The reader's own. resumed is set from the first event on. ticket is
	// unacknowledged from then until plan.needsProof is false, so that no LSN is confirmed.
	resumed bool
	ticket  checkpoint.Ticket
	// unproven, which may be nil, holds the skipped rows until the checkpoint is known to be of this slot.
	unproven *checkpoint.Deliveries
}

// transactions returns nil under at-least-once delivery.
func (s *session) transactions(conf *config.Config) *sink.Transactions {
	if conf.Delivery != config.ExactlyOnce {
		return nil
	}
	once, system := &s.once, s.conn.System
	once.loaded = make(chan struct{})
	return &sink.Transactions{
		ID:    conf.TransactionalID(system.SystemID),
		Topic: conf.Kafka.CheckpointTopic,
		// No record with a mark is enqueued before once.loaded is closed.
		Checkpoint: func(mark sink.Mark) []byte {
			value, _ := json.Marshal(kafkaCheckpoint{
				Format: checkpointFormat, SystemID: system.SystemID, Timeline: system.Timeline, Writer: s.r.id,
				LSN: replication.LSN(mark.LSN), Ordinal: mark.Ordinal, RowCount: mark.RowCount, HasMessages: once.hasMessages,
				CommitTime: time.UnixMicro(mark.Micros).UTC(), Latest: time.UnixMicro(max(mark.LatestMicros, once.checkpoint.Latest.UnixMicro())).UTC(),
			})
			return value
		},
		BeforeCommit: func(ctx context.Context) error { return s.desk.Flush(ctx) },
	}
}

// loadCheckpoint reads the Kafka checkpoint without waiting for an event, and reports a divergence that it shows.
func (s *session) loadCheckpoint(ctx context.Context) error {
	once := &s.once
	if once.loaded == nil {
		return nil
	}
	once.hasMessages = s.opened.StreamOptions(s.opened.Slot.Name).Messages
	value, err := s.Resume(ctx)
	if err == nil && value != nil {
		err = s.resume(ctx, value)
	}
	if err == nil {
		close(once.loaded)
	}
	return err
}

// resume takes from the checkpoint whatever it proves about this slot.
func (s *session) resume(ctx context.Context, value []byte) error {
	once := &s.once
	if err := json.Unmarshal(value, &once.checkpoint); err != nil || once.checkpoint.Format != checkpointFormat {
		return fault.New(fault.Setup, "the checkpoint in Kafka is not of format %d", checkpointFormat).
			Fix("run the walpost release that wrote it, or choose another kafka.transactional_id")
	}
	state, err := s.readResumeState(ctx)
	if err != nil {
		return err
	}
	once.plan = planResume(once.checkpoint, state)
	if once.plan.isForeign {
		s.r.log.Warn("the checkpoint in Kafka is of another slot or WAL history, so nothing is skipped and events may repeat",
			"fix", "unless the database was restored, give each slot and each copy of the database its own kafka.transactional_id")
	}
	if once.plan.divergence != "" {
		return s.reportDivergence(ctx, once.plan.divergence)
	}
	return nil
}

func (s *session) readResumeState(ctx context.Context) (state resumeState, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.opened.Config.Postgres.Timeout)
	defer cancel()
	once, system := &s.once, s.conn.System
	// The history was read before the slot was ours, and the last holder may have gone on since.
	once.history[system.Timeline] = s.opened.Server.WALEnd
	state = resumeState{
		systemID: system.SystemID, timeline: system.Timeline, history: once.history, confirmedLSN: s.opened.Slot.Confirmed,
		hasMessages: once.hasMessages, wasRedefined: s.opened.Row.Era > 0,
	}
	if state.isWriterHolder, err = s.opened.Store().HeldBy(ctx, once.checkpoint.Writer); err != nil {
		return state, err
	}
	state.isReporterHolder, err = s.opened.Store().HeldBy(ctx, once.checkpoint.DivergenceReporter)
	return state, err
}

// reportDivergence records the gap, and then marks the checkpoint in Kafka so that no later session reports it again.
func (s *session) reportDivergence(ctx context.Context, cause string) error {
	if err := s.r.reportGap(ctx, store.Diverged, "%s", cause); err != nil {
		return err
	}
	reported := s.once.checkpoint
	reported.DivergenceReporter = s.r.id
	value, _ := json.Marshal(reported)
	return s.ReplaceCheckpoint(ctx, value)
}

// rejectCheckpoint ends a session whose stream lacks the checkpoint's transaction.
// The next session reads the skipped events again, and sends them.
func (s *session) rejectCheckpoint() error {
	if err := s.reportDivergence(s.patience, describeDivergence(s.once.checkpoint)); err != nil {
		return err
	}
	return errRestart
}

// onKeepalive is called between transactions with the LSN up to which the server has decoded.
func (s *session) onKeepalive(reached replication.LSN) error {
	select {
	case <-s.once.loaded:
		if s.once.plan.needsProof && reached > s.once.checkpoint.LSN {
			return s.rejectCheckpoint()
		}
	default:
	}
	return nil
}

// alreadyCommitted reports whether the checkpoint covers the event. The first call waits for Kafka.
func (s *session) alreadyCommitted(env *decoder.Envelope) (bool, error) {
	once := &s.once
	if !once.resumed {
		// The ticket also makes the wait count as lag.
		once.resumed, once.ticket = true, s.tracker.Add(env.CommitTime)
		select {
		case <-once.loaded:
		case <-s.patience.Done():
			return false, context.Cause(s.patience)
		}
		if !once.plan.needsProof {
			s.tracker.Ack([]checkpoint.Ticket{once.ticket})
		}
	}
	if once.plan.needsProof && env.Position.LSN >= once.checkpoint.LSN {
		if !once.checkpoint.matchesTransaction(env) {
			return false, s.rejectCheckpoint()
		}
		if once.plan.needsProof = false; once.unproven != nil {
			s.deliveries.addCommitted(once.unproven.Take())
		}
		s.tracker.Ack([]checkpoint.Ticket{once.ticket})
	}
	if !once.plan.covers(env) || !once.plan.needsProof && env.CommitTime.After(once.checkpoint.Latest) {
		// What follows an event that the checkpoint does not cover is not covered either.
		once.plan = resumePlan{}
		return false, nil
	}
	s.desk.Pass(env.Position)
	return true, nil
}

// maxUnprovenBytes is far above the rows between two checkpoints. Further rows are not logged, and so stay.
const maxUnprovenBytes = 8 << 20

// logCommitted adds a skipped event to the delivery log. The process that committed it
// to Kafka may have died before logging it, unless the stored checkpoint covers it.
func (s *session) logCommitted(env *decoder.Envelope) {
	once := &s.once
	if s.deliveries.rows == nil || env.Position.LSN < s.opened.Row.Delivered {
		return
	}
	if once.unproven == nil {
		once.unproven = checkpoint.NewDeliveries(s.opened.Config.Cleanup.Retain, func(int) {})
	}
	row, ok := s.desk.IdentifyCommitted(env)
	switch {
	case !ok:
	case !once.plan.needsProof:
		s.deliveries.addCommittedRow(row)
	case once.unproven.Bytes() < maxUnprovenBytes:
		once.unproven.Add(row)
	}
}
