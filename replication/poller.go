package replication

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Buckets is how many parts the keys of a polled table are split into. A bucket has
// one poller at a time, which holds the advisory lock of that number.
const Buckets = 16

// slowQuery frees a poller from a dead link, and leaves room to sort a backlog.
const slowQuery = time.Minute

// Poller is a member of a slot name's group, with the buckets that it holds.
type Poller struct {
	*Member
	held []int32
}

// Hold gives up all other buckets, takes those of these that are free, and reports
// whether it has them all.
func (p *Poller) Hold(ctx context.Context, buckets []int32) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, p.db.conf.Timeout)
	defer cancel()
	err := p.conn.QueryRow(ctx, `
		SELECT array(SELECT b FROM generate_series(0, $4 - 1) b WHERE CASE
			WHEN b = ANY ($2::int[]) AND b = ANY ($3::int[]) THEN true
			WHEN b = ANY ($2::int[]) THEN NOT pg_advisory_unlock($1, b)
			WHEN b = ANY ($3::int[]) THEN pg_try_advisory_lock($1, b) END)`, p.space, p.held, buckets, Buckets).Scan(&p.held)
	if err != nil {
		return false, fmt.Errorf("take a share of the outbox: %w", err)
	}
	return slices.Equal(p.held, buckets), nil
}
