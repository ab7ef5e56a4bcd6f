package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
)

var (
	postgresUp   = describe("walpost_postgres_up", "Whether the slot could be queried at the last reading.")
	lag          = describe("walpost_lag_seconds", "Age of the oldest committed event that is not delivered; absent when unknown.")
	slotLag      = describe("walpost_slot_lag_bytes", "WAL written but not yet confirmed.")
	slotRetained = describe("walpost_slot_retained_bytes", "WAL that the slot keeps on the database's disk.")
	slotHeadroom = describe("walpost_slot_headroom_bytes", "WAL that may be written before the slot is invalidated; absent without a limit.")
	slotActive   = describe("walpost_slot_active", "Whether any process holds the slot, or this one backfills for it.")
	slotState    = describe("walpost_slot_state", "1 for the slot's present state.", "state")
	gapOpen      = describe("walpost_gap", "1 while a gap waits for walpost recover; absent otherwise.", "kind")
	gapDetection = describe("walpost_gap_detection_enabled", "Whether the walpost schema can be written, without which an advanced slot is not noticed.")
	undelivered  = describe("walpost_undelivered_rows", "Outbox rows that should be delivered and that the delivery log lacks; absent unless cleanup has counted.")
	skipped      = describe("walpost_skipped_rows", "Outbox rows that the operator chose not to send, or that predate the delivery log; absent unless cleanup has counted.")
)

const (
	// queryTimeout and lagTimeout together stay under Prometheus's default of 10s.
	queryTimeout = 2 * time.Second
	lagTimeout   = 4 * time.Second
	// maxReadingAge lets the readings of a working relay serve every scrape.
	maxReadingAge = source.ReadInterval + 500*time.Millisecond
	// reuseFor keeps a flood of scrapes off the database.
	reuseFor = 100 * time.Millisecond
)

// slotReader asks Postgres, so its figures are true whatever the relay is doing.
// Without an answer they are left out, never zero or older than maxReadingAge.
type slotReader struct {
	monitor *source.Monitor
	clock   *serverClock
	flow    func() Flow

	mu     sync.Mutex
	meter  source.LagMeter
	last   []prometheus.Metric
	readAt time.Time
}

func (r *slotReader) collect(out chan<- prometheus.Metric) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) > reuseFor {
		v := r.survey()
		r.last = append(r.slotMetrics(v), r.lagMetric(v)...)
		r.readAt = time.Now()
	}
	for _, metric := range r.last {
		out <- metric
	}
}

// survey returns nil if Postgres does not answer.
func (r *slotReader) survey() *source.Survey {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	v, err := r.monitor.Read(ctx, time.Now().Add(-maxReadingAge))
	if err != nil {
		return nil
	}
	r.clock.set(v.ServerTime())
	return v
}

func (r *slotReader) slotMetrics(v *source.Survey) []prometheus.Metric {
	metrics := []prometheus.Metric{flag(postgresUp, v != nil)}
	if v == nil {
		return metrics
	}
	if gap := v.Gap(""); gap != nil {
		metrics = append(metrics, flag(gapOpen, true, string(gap.Kind)))
	}
	if v.Slotless() {
		return metrics
	}
	for _, state := range source.SlotStates {
		metrics = append(metrics, flag(slotState, state == v.SlotState(), state))
	}
	if counts := v.RowCounts(); counts != nil {
		metrics = append(metrics, gauge(undelivered, float64(counts.Undelivered)), gauge(skipped, float64(counts.Skipped)))
	}
	if v.Slot == nil {
		return metrics
	}
	metrics = append(metrics, flag(gapDetection, v.Access == store.Writable && !r.flow().Unchecked))
	if safe := v.Slot.SafeBytes; safe != nil {
		metrics = append(metrics, gauge(slotHeadroom, float64(*safe)))
	}
	return append(metrics, flag(slotActive, v.Slot.ActivePID != 0 || r.flow().BackfillTotal > 0),
		gauge(slotLag, float64(v.Slot.LagBytes)), gauge(slotRetained, float64(v.Slot.RetainedBytes)))
}

// lagMetric takes the leader's word if it has an event pending. Having none proves
// nothing, since the event may be in WAL that it has not read.
func (r *slotReader) lagMetric(v *source.Survey) []prometheus.Metric {
	oldest := r.flow().Oldest
	if oldest.IsZero() {
		if v == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
		defer cancel()
		var err error
		if oldest, err = r.meter.Oldest(ctx, v); err != nil {
			return nil
		}
	}
	if oldest.IsZero() {
		return []prometheus.Metric{gauge(lag, 0)}
	}
	return []prometheus.Metric{gauge(lag, r.clock.secondsSince(oldest))}
}
