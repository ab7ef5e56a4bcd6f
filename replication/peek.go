package replication

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/internal/retry"
)

// SetupSlots is how many free slots a first start or a recovery needs. A peek leaves
// that many, so that it is never why one of them fails.
const SetupSlots = 2

// copySlotSQL makes the temporary copy $2 of slot $1. It returns no row if that would leave fewer than SetupSlots free.
var copySlotSQL = `SELECT pg_copy_logical_replication_slot($1, $2, true)
	WHERE current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $2) > ` + strconv.Itoa(SetupSlots)

var errNoSpareSlot = fmt.Errorf("cannot copy the slot: fewer than %d replication slots are free (max_replication_slots)", SetupSlots+1)

// Peek asks for the first event that a slot has not confirmed.
type Peek struct {
	Slot, Publication string
	// Inserts into Tables are events. With Messages, so are the logical messages that
	// have Prefix, or all of them if it is empty.
	Tables   []uint32
	Messages bool
	Prefix   string
	// End is where to stop looking.
	End LSN
	// Limit bounds the work, on the server itself.
	Limit time.Duration
}

// copyName is fixed, so that all processes together have at most one copy of a slot.
func (p Peek) copyName() string {
	return fmt.Sprintf("%.47s_peek_%08x", p.Slot, crc32.ChecksumIEEE([]byte(p.Slot)))
}

// FirstCommit returns the Begin of that event's transaction, or the zero value if there is none.
// It decodes a temporary copy of the slot, through SQL so that it takes no WAL sender.
func (db *DB) FirstCommit(ctx context.Context, p Peek) (pglogrepl.BeginMessage, error) {
	deadline := time.Now().Add(p.Limit)
	// The server's own timeout comes first, and has dropped the copy when it is reported.
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(time.Second))
	defer cancel()
	pooled, err := db.Acquire(ctx)
	if err != nil {
		return pglogrepl.BeginMessage{}, err
	}
	// Never reused: after an error, pgoutput's caches are unsafe in the same backend.
	conn := pooled.Hijack()
	defer conn.Close(ctx)
	for {
		begin, err := p.run(ctx, conn, deadline)
		if !HasCode(err, codeDuplicateObject) || time.Now().After(deadline) {
			return begin, err
		}
		if err := retry.Sleep(ctx, p.Limit/10); err != nil {
			return pglogrepl.BeginMessage{}, err
		}
	}
}

// run leaves no copy behind: Postgres drops a temporary slot at any error, and with
// its session, which the idle timeout ends if this process is frozen.
func (p Peek) run(ctx context.Context, conn *pgx.Conn, deadline time.Time) (begin pglogrepl.BeginMessage, err error) {
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if err := limitTo(ctx, tx, deadline); err != nil {
			return err
		}
		copied, err := tx.Exec(ctx, copySlotSQL, p.Slot, p.copyName())
		if err != nil {
			return err
		}
		if copied.RowsAffected() == 0 {
			return errNoSpareSlot
		}
		if begin, err = p.search(ctx, tx, deadline); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `SELECT pg_drop_replication_slot($1)`, p.copyName())
		return err
	})
	if err != nil {
		return pglogrepl.BeginMessage{}, fmt.Errorf("peek at slot %q: %w", p.Slot, err)
	}
	return begin, nil
}

func limitTo(ctx context.Context, tx pgx.Tx, deadline time.Time) error {
	left := max(time.Until(deadline).Milliseconds(), 1) // 0 would mean no limit
	_, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL statement_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = '5s'", left))
	return err
}

// searchSQL consumes about $3 messages of the copy, and returns their number and the
// Begin before the first event. No payload leaves the server.
const searchSQL = `
	WITH m AS (
		SELECT n, CASE WHEN get_byte(data, 0) = ascii('B') THEN data END AS began,
		       substring(data FOR 5) = ANY ($6::bytea[])
		       OR substring(data FOR 2) = '\x4d01' AND substring(data FROM 11 FOR length($7::bytea)) = $7 AS event
		FROM pg_logical_slot_get_binary_changes($1, $2::text::pg_lsn, $3, 'proto_version', '1', 'publication_names', $4, 'messages', $5)
		     WITH ORDINALITY c(lsn, xid, data, n))
	SELECT (SELECT count(*) FROM m),
	       (SELECT began FROM m WHERE began IS NOT NULL AND n < (SELECT n FROM m WHERE event LIMIT 1) ORDER BY n DESC LIMIT 1)`

// search takes one transaction first, which is nearly always enough. It goes on past
// those without an event: other tables' and, on Postgres 14, empty ones.
func (p Peek) search(ctx context.Context, tx pgx.Tx, deadline time.Time) (pglogrepl.BeginMessage, error) {
	var inserts [][]byte
	for _, oid := range p.Tables {
		inserts = append(inserts, binary.BigEndian.AppendUint32([]byte{byte(pglogrepl.MessageTypeInsert)}, oid))
	}
	prefix := []byte{}
	if p.Prefix != "" {
		prefix = append([]byte(p.Prefix), 0)
	}
	for want := 1; ; want = min(want*64, 1<<18) {
		if err := limitTo(ctx, tx, deadline); err != nil {
			return pglogrepl.BeginMessage{}, err
		}
		var got int
		var began []byte
		err := tx.QueryRow(ctx, searchSQL, p.copyName(), p.End.String(), want, Quote(p.Publication), strconv.FormatBool(p.Messages),
			inserts, prefix).Scan(&got, &began)
		switch {
		case err != nil:
			return pglogrepl.BeginMessage{}, err
		case began != nil:
			var begin pglogrepl.BeginMessage
			err := begin.Decode(began[1:])
			return begin, err
		case got < want:
			return pglogrepl.BeginMessage{}, nil
		case time.Now().After(deadline):
			return pglogrepl.BeginMessage{}, context.DeadlineExceeded
		}
	}
}
