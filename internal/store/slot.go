package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/replication"
)

// Slot is a slot's row. A row without its slot means that the slot was lost, except
// in the stages before there is one.
type Slot struct {
	// Era grows whenever Sources is replaced. Writes made on the strength of an
	// earlier reading name the era, and are void if it has moved on.
	Era     int
	Sources Sources
	Gap     *Gap
	// Holder identifies the process that took the slot, until it stops cleanly.
	Holder string
	// Delivered is the write-ahead checkpoint: every earlier event is delivered, and no relay
	// confirms a later LSN. It is 0 where format 1 recorded none.
	Delivered replication.LSN
	// Logging is set while the leader appends to the delivery log, and LogComplete if no
	// baseline is due either. Only then does the log name every delivered row.
	Logging, LogComplete bool
	// RowCounts is nil unless cleanup has counted.
	RowCounts *RowCounts
	// LastEventAt is the commit time of the last event before Delivered, or nil.
	LastEventAt *time.Time
	// IsStored is false for a row that exists only in a relay's memory.
	IsStored bool
}

// Clone returns a copy whose Gap may be changed. It shares Sources, and is nil if row is.
func (row *Slot) Clone() *Slot {
	if row == nil {
		return nil
	}
	clone := *row
	if row.Gap != nil {
		clone.Gap = new(*row.Gap)
	}
	return &clone
}

// RowCounts counts the outbox rows that the delivery log does not name as delivered.
type RowCounts struct {
	// Undelivered rows should have been delivered by now.
	Undelivered int64 `json:"undelivered"`
	// Skipped rows are those that the operator chose not to send, or that predate the log.
	Skipped int64 `json:"skipped"`
}

// Fault describes the undelivered rows.
func (c RowCounts) Fault() *fault.Error {
	return fault.New(fault.Setup, "the delivery log lacks %d outbox rows, so they may never have reached Kafka, and cleanup keeps them", c.Undelivered).
		Fix("run `walpost verify --record`, then `walpost recover --resend --missing` to send the rows that Kafka lacks, or `walpost recover --accept-gap` to skip them")
}

// Sources is what the slot was set up to carry, and the catalog rows that made it so.
type Sources struct {
	SystemID           string  `json:"system_id"`
	Publication        string  `json:"publication"`
	PublicationOID     uint32  `json:"publication_oid"`
	PublicationVersion uint32  `json:"publication_version"`
	Tables             []Table `json:"tables"`
	Prefix             string  `json:"message_prefix,omitempty"`
	Stage              Stage   `json:"stage,omitempty"`
	// PartitionRoots has, by OID, the partitioned tables whose partitions a Debezium config captures
	// under their own names. Those partitions come and go, so Tables omits them.
	PartitionRoots map[uint32]*postgres.Fingerprint `json:"partition_roots,omitempty"`
	// Backfill is what the first start has decided to send, until it is all delivered.
	Backfill *Backfill `json:"backfill,omitempty"`
	// UpgradeMarker is nil unless `walpost pg-upgrade prepare` has run in this era.
	UpgradeMarker *UpgradeMarker `json:"upgrade_marker,omitempty"`
}

// Stage is how far a relay has come on its way to streaming.
type Stage string

// The stages, in order. Any before Streaming may be skipped.
const (
	// Polling relays have no slot.
	Polling Stage = "polling"
	// Starting: the slot is about to be made, or just was.
	Starting Stage = "starting"
	// Backfilling: the slot exists, and rows older than it are still to be sent.
	Backfilling Stage = "backfilling"
	Streaming   Stage = ""
)

// Backfill picks the rows that predate a slot.
type Backfill struct {
	// Where has an SQL condition, which may be empty, for each table as configured.
	Where map[string]string `json:"where"`
	// All is set if no undelivered row is left once those are sent.
	All bool `json:"all"`
	// Polled is set if pollers have sent the other rows.
	Polled bool `json:"polled,omitempty"`
}

// Table is one of a slot's tables.
type Table struct {
	// Configured is the name as the user wrote it; Name is the catalog's.
	Configured string `json:"configured"`
	Name       string `json:"name"`
	OID        uint32 `json:"oid"`
	// Entry is replication.Membership's.
	Entry uint32 `json:"publication_entry"`
	// Mark is the column that pollers set.
	Mark string `json:"mark,omitempty"`
	// Fingerprint and Mapping are nil in a row of format 1, until a leader stores them.
	Fingerprint *postgres.Fingerprint `json:"fingerprint,omitempty"`
	Mapping     *record.PinnedMapping `json:"mapping,omitempty"`
}

// Read returns the slot's row, or nil.
func (s Store) Read(ctx context.Context) (*Slot, error) {
	logColumns := `logging, logging AND NOT EXISTS (SELECT FROM walpost.deliveries d WHERE d.slot = $1 AND ` + isBaselineSQL + `), row_counts, last_event_at`
	if s.Format == 1 {
		logColumns = `false, false, NULL::jsonb, NULL::timestamptz`
	}
	row := Slot{IsStored: true}
	err := s.DB.QueryRow(ctx, `SELECT era, sources, gap, holder, coalesce(`+s.checkpointColumn()+`, '0/0')::text, `+logColumns+` FROM walpost.slots WHERE slot = $1`, s.Slot).
		Scan(&row.Era, &row.Sources, &row.Gap, &row.Holder, &row.Delivered, &row.Logging, &row.LogComplete, &row.RowCounts, &row.LastEventAt)
	found, err := replication.Optional(&row, err)
	if err != nil {
		return nil, fmt.Errorf("read walpost.slots: %w", err)
	}
	return found, nil
}

// ListSlots returns the names of all slots that have a row.
func (s Store) ListSlots(ctx context.Context) (names []string, err error) {
	if err := s.DB.QueryRow(ctx, `SELECT array(SELECT slot FROM walpost.slots ORDER BY slot)`).Scan(&names); err != nil {
		return nil, fmt.Errorf("read walpost.slots: %w", err)
	}
	return names, nil
}

// Create writes the row of a slot that has none, or moves it on from a stage before Streaming.
// Nothing leads back to Polling. start is the slot's first position, or 0 to keep the stored one.
func (s Store) Create(ctx context.Context, sources Sources, start replication.LSN) error {
	return s.exec(ctx, fmt.Sprintf(`
		INSERT INTO walpost.slots (slot, sources, %s) VALUES ($1, $2, nullif($3::text::pg_lsn, '0/0'))
		ON CONFLICT (slot) DO UPDATE SET sources = excluded.sources, %[1]s = coalesce(excluded.%[1]s, slots.%[1]s)
		WHERE slots.sources ? 'stage' AND NOT excluded.sources @> '{"stage": "polling"}'`, s.checkpointColumn()), sources, start.String())
}

// formatCarryLettersSQL takes the letters that a kept slot will bring again into the new era.
// Left behind, they would be released ahead of the undelivered events before them.
func (s Store) formatCarryLettersSQL() string {
	return `
	WITH carried AS (
		UPDATE walpost.dead_letters l SET era = l.era + 1 FROM walpost.slots s, pg_replication_slots r
		WHERE s.slot = $1 AND r.slot_name = s.slot AND l.slot = s.slot AND l.era = s.era
		  AND l.lsn BETWEEN r.confirmed_flush_lsn AND ` + s.DB.FormatWALPosition(replication.WALWritten) + `)`
}

// ErrRowChanged means that the era has moved on, or that a loss was reported, since a row was read.
var ErrRowChanged = errors.New("the slot's row has changed")

// LockRow locks the slot's row until the transaction ends, and returns it or nil.
func (s Store) LockRow(ctx context.Context) (*Slot, error) {
	if err := s.exec(ctx, `SELECT FROM walpost.slots WHERE slot = $1 FOR UPDATE`); err != nil {
		return nil, err
	}
	return s.Read(ctx)
}

// IsCurrent reports whether stored is of row's era and has no loss report that row lacks.
func (row *Slot) IsCurrent(stored *Slot) bool {
	return stored != nil && stored.Era == row.Era && stored.Gap.reportCount() == row.Gap.reportCount()
}

// Renew starts a new era with these sources and no gap, or returns ErrRowChanged unless row
// is current. The checkpoint becomes start, but on the same slot it does not go back, since
// a leader may be running. Call it in a transaction.
func (s Store) Renew(ctx context.Context, row *Slot, sources Sources, start replication.LSN, sameSlot bool) error {
	stored, err := s.LockRow(ctx)
	if err != nil {
		return err
	}
	if !row.IsCurrent(stored) {
		return ErrRowChanged
	}
	if sameSlot {
		start = max(start, stored.Delivered)
	}
	return s.exec(ctx, s.formatCarryLettersSQL()+`
		UPDATE walpost.slots SET era = era + 1, sources = $2, gap = NULL, holder = '', `+s.checkpointColumn()+` = nullif($3::text::pg_lsn, '0/0')
		WHERE slot = $1`, sources, start.String())
}

// Redefine starts a new era with other sources on the same slot.
func (s Store) Redefine(ctx context.Context, sources Sources) error {
	return s.exec(ctx, s.formatCarryLettersSQL()+`
		INSERT INTO walpost.slots (slot, sources) VALUES ($1, $2)
		ON CONFLICT (slot) DO UPDATE SET era = slots.era + 1, sources = excluded.sources`, sources)
}

// UpdateSources replaces row's sources. It does nothing if the stored ones are of another era or stage.
func (s Store) UpdateSources(ctx context.Context, row *Slot, sources Sources) error {
	return s.exec(ctx, `UPDATE walpost.slots SET sources = $3 WHERE slot = $1 AND era = $2 AND coalesce(sources->>'stage', '') = $4`,
		row.Era, sources, string(row.Sources.Stage))
}

// Hold notes that holder has taken the slot at confirmed, which it has found to be no gap.
// It also fills in the system id, which rows written without a replication connection lack.
func (s Store) Hold(ctx context.Context, holder, systemID string, confirmed replication.LSN) error {
	return s.exec(ctx, fmt.Sprintf(`
		UPDATE walpost.slots SET holder = $2, %s = greatest(%[1]s, $4::text::pg_lsn), sources = sources || jsonb_build_object('system_id', $3::text),
			holders = ($2::text || array_remove(holders, $2))[:100]
		WHERE slot = $1`, s.checkpointColumn()), holder, systemID, confirmed.String())
}

// HeldBy reports whether that process is among the slot's last holders.
func (s Store) HeldBy(ctx context.Context, holder string) (held bool, err error) {
	err = s.DB.QueryRow(ctx, `SELECT EXISTS (SELECT FROM walpost.slots WHERE slot = $1 AND $2 <> '' AND $2 = ANY (holders))`, s.Slot, holder).Scan(&held)
	return held, err
}

// Release notes that holder stops cleanly.
func (s Store) Release(ctx context.Context, holder string) error {
	return s.exec(ctx, `UPDATE walpost.slots SET holder = '' WHERE slot = $1 AND holder = $2`, holder)
}

// RecordGap merges the gap into the stored one, and stores the row too if there is none.
// It returns the result, or nil if the era has moved on from row's. After a loss in the
// broker, the delivery log proves nothing and is voided.
func (s Store) RecordGap(ctx context.Context, row *Slot, gap *Gap) (merged *Gap, err error) {
	err = s.InTransaction(ctx, func(tx Store) error {
		if err := tx.exec(ctx, `INSERT INTO walpost.slots (slot, era, sources) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, row.Era, row.Sources); err != nil {
			return err
		}
		stored, err := tx.LockRow(ctx)
		if err != nil || stored.Era != row.Era {
			return err
		}
		merged = MergeGaps(stored.Gap, gap)
		if gap.Kind == BrokerDataLost && gap.isNewReport() && s.Format > 1 {
			if err := tx.voidLog(ctx); err != nil {
				return err
			}
		}
		return tx.exec(ctx, `UPDATE walpost.slots SET gap = $2 WHERE slot = $1`, merged)
	})
	if err != nil {
		return nil, fmt.Errorf("record the gap: %w", err)
	}
	return merged, nil
}
