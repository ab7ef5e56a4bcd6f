package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
)

const (
	// From fullBytes on, acknowledged rows are written at once. From twice that, reading pauses.
	fullBytes = 3 << 19
	// fullPoll is how often a paused reader looks again.
	fullPoll = 2 * time.Millisecond
)

// deliveryWriter writes one pipeline's acknowledged rows to the delivery log.
type deliveryWriter struct {
	store store.Store
	// rows is nil unless the log is written.
	rows *checkpoint.Deliveries
	// onAdd, which may be nil, is called when rows has grown, and full is rung when it is large.
	onAdd func()
	full  bell.Bell
	bytes atomic.Int64
	// mu is held during a write, and guards brokerLost, which is set if a loss in Kafka is reported.
	mu         sync.Mutex
	brokerLost bool
}

// newDeliveryWriter logs rows if enabled is set and the schema has a log.
func newDeliveryWriter(v *source.Survey, enabled bool) *deliveryWriter {
	w := &deliveryWriter{store: v.Store(), full: bell.New()}
	if enabled && v.Format == store.FormatVersion {
		w.rows = checkpoint.NewDeliveries(v.Config.Cleanup.Retain, w.noteAdded)
	}
	w.brokerLost = v.Row != nil && v.Row.Gap != nil && v.Row.Gap.BrokerLoss
	return w
}

func (w *deliveryWriter) noteAdded(bytes int) {
	if w.bytes.Store(int64(bytes)); w.isFull() {
		w.full.Ring()
	}
	if w.onAdd != nil {
		w.onAdd()
	}
}

func (w *deliveryWriter) isFull() bool { return w.bytes.Load() >= fullBytes }

// awaitRoom bounds the memory of rows that cannot be written for now.
func (w *deliveryWriter) awaitRoom(ctx context.Context) error {
	for w.bytes.Load() >= 2*fullBytes {
		if err := retry.Sleep(ctx, fullPoll); err != nil {
			return err
		}
	}
	return nil
}

func (w *deliveryWriter) take() []*checkpoint.Batch {
	if w.rows == nil {
		return nil
	}
	w.bytes.Store(0)
	return w.rows.Take()
}

// write stores c with the rows acknowledged so far. Rows that it could not write are kept for the next call.
func (w *deliveryWriter) write(ctx context.Context, c store.Checkpoint) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.Batches = w.take()
	err := w.store.WriteCheckpoint(ctx, c)
	switch {
	case w.rows == nil:
	case err == nil || errors.Is(err, store.ErrNotHolder) || errors.Is(err, store.ErrNoRow):
		w.rows.Recycle(c.Batches)
	default:
		w.restore(c.Batches)
	}
	return err
}

func (w *deliveryWriter) restore(batches []*checkpoint.Batch) {
	w.rows.Restore(batches)
	w.bytes.Store(int64(w.rows.Bytes()))
}

// addCommitted adds rows that an earlier process committed to Kafka, unless Kafka has lost records since.
func (w *deliveryWriter) addCommitted(batches []*checkpoint.Batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.brokerLost {
		w.restore(batches)
		w.noteAdded(w.rows.Bytes())
	}
}

// addCommittedRow is addCommitted for one row.
func (w *deliveryWriter) addCommittedRow(row checkpoint.Row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.brokerLost {
		w.rows.Add(row)
	}
}

// dropExcess is for a schema that cannot be written. Rows that the log lacks are never removed.
func (w *deliveryWriter) dropExcess() {
	if w.isFull() {
		w.take()
	}
}

// run writes the log of a pipeline without a checkpoint, until ctx ends or a write fails.
func (w *deliveryWriter) run(ctx context.Context) error {
	for {
		select {
		case <-time.After(checkpoint.MinInterval):
		case <-w.full:
		case <-ctx.Done():
			return nil
		}
		if err := w.write(ctx, store.Checkpoint{}); err != nil {
			return err
		}
	}
}
