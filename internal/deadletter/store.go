package deadletter

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// Store is one slot's part of walpost.dead_letters. This file has the holder's
// statements but for insert, and requests.go the operator's.
type Store struct {
	store.Store
	// layouts gives equal relations one pointer, so that they are bound once.
	layouts map[string]*decoder.Relation
}

// NewStore returns a Store for use by one goroutine.
func NewStore(s store.Store) *Store {
	return &Store{Store: s, layouts: map[string]*decoder.Relation{}}
}

// Letters are ordered as their events were, not as they were stored: the sink can
// refuse an event after a later one has been parked. Rows read from the table have no
// position, but each has its own time of reading.
const (
	letterOrder   = `era, lsn, ordinal, committed_at, id`
	letterColumns = `id, state, reason, event_id, coalesce(topic, ''), key, relation::text, lsn::text, ordinal, committed_at, created_at`
)

// query runs a SELECT of letterColumns and the row's values, with the slot as $1.
func (s *Store) query(ctx context.Context, sql string, args ...any) ([]*Letter, error) {
	rows, _ := s.DB.Query(ctx, sql, append([]any{s.Slot}, args...)...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*Letter, error) {
		var l Letter
		var layout string
		env := &l.Envelope
		if err := row.Scan(&l.ID, &l.State, &l.Reason, &l.EventID, &l.Topic, &l.Key, &layout,
			&env.Position.LSN, &env.Position.Ordinal, &env.CommitTime, &l.Created, &env.Values); err != nil {
			return nil, err
		}
		return &l, s.completeEnvelope(&l, layout)
	})
}

// completeEnvelope sets the envelope's origin, and its relation from the JSON in layout.
func (s *Store) completeEnvelope(l *Letter, layout string) error {
	env := &l.Envelope
	if env.Position.LSN == 0 {
		env.Origin = decoder.Backfilled
	}
	if env.Relation = s.layouts[layout]; env.Relation == nil {
		env.Relation = &decoder.Relation{}
		if err := json.Unmarshal([]byte(layout), env.Relation); err != nil {
			return fmt.Errorf("dead letter %d: %w", l.ID, err)
		}
		s.layouts[layout] = env.Relation
	}
	return nil
}

// known returns the letters that may come again from a slot confirmed to from.
func (s *Store) known(ctx context.Context, from replication.LSN, withDelivered bool) (known []identity, err error) {
	var id identity
	var digest []byte
	rows, _ := s.DB.Query(ctx, `SELECT lsn::text, ordinal, digest FROM walpost.dead_letters WHERE slot = $1 AND lsn >= $2::text::pg_lsn AND ($3 OR state <> 'delivered')`,
		s.Slot, from.String(), withDelivered)
	_, err = pgx.ForEachRow(rows, []any{&id.position.LSN, &id.position.Ordinal, &digest}, func() error {
		copy(id.digest[:], digest)
		known = append(known, id)
		return nil
	})
	return known, err
}

// readIndex reads all open letters. One with a discard request counts as dead until that is carried out.
func (s *Store) readIndex(ctx context.Context) (*index, error) {
	loaded := newIndex()
	var order sortKey
	var lsn, key []byte
	var committed time.Time
	var topic string
	var rowBytes int
	var isDead bool
	rows, _ := s.DB.Query(ctx, `
		SELECT id, era, pg_lsn_send(lsn), ordinal, committed_at, coalesce(topic, ''), key, row_bytes, state NOT IN ('parked', 'retry')
		FROM walpost.dead_letters WHERE slot = $1 AND resolved_at IS NULL`, s.Slot)
	_, err := pgx.ForEachRow(rows, []any{&order.id, &order.era, &lsn, &order.position.Ordinal, &committed, &topic, &key, &rowBytes, &isDead}, func() error {
		order.position.LSN, order.commitMicros = replication.LSN(binary.BigEndian.Uint64(lsn)), committed.UnixMicro()
		loaded.add(order, topic, key, rowBytes, isDead)
		return nil
	})
	return loaded, err
}

// readWave returns the letter of each entry, without its reason, or nil for one that is not to be sent.
func (s *Store) readWave(ctx context.Context, wave []*entry) ([]*Letter, error) {
	ids, indexByID := make([]int64, len(wave)), make(map[int64]int, len(wave))
	for i, e := range wave {
		ids[i], indexByID[e.id] = e.id, i
	}
	// Printing a relation costs more than the rest of its row. So it is NULL if it equals
	// the first letter's, which an additional first row holds.
	rows, _ := s.DB.Query(ctx, `
		WITH first AS MATERIALIZED (SELECT relation FROM walpost.dead_letters WHERE id = $2)
		SELECT 0::int8, relation::text, NULL::bytea, NULL::bytea, NULL::bytea[] FROM first
		UNION ALL
		SELECT id, CASE WHEN NOT record_image_eq(ROW(relation), ROW((SELECT relation FROM first))) THEN relation::text END, event_id, digest, row_values
		FROM walpost.dead_letters WHERE id = ANY ($1) AND state IN ('parked', 'retry')`, ids, ids[0])
	defer rows.Close()
	letters, layouts := make([]*Letter, len(wave)), make([]string, len(wave))
	var firstLayout string
	for rows.Next() {
		l := &Letter{State: Parked}
		var layout pgtype.Text
		var digest pgtype.DriverBytes
		if err := rows.Scan(&l.ID, &layout, &l.EventID, &digest, &l.Envelope.Values); err != nil {
			return nil, err
		}
		i, isLetter := indexByID[l.ID]
		if !isLetter {
			firstLayout = layout.String
			continue
		}
		e := wave[i]
		copy(l.identity.digest[:], digest)
		l.Topic, l.Key, l.Envelope.Position, l.Envelope.CommitTime = e.topic.name, e.key(), e.position, time.UnixMicro(e.commitMicros)
		letters[i], layouts[i] = l, layout.String
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	for i, l := range letters {
		if l == nil {
			continue
		}
		if err := s.completeEnvelope(l, cmp.Or(layouts[i], firstLayout)); err != nil {
			return nil, err
		}
	}
	return letters, nil
}

// revise stores each letter's state, lane and any new reason, unless the operator has discarded it meanwhile.
func (s *Store) revise(ctx context.Context, letters []*Letter) error {
	batch := &pgx.Batch{}
	for _, l := range letters {
		batch.Queue(`UPDATE walpost.dead_letters SET state = $2, reason = coalesce(nullif($3, ''), reason), topic = nullif($4, ''), key = $5
			WHERE id = $1 AND state IN ('parked', 'retry')`, l.ID, string(l.State), l.Reason, l.Topic, l.Key)
	}
	return s.DB.SendBatch(ctx, batch).Close()
}

// A resolved letter loses its row but stays for a while, so that redelivery cannot revive it.
const resolveSQL = `UPDATE walpost.dead_letters SET resolved_at = now(), row_values = NULL, row_bytes = 0, `

// maxConcurrentWrites is how many connections store or resolve a large number of letters.
// One backend's CPU would bound the rate.
const maxConcurrentWrites = 2

// markDelivered takes ids in the order of their acknowledgement. Its parts run concurrently but
// commit in that order, so after a crash the letters that are sent again are the last of each key.
// It also drops the relation's columns, which are most of what would remain of a letter.
func (s *Store) markDelivered(ctx context.Context, ids []int64) error {
	const minPartSize = 250
	// A frozen process must not keep the letters locked.
	const beginSQL = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'"
	updates, ctx := errgroup.WithContext(ctx)
	previousCommitted := make(chan struct{})
	close(previousCommitted)
	for part := range slices.Chunk(ids, max(minPartSize, len(ids)/maxConcurrentWrites+1)) {
		mayCommit, committed := previousCommitted, make(chan struct{})
		previousCommitted = committed
		updates.Go(func() error {
			err := pgx.BeginTxFunc(ctx, s.DB.Pool, pgx.TxOptions{BeginQuery: beginSQL}, func(tx pgx.Tx) error {
				const sql = resolveSQL + `state = 'delivered', relation = relation - 'columns' WHERE id = ANY ($1) AND state <> 'delivered'`
				if _, err := tx.Exec(ctx, sql, slices.Sorted(slices.Values(part))); err != nil {
					return err
				}
				select {
				case <-mayCommit:
					return nil
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			})
			if err == nil {
				close(committed)
			}
			return err
		})
	}
	return updates.Wait()
}

// openSQL narrows a search for requests. Format 1 has no index of them, and uses that of
// the open letters. In format 2 the condition would let the planner choose the larger index.
func (s *Store) openSQL() string {
	if s.Format == 1 {
		return " AND resolved_at IS NULL"
	}
	return ""
}

// readRequestState returns the parked topics, and whether any letter has a request.
func (s *Store) readRequestState(ctx context.Context) (parkedTopics []string, hasRequests bool, err error) {
	// With EXISTS, outdated statistics could make the planner expect an early match in a sequential scan.
	err = s.DB.QueryRow(ctx, `
		SELECT coalesce((SELECT parked_topics FROM walpost.slots WHERE slot = $1), '{}'),
		       (SELECT min(state) FROM walpost.dead_letters WHERE slot = $1 AND state IN ('retry', 'discard')`+s.openSQL()+`) IS NOT NULL`,
		s.Slot).Scan(&parkedTopics, &hasRequests)
	return parkedTopics, hasRequests, err
}

// takeRequests resolves the letters marked for discarding, except inFlightIDs, and parks
// those marked for a retry, so that no request is read twice.
func (s *Store) takeRequests(ctx context.Context, inFlightIDs []int64) (discardedIDs, retriedIDs []int64, err error) {
	err = s.DB.QueryRow(ctx, `
		WITH discarded AS (`+resolveSQL+`state = 'discarded' WHERE slot = $1 AND state = 'discard' AND id <> ALL ($2)`+s.openSQL()+` RETURNING id),
		retried AS (
			UPDATE walpost.dead_letters SET state = 'parked', reason = 'queued for a retry; the last attempt failed: ' || reason
			WHERE slot = $1 AND state = 'retry'`+s.openSQL()+` RETURNING id)
		SELECT array(SELECT id FROM discarded), array(SELECT id FROM retried)`, s.Slot, inFlightIDs).Scan(&discardedIDs, &retriedIDs)
	return discardedIDs, retriedIDs, err
}

// forget deletes old delivered letters that the slot can no longer send again, even
// after a crash has set it back. A discarded one stays, so that its row is never resent.
func (s *Store) forget(ctx context.Context) error {
	_, err := s.DB.Exec(ctx, `
		DELETE FROM walpost.dead_letters WHERE slot = $1 AND state = 'delivered' AND resolved_at < now() - interval '7 days'
		  AND (lsn = '0/0' OR lsn < (SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = $1::name))`, s.Slot)
	return err
}
