package metrics

import (
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/prometheus/client_golang/prometheus"
)

// Flow is what the slot's holder has read but not yet delivered.
type Flow struct {
	Events, Bytes int
	// Oldest is the first pending commit, on the server's clock; zero if none is pending.
	Oldest time.Time
	// Delivered is how far the stream is delivered, or 0.
	Delivered pglogrepl.LSN
	// WALEnd is how far Postgres had written WAL at the last reading, and WalsenderPID the
	// backend that decodes it. Both are 0 without a stream.
	WALEnd       pglogrepl.LSN
	WalsenderPID uint32
	// Progress changes whenever the oldest pending work advances.
	Progress uint64
	// Unchecked is set while LSNs are confirmed without a stored checkpoint.
	Unchecked bool
	// BackfillDone and BackfillTotal count rows while a backfill runs.
	BackfillDone, BackfillTotal int64
}

// Watch names where scrapes read the flow; nil means that this relay holds no slot.
func (m *Metrics) Watch(flow func() Flow) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.flow = flow
}

// ReadFlow returns the present flow. It calls out unlocked, because the sink holds its own lock when it calls Published.
func (m *Metrics) ReadFlow() Flow {
	m.mu.Lock()
	flow := m.flow
	m.mu.Unlock()
	if flow == nil {
		return Flow{}
	}
	return flow()
}

// SetServerTime gives a fresh reading of the database's clock.
func (m *Metrics) SetServerTime(now time.Time) { m.clock.set(now) }

// Delivered is told of each transaction once its last event is safe.
func (m *Metrics) Delivered(committed time.Time) {
	m.commitToAck.Observe(m.clock.secondsSince(committed))
}

var (
	pendingEvents = describe("walpost_pending_events", "Events read from Postgres that Kafka has not acknowledged.")
	pendingBytes  = describe("walpost_pending_bytes", "Memory that pending events take of the buffer.")
	backfillRows  = describe("walpost_backfill_rows", "Rows that the running backfill has to send; 0 without one.")
	backfillSent  = describe("walpost_backfill_sent_rows", "Rows that the running backfill has delivered.")
)

func (m *Metrics) collectFlow(out chan<- prometheus.Metric) {
	flow := m.ReadFlow()
	out <- gauge(pendingEvents, float64(flow.Events))
	out <- gauge(pendingBytes, float64(flow.Bytes))
	out <- gauge(backfillRows, float64(flow.BackfillTotal))
	out <- gauge(backfillSent, float64(flow.BackfillDone))
}
