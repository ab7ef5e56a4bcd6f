package deadletter

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

	"github.com/walpost/walpost/replication"
)

// insert stores letters so that they survive a crash and a failover. Ones that are
// there already, resolved or not, stay as they are. If there is none, isAllNew is set and
// each letter has its ID.
func (s *Store) insert(ctx context.Context, era int, letters []*unstored) (isAllNew bool, err error) {
	// In parts, because pgx keeps several copies of a batch.
	const partBytes = 512 << 10
	var inserts errgroup.Group
	// Rows read from the table have no position, so their ids must ascend.
	if inserts.SetLimit(maxConcurrentWrites); letters[0].Envelope.Position.LSN == 0 {
		inserts.SetLimit(1)
	}
	var hasConflict, hasFailed atomic.Bool
	for len(letters) > 0 {
		count := 0
		for cost := 0; count < len(letters) && cost < partBytes; count++ {
			cost += letters[count].cost
		}
		part := letters[:count]
		letters = letters[count:]
		inserts.Go(func() error {
			if hasFailed.Load() {
				return nil
			}
			// ON CONFLICT adds half to the cost of an insert, and a conflict is rare.
			err := s.insertPart(ctx, era, part, "")
			if replication.HasCode(err, uniqueViolation) {
				hasConflict.Store(true)
				err = s.insertPart(ctx, era, part, "ON CONFLICT DO NOTHING")
			}
			if err != nil {
				hasFailed.Store(true)
			}
			return err
		})
	}
	if err := inserts.Wait(); err != nil {
		return false, err
	}
	return !hasConflict.Load(), s.DB.AwaitStandbys(ctx)
}

const uniqueViolation = "23505"

// insertPart stores letters in one transaction. Their IDs are valid only if conflictSQL is empty.
func (s *Store) insertPart(ctx context.Context, era int, letters []*unstored, conflictSQL string) error {
	last := letters[len(letters)-1] // only the last letter of a part can be large
	batch := &pgx.Batch{}
	// Only "off" would be too weak; anything else is the DBA's choice.
	batch.Queue(`SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`)
	s.queueForgetDelivered(batch, letters)
	for len(letters) > 0 {
		count := 1
		for count < len(letters) && letters[count].Envelope.Relation == letters[0].Envelope.Relation {
			count++
		}
		inserted := letters[:count]
		letters = letters[count:]
		s.queueInsert(batch, era, inserted, conflictSQL).QueryRow(func(row pgx.Row) error {
			var ids []int64
			err := row.Scan(&ids)
			for i, id := range ids {
				inserted[i].ID = id
			}
			return err
		})
	}
	return s.sendInserts(ctx, batch, last)
}

// queueForgetDelivered deletes the delivered letters of rows that were read from the table
// again. They would conflict with the new letters, whose events would then never be sent.
func (s *Store) queueForgetDelivered(batch *pgx.Batch, letters []*unstored) {
	if letters[0].Envelope.Position.LSN == 0 {
		batch.Queue(`
			DELETE FROM walpost.dead_letters WHERE state = 'delivered' AND id = ANY (array(
				SELECT (SELECT id FROM walpost.dead_letters WHERE slot = $1 AND lsn = '0/0' AND ordinal = 0 AND digest = d) FROM unnest($2::bytea[]) d))`,
			s.Slot, column(letters, func(l *unstored) []byte { return l.identity.digest[:] }))
	}
}

// queueInsert adds one statement for letters of one relation: starting a statement costs
// Postgres more than storing a row. The unnests of a select list advance together.
// The statement returns the new ids, which ascend in the order of letters.
func (s *Store) queueInsert(batch *pgx.Batch, era int, letters []*unstored, conflictSQL string) *pgx.QueuedQuery {
	relation := letters[0].Envelope.Relation
	layout, _ := json.Marshal(relation) // strings and numbers always encode
	args := []any{s.Slot, era, string(layout),
		column(letters, func(l *unstored) string { return l.Envelope.Position.LSN.String() }),
		column(letters, func(l *unstored) int64 { return int64(l.Envelope.Position.Ordinal) }),
		column(letters, func(l *unstored) []byte { return l.identity.digest[:] }),
		column(letters, func(l *unstored) string { return string(l.State) }),
		column(letters, func(l *unstored) string { return l.Reason }),
		column(letters, func(l *unstored) []byte { return l.EventID }),
		column(letters, func(l *unstored) pgtype.Text { return pgtype.Text{String: l.Topic, Valid: l.Topic != ""} }),
		column(letters, func(l *unstored) []byte { return l.Key }),
		column(letters, func(l *unstored) int { return rowBytes(&l.Envelope) }),
		column(letters, func(l *unstored) time.Time { return l.Envelope.CommitTime }),
	}
	var values []string
	for i := range relation.Columns {
		args = append(args, column(letters, func(l *unstored) []byte { return l.getInsertedValue(i) }))
		values = append(values, fmt.Sprintf("unnest($%d::bytea[])", len(args)))
	}
	return batch.Queue(`
		WITH inserted AS (INSERT INTO walpost.dead_letters (slot, era, relation, lsn, ordinal, digest, state, reason, event_id, topic, key, row_bytes, committed_at, row_values)
		SELECT $1, $2, (SELECT $3::text::jsonb), unnest($4::text[])::pg_lsn, unnest($5::bigint[]), unnest($6::bytea[]), unnest($7::text[]), unnest($8::text[]),
			unnest($9::bytea[]), unnest($10::text[]), unnest($11::bytea[]), unnest($12::int[]), unnest($13::timestamptz[]),
			ARRAY[`+strings.Join(values, ", ")+`]::bytea[]
		`+conflictSQL+` RETURNING id)
		SELECT array(SELECT id FROM inserted ORDER BY id)`, args...)
}

func column[T string | []byte | int | int64 | pgtype.Text | time.Time](letters []*unstored, of func(*unstored) T) []T {
	values := make([]T, len(letters))
	for i, l := range letters {
		values[i] = of(l)
	}
	return values
}
