package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/replication"
)

// Errors of WriteCheckpoint. The other parts are stored all the same.
var (
	ErrNotHolder = errors.New("this connection no longer holds the slot")
	ErrNoRow     = errors.New("the slot has no row in walpost.slots")
)

// Checkpoint is the evidence of delivery that one transaction stores. Any part may be zero.
type Checkpoint struct {
	// LSN raises the write-ahead checkpoint, if the backend PID holds the slot.
	LSN replication.LSN
	PID uint32
	// LastEventAt is the commit time of the last event before LSN, or zero if that is not known.
	LastEventAt time.Time
	// Batches are appended to the delivery log.
	Batches   []*checkpoint.Batch
	Positions *PositionsUpdate
}

// WriteCheckpoint stores c in one transaction.
//
// The checkpoint moves only while c.PID holds the slot, because after a failover
// the pool reaches a server on which c.LSN means something else. The commit is flushed locally
// and waits for no synchronous standby, which could be this relay. Call DB.AwaitStandbys
// before confirming c.LSN: a standby must have the commit before it has the slot's position.
func (s Store) WriteCheckpoint(ctx context.Context, c Checkpoint) error {
	if c.LSN == 0 && len(c.Batches) == 0 && c.Positions == nil {
		return nil
	}
	// A pipeline is one transaction until its Sync.
	var rowCounts []int64
	err := s.DB.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		statements := conn.Conn().PgConn().StartPipeline(ctx)
		err = s.sendCheckpoint(statements, c)
		for err == nil {
			result, readErr := statements.GetResults()
			reader, isStatement := result.(*pgconn.ResultReader)
			if err = readErr; err != nil || !isStatement {
				break
			}
			var tag pgconn.CommandTag
			tag, err = reader.Close()
			rowCounts = append(rowCounts, tag.RowsAffected())
		}
		return cmp.Or(err, statements.Close())
	})
	if err != nil {
		return err
	}
	if c.Positions != nil {
		c.Positions.Applied = rowCounts[1+len(c.Batches)] > 0
	}
	switch last := rowCounts[len(rowCounts)-1]; {
	case c.LSN != 0 && last == 0:
		return ErrNotHolder
	case c.LSN != 0 && last == 1:
		return ErrNoRow
	}
	return nil
}

func (s Store) sendCheckpoint(statements *pgconn.Pipeline, c Checkpoint) error {
	statements.SendQueryParams(`SELECT set_config('synchronous_commit', 'local', true)`, nil, nil, nil, nil)
	for i, b := range c.Batches {
		// One batch at a time, or the write buffer would grow to hold them all.
		if i > 0 {
			if err := statements.Flush(); err != nil {
				return err
			}
		}
		s.queueAppend(statements, b)
	}
	// The statements that lock a row go last, in the message that also commits.
	if c.Positions != nil {
		s.queuePositions(statements, c.Positions)
	}
	if c.LSN != 0 {
		assignments := fmt.Sprintf("%s = greatest(%[1]s, $2::pg_lsn)", s.checkpointColumn())
		params := [][]byte{[]byte(s.Slot), []byte(c.LSN.String()), formatInt(int64(c.PID))}
		if s.Format > 1 && !c.LastEventAt.IsZero() {
			assignments += ", last_event_at = greatest(last_event_at, $4::timestamptz)"
			params = append(params, c.LastEventAt.UTC().AppendFormat(nil, time.RFC3339Nano))
		}
		statements.SendQueryParams(`
			WITH held AS (SELECT FROM pg_replication_slots WHERE slot_name = $1::text AND active_pid = $3::int),
			raised AS (UPDATE walpost.slots SET `+assignments+` FROM held WHERE slot = $1 RETURNING slot)
			SELECT FROM held UNION ALL SELECT FROM raised`, params, nil, nil, nil)
	}
	return statements.Sync()
}

// IsUnwritable reports whether WriteCheckpoint failed because the schema cannot be written
// until an operator acts, as opposed to an outage or a lock.
func IsUnwritable(err error) bool {
	return errors.Is(err, ErrNoRow) || slices.ContainsFunc([]string{
		replication.CodeReadOnly, replication.CodeInsufficientPrivilege, replication.CodeUndefinedTable, replication.CodeDiskFull,
	}, func(code string) bool { return replication.HasCode(err, code) })
}

// queueAppend passes the arrays as they were built, so no id is converted or allocated again.
func (s Store) queueAppend(statements *pgconn.Pipeline, b *checkpoint.Batch) {
	statements.SendQueryParams(`
		INSERT INTO walpost.deliveries (slot, kind, outbox, id_type, lsn, row_time, row_count, ids, xids, checksums)
		VALUES ($1, '`+kindDelivered+`', $2, $3, coalesce(nullif($4::pg_lsn, '0/0'), `+s.DB.FormatWALPosition(replication.WALWritten)+`),
		        coalesce(to_timestamp(nullif($5::int8, 0)), now()), $6, $7, $8, $9)`,
		[][]byte{
			[]byte(s.Slot), formatInt(int64(b.Outbox)), formatInt(int64(b.IDType)), []byte(b.LSN.String()), formatInt(b.Time), formatInt(int64(b.Count)),
			encodeArray(pgtype.TextOID, b.Count, b.IDs), encodeArray(pgtype.XIDOID, b.Count, b.XIDs), encodeArray(pgtype.Int4OID, b.Count, b.Checksums),
		}, nil, []int16{6: pgtype.BinaryFormatCode, 7: pgtype.BinaryFormatCode, 8: pgtype.BinaryFormatCode}, nil)
}

func formatInt(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

// encodeArray fills in the header of one of a Batch's arrays: one dimension, no NULLs, counted from 1.
func encodeArray(elementType uint32, count int, array []byte) []byte {
	for i, field := range [checkpoint.ArrayHeaderBytes / 4]uint32{1, 0, elementType, uint32(count), 1} {
		binary.BigEndian.PutUint32(array[4*i:], field)
	}
	return array
}
