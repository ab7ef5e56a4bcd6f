package deadletter

import (
	"context"
	"fmt"
)

// Summary is what waits in the table.
type Summary struct {
	Dead, Parked int
	// Requested counts the retries and discards not yet carried out.
	Requested    int
	ParkedTopics []string
}

// Open returns the number of unresolved letters.
func (s Summary) Open() int { return s.Dead + s.Parked + s.Requested }

// Summary counts the open letters.
func (s *Store) Summary(ctx context.Context) (sum Summary, err error) {
	err = s.DB.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE state = 'dead'), count(*) FILTER (WHERE state = 'parked'),
		       count(*) FILTER (WHERE state IN ('retry', 'discard')),
		       coalesce((SELECT parked_topics FROM walpost.slots WHERE slot = $1), '{}')
		FROM walpost.dead_letters WHERE slot = $1 AND resolved_at IS NULL`, s.Slot,
	).Scan(&sum.Dead, &sum.Parked, &sum.Requested, &sum.ParkedTopics)
	if err != nil {
		return sum, fmt.Errorf("count dead letters: %w", err)
	}
	return sum, nil
}

// IsInUse reports whether a letter is open or a topic is parked. It reads at most one letter.
func (s *Store) IsInUse(ctx context.Context) (isInUse bool, err error) {
	err = s.DB.QueryRow(ctx, `
		SELECT (SELECT min(era) FROM walpost.dead_letters WHERE slot = $1 AND resolved_at IS NULL) IS NOT NULL
		    OR EXISTS (SELECT FROM walpost.slots WHERE slot = $1 AND parked_topics <> '{}')`, s.Slot).Scan(&isInUse)
	if err != nil {
		return false, fmt.Errorf("look for open dead letters: %w", err)
	}
	return isInUse, nil
}

// Selection picks open letters. Its zero value picks them all.
type Selection struct {
	IDs   []int64
	Topic string
	// State limits the selection to one state, if set.
	State State
}

const selected = `slot = $1 AND resolved_at IS NULL AND ($2::int8[] IS NULL OR id = ANY ($2)) AND ($3 = '' OR topic = $3) AND ($4 = '' OR state = $4)`

// List returns the first selected letters in order, without their rows.
func (s *Store) List(ctx context.Context, sel Selection, limit int) ([]*Letter, error) {
	return s.query(ctx, `SELECT `+letterColumns+`, NULL::bytea[] FROM walpost.dead_letters WHERE `+selected+` ORDER BY `+letterOrder+` LIMIT $5`,
		sel.IDs, sel.Topic, string(sel.State), limit)
}

// Get returns one letter, or nil. A resolved one has no values.
func (s *Store) Get(ctx context.Context, id int64) (*Letter, error) {
	letters, err := s.query(ctx, `SELECT `+letterColumns+`, row_values FROM walpost.dead_letters WHERE slot = $1 AND id = $2`, id)
	if len(letters) == 0 {
		return nil, err
	}
	return letters[0], nil
}

// IDs returns the selected letters, so that a request covers exactly what was confirmed.
func (s *Store) IDs(ctx context.Context, sel Selection) (ids []int64, err error) {
	err = s.DB.QueryRow(ctx, `SELECT array(SELECT id FROM walpost.dead_letters WHERE `+selected+` ORDER BY id)`,
		s.Slot, sel.IDs, sel.Topic, string(sel.State)).Scan(&ids)
	return ids, err
}

// Request marks open letters for Retry or Discard. The slot's holder carries it out.
func (s *Store) Request(ctx context.Context, ids []int64, request State) error {
	_, err := s.DB.Exec(ctx, `UPDATE walpost.dead_letters SET state = $3 WHERE slot = $1 AND id = ANY ($2) AND resolved_at IS NULL`,
		s.Slot, ids, string(request))
	return err
}

// SetParked starts or ends the diversion of a topic. It reports false if the slot has no row.
func (s *Store) SetParked(ctx context.Context, topic string, parked bool) (bool, error) {
	tag, err := s.DB.Exec(ctx, `
		UPDATE walpost.slots SET parked_topics = array_remove(parked_topics, $2) || CASE WHEN $3 THEN ARRAY[$2::text] END WHERE slot = $1`,
		s.Slot, topic, parked)
	return tag.RowsAffected() > 0, err
}
