package relay

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

const (
	// brokerCheckInterval is the time between two comparisons with Kafka.
	// A new topic or a loss shortens it to minBrokerCheckInterval.
	brokerCheckInterval    = 3 * time.Second
	minBrokerCheckInterval = 500 * time.Millisecond
	// brokerSaveTimeout and brokerReportTimeout limit how long a drain is delayed
	// to store the positions, and to report a loss.
	brokerSaveTimeout   = 2 * time.Second
	brokerReportTimeout = 10 * time.Second
	// brokerWarningDelay is how long checks must fail before that is logged.
	brokerWarningDelay = 15 * time.Second
)

// brokerMonitor is a pipeline's side of the detection of data that the broker lost.
type brokerMonitor struct {
	// checked is closed after the first complete comparison whose loss, if any, is stored as a gap.
	checked chan struct{}
	store   store.Store

	// mu guards the fields below, and serializes the database access of the monitor and a drain.
	mu sync.Mutex
	// isPersistent is set if walpost.broker_positions can be written. Otherwise the
	// positions are only in Relay.brokerPositions.
	isPersistent bool
	// stored is the row as last read or written, and storedJSON its encoding.
	stored     sink.Positions
	storedJSON []byte
	// reportErr is the result of the last report. If the schema is not writable, the
	// next one waits until retryReportAt, because each report logs the gap.
	reportErr     error
	retryReportAt time.Time
}

func canStorePositions(v *source.Survey) bool {
	return v.Format == store.FormatVersion && v.Access == store.Writable
}

// watchBroker compares what Kafka holds with what it has acknowledged, for as long as
// the pipeline runs, and reports a loss through Relay.reportGap.
func (p *pipeline) watchBroker(v *source.Survey) {
	p.broker.checked, p.broker.isPersistent = make(chan struct{}), canStorePositions(v)
	p.broker.store = v.Store()
	p.TrackPositions(&p.r.brokerPositions)
	// Loaded before the first event, because new records can fill a truncated log up to the
	// stored offsets. After an error, the first check loads them.
	if p.broker.isPersistent {
		_ = p.withBrokerLock(p.ctx, p.loadBrokerPositions)
	}
	p.spawn(p.runBrokerChecks)
}

func (p *pipeline) runBrokerChecks(ctx context.Context) error {
	checker := p.NewPositionChecker()
	defer checker.Close()
	markChecked := sync.OnceFunc(func() { close(p.broker.checked) })
	changed := p.r.brokerPositions.Changed()
	succeededAt, hasWarned := time.Now(), false
	for {
		compareErr := p.compareBroker(ctx, checker)
		if compareErr == nil {
			markChecked()
		}
		if err := errors.Join(compareErr, p.withBrokerLock(ctx, p.storeBrokerPositions)); err == nil {
			succeededAt, hasWarned = time.Now(), false
		} else if ctx.Err() == nil && !hasWarned && time.Since(succeededAt) > brokerWarningDelay {
			hasWarned = true
			p.r.log.Warn("cannot check whether Kafka has lost acknowledged records; retrying", "error", err.Error())
		}
		if retry.Sleep(ctx, minBrokerCheckInterval) != nil {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(brokerCheckInterval - minBrokerCheckInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

// compareBroker returns nil if Kafka was compared with all stored positions and no loss is left to store.
func (p *pipeline) compareBroker(ctx context.Context, checker *sink.PositionChecker) error {
	loadErr := p.withBrokerLock(ctx, p.loadBrokerPositions)
	checkErr := checker.Check(ctx)
	return errors.Join(loadErr, checkErr, p.withBrokerLock(ctx, p.reportBrokerLoss))
}

// withBrokerLock runs access with p.broker.mu held and postgres.timeout as its timeout.
func (p *pipeline) withBrokerLock(ctx context.Context, access func(context.Context) error) error {
	p.broker.mu.Lock()
	defer p.broker.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, p.r.source.Config.Postgres.Timeout)
	defer cancel()
	return access(ctx)
}

// loadBrokerPositions merges the stored positions into Relay.brokerPositions.
func (p *pipeline) loadBrokerPositions(ctx context.Context) error {
	m := &p.broker
	if !m.isPersistent {
		v, err := p.r.monitor.Read(ctx, time.Now().Add(-brokerCheckInterval))
		if err != nil || !canStorePositions(v) {
			return err
		}
		m.isPersistent = true
	}
	storedJSON, err := m.store.ReadBrokerPositions(ctx)
	if err != nil {
		return err
	}
	var stored sink.Positions
	if storedJSON != nil {
		if err := json.Unmarshal(storedJSON, &stored); err != nil {
			return fmt.Errorf("decode walpost.broker_positions: %w", err)
		}
	}
	m.stored, m.storedJSON = stored, storedJSON
	p.r.brokerPositions.Merge(stored)
	return nil
}

// reportBrokerLoss reports the unreported loss, if there is one. The loss stays unreported until the gap is stored.
func (p *pipeline) reportBrokerLoss(ctx context.Context) error {
	m := &p.broker
	if _, loss := p.r.brokerPositions.Snapshot(); loss == "" {
		return nil
	}
	// Another process may have reported the loss while Kafka was checked.
	if err := p.loadBrokerPositions(ctx); err != nil {
		p.r.log.Debug("reporting a loss without the stored positions", "error", err.Error())
	}
	_, loss := p.r.brokerPositions.Snapshot()
	if loss == "" {
		return nil
	}
	if time.Now().Before(m.retryReportAt) {
		return m.reportErr
	}
	m.reportErr = p.r.reportGap(ctx, store.BrokerDataLost, "Kafka has lost records that it acknowledged: %s", loss)
	if m.reportErr == nil {
		p.r.brokerPositions.MarkLossReported()
	} else if fault.KindOf(m.reportErr) == fault.Setup {
		m.retryReportAt = time.Now().Add(brokerWarningDelay)
	}
	return m.reportErr
}

// storeBrokerPositions writes the positions if they differ from the stored ones.
func (p *pipeline) storeBrokerPositions(ctx context.Context) error {
	return p.writeWithPositions(ctx, func(update *store.PositionsUpdate) error {
		return p.broker.store.WriteCheckpoint(ctx, store.Checkpoint{Positions: update})
	})
}

// writeWithPositions calls write with the update of the stored positions, or with nil if none
// is due. It calls it again if another process has changed them. It requires p.broker.mu.
func (p *pipeline) writeWithPositions(ctx context.Context, write func(*store.PositionsUpdate) error) error {
	for m := &p.broker; ; {
		positions, loss := p.r.brokerPositions.Snapshot()
		if !m.isPersistent || loss != "" || positions.Equal(m.stored) {
			return write(nil)
		}
		positionsJSON, err := json.Marshal(positions)
		if err != nil {
			return err
		}
		update := &store.PositionsUpdate{Previous: m.storedJSON, Next: positionsJSON}
		if err := write(update); err != nil {
			return err
		}
		if update.Applied {
			m.stored, m.storedJSON = positions, positionsJSON
			p.r.brokerPositions.MarkStored(positions)
			return nil
		}
		if err := p.loadBrokerPositions(ctx); err != nil {
			return err
		}
	}
}

// writeCheckpoint stores next together with the evidence for the events before it: their rows in
// the delivery log, and their offsets in Kafka, without which a loss there could go unnoticed.
func (p *pipeline) writeCheckpoint(ctx context.Context, next store.Checkpoint) error {
	p.broker.mu.Lock()
	defer p.broker.mu.Unlock()
	// The positions cannot be stored before their loss is, which takes a moment unless it fails.
	if _, loss := p.r.brokerPositions.Snapshot(); loss != "" && p.broker.isPersistent && p.broker.reportErr == nil {
		return errors.New("a loss in Kafka is about to be recorded")
	}
	var hadPositions bool
	write := func(update *store.PositionsUpdate) error {
		hadPositions, next.Positions = update != nil, update
		return p.deliveries.write(ctx, next)
	}
	err := p.writeWithPositions(ctx, write)
	// A failure of the positions alone must not hold WAL back. runBrokerChecks reports it.
	if hadPositions && replication.IsRefused(err) {
		return write(nil)
	}
	return err
}

// awaitBrokerCheck returns once Kafka has been compared with the stored positions.
func (p *pipeline) awaitBrokerCheck(ctx context.Context) error {
	select {
	case <-p.broker.checked:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// saveBrokerPositions stores the positions that are not stored yet, after reporting any
// unreported loss. Call it when the pipeline has drained. A failure is only logged,
// because the events are delivered.
func (p *pipeline) saveBrokerPositions(ctx context.Context) error {
	_, loss := p.r.brokerPositions.Snapshot()
	timeout := brokerSaveTimeout
	if loss != "" {
		timeout = brokerReportTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A task, because p.broker.mu can be held for longer than timeout.
	saved := make(chan error, 1)
	p.spawn(func(context.Context) error {
		var err error
		if loss != "" {
			checker := p.NewPositionChecker()
			defer checker.Close()
			err = p.compareBroker(ctx, checker)
		}
		saved <- errors.Join(err, p.withBrokerLock(ctx, p.storeBrokerPositions))
		return nil
	})
	var err error
	select {
	case err = <-saved:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		p.r.log.Warn("cannot store the last acknowledged Kafka offsets; a loss of those records may not be detected", "error", err.Error())
	}
	return nil
}
