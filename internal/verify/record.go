package verify

import (
	"context"
	"encoding/binary"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
)

// recorder adds the rows that Kafka has to the delivery log.
type recorder struct {
	survey      *source.Survey
	identifiers *source.RowIdentifiers
	rows        *checkpoint.Deliveries
	encoded     []byte
}

func newRecorder(v *source.Survey) (*recorder, error) {
	if v.Row == nil && v.Access != store.Hidden {
		return nil, fault.New(fault.Usage, "slot %q has never run, so it has no delivery log", v.Config.Postgres.Slot).
			Fix("name the relay's slot with --slot, or leave --record out")
	}
	if err := v.RequireLog("write the delivery log"); err != nil {
		return nil, err
	}
	return &recorder{survey: v, identifiers: v.NewRowIdentifiers(), rows: checkpoint.NewDeliveries(v.Config.Cleanup.Retain, func(int) {})}, nil
}

// encodeRow returns the row's identity in the log, or nil. The next call overwrites it.
func (r *recorder) encodeRow(env *decoder.Envelope, eventID []byte) []byte {
	row, ok := r.identifiers.Identify(env, eventID)
	if !ok {
		return nil
	}
	b := r.encoded[:0]
	for _, field := range [...]uint32{row.Outbox, row.IDType, row.XID, row.Checksum} {
		b = binary.LittleEndian.AppendUint32(b, field)
	}
	r.encoded = append(binary.LittleEndian.AppendUint64(b, uint64(row.Time)), row.ID...)
	return r.encoded
}

// addRow takes what encodeRow returned.
func (r *recorder) addRow(b []byte) {
	le := binary.LittleEndian
	r.rows.Add(checkpoint.Row{
		Outbox: le.Uint32(b), IDType: le.Uint32(b[4:]), XID: le.Uint32(b[8:]), Checksum: le.Uint32(b[12:]), Time: int64(le.Uint64(b[16:])), ID: b[24:],
	})
}

// flush writes the rows added so far, once they take minBytes.
func (r *recorder) flush(ctx context.Context, minBytes int) error {
	if r.rows.Bytes() < max(minBytes, 1) {
		return nil
	}
	// The lock keeps a loss in the broker from being recorded between the check and the write.
	return r.survey.Store().InTransaction(ctx, func(tx store.Store) error {
		stored, err := tx.LockRow(ctx)
		if err != nil {
			return err
		}
		if !r.survey.Row.IsCurrent(stored) {
			return fault.New(fault.Setup, "a gap was recorded or recovered while verify ran, so its findings may be out of date").Fix("run it again")
		}
		return r.survey.Store().WriteCheckpoint(ctx, store.Checkpoint{Batches: r.rows.Take()})
	})
}
