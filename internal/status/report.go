// Package status tells the person on call whether events flow, from the database alone
// if need be.
package status

import (
	"time"

	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/store"
)

// Verdict is the report in one word.
type Verdict string

// The verdicts.
const (
	OK          Verdict = "ok"
	Behind      Verdict = "behind"
	Stalled     Verdict = "stalled"
	Stopped     Verdict = "stopped"
	Gap         Verdict = "gap"
	Attention   Verdict = "attention"
	Backfilling Verdict = "backfilling"
	NotStarted  Verdict = "not_started"
	Unknown     Verdict = "unknown"
)

// Report is one moment. Scripts depend on its JSON names. Every field is always
// there, and nil means unknown or not applicable.
type Report struct {
	Verdict Verdict   `json:"verdict"`
	Summary string    `json:"summary"`
	Time    time.Time `json:"time"`
	Slot    Slot      `json:"slot"`
	// LagSeconds is the age of the oldest event not yet delivered.
	LagSeconds  *float64     `json:"lag_seconds"`
	Trend       Trend        `json:"trend"`
	DeadLetters *DeadLetters `json:"dead_letters"`
	// Rows counts the outbox rows that the delivery log lacks.
	Rows   *store.RowCounts `json:"rows"`
	Relay  *Relay           `json:"relay"`
	Causes []Cause          `json:"causes"`

	// whyNoLag explains a nil LagSeconds; listen is where a relay was looked for.
	whyNoLag, listen string
}

// Slot is the slot as Postgres has it.
type Slot struct {
	Name          string `json:"name"`
	Database      string `json:"database"`
	State         string `json:"state"`
	Active        bool   `json:"active"`
	ActivePID     uint32 `json:"active_pid"`
	ConfirmedLSN  string `json:"confirmed_lsn"`
	LagBytes      int64  `json:"lag_bytes"`
	RetainedBytes int64  `json:"retained_bytes"`
	HeadroomBytes *int64 `json:"headroom_bytes"`
}

// Trend is the change over the last second, or under --watch the last half minute.
type Trend struct {
	WALBytesPerSecond float64 `json:"wal_bytes_per_second"`
	// LagBytesPerSecond is negative while the relay catches up.
	LagBytesPerSecond float64  `json:"lag_bytes_per_second"`
	EventsPerSecond   *float64 `json:"events_per_second"`
	CatchUpSeconds    *float64 `json:"catch_up_seconds"`
	// HeadroomSeconds is how long the slot would survive if it freed no more WAL.
	HeadroomSeconds *float64 `json:"headroom_seconds"`
}

// DeadLetters counts what waits in the dead-letter table.
type DeadLetters struct {
	Dead         int      `json:"dead"`
	Parked       int      `json:"parked"`
	ParkedTopics []string `json:"parked_topics"`
}

// Relay is what a running relay says of itself.
type Relay struct {
	health.Readiness
	Address       string `json:"address"`
	Version       string `json:"version"`
	PendingEvents int64  `json:"pending_events"`
	BackfillRows  int64  `json:"backfill_rows"`
	BackfillSent  int64  `json:"backfill_sent_rows"`

	published  float64
	lagSeconds *float64
}

// Cause is something that holds events or WAL back.
type Cause struct {
	// Kind is a health.Source, or one of the kinds below.
	Kind  string `json:"kind"`
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// The kinds of cause that the database shows.
const (
	kindNoRelay      = "no_relay"
	kindUnexplained  = "unexplained"
	kindWALLimit     = "wal_limit"
	kindTransaction  = "transaction"
	kindPrepared     = "prepared_transaction"
	kindStandby      = "standby"
	kindUndelivered  = "undelivered_rows"
	kindGapDetection = "gap_detection"
	kindOtherSlot    = "other_slot"
	kindSlotName     = "slot_name"
)
