package verify

import (
	"context"
	"math"
)

// candidate is a row and what has been seen of its event.
type candidate struct {
	entry
	copies int32
	// twin is the index of an earlier row with the same topic and id, or -1.
	twin            int32
	queued, altered bool
}

// bucket is one bucket's rows. They were written first, so all are here before any record.
type bucket struct {
	rows    []candidate
	byEvent map[[2]uint64]int32
}

// match classes the rows that Kafka has or is yet to get, and passes the others on to explain.
func (a *audit) match(ctx context.Context) error {
	b := bucket{byEvent: map[[2]uint64]int32{}, rows: make([]candidate, 0, a.report.Rows/buckets*21/20)}
	for i := range buckets {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		b.rows = b.rows[:0]
		clear(b.byEvent)
		if err := a.events.read(i, func(e *entry) error { return a.meet(&b, e) }); err != nil {
			return err
		}
		for i := range b.rows {
			if err := a.judge(&b.rows[i]); err != nil {
				return err
			}
		}
		if err := a.flushRecorded(ctx, 1<<20); err != nil {
			return err
		}
	}
	return a.flushRecorded(ctx, 0)
}

func (a *audit) flushRecorded(ctx context.Context, minBytes int) error {
	if a.recorder == nil {
		return nil
	}
	return a.recorder.flush(ctx, minBytes)
}

func (a *audit) meet(b *bucket, e *entry) error {
	last, known := b.byEvent[e.event]
	if !known {
		last = -1
	}
	switch e.kind {
	case unbuiltRow:
		if a.isLetter(e) {
			a.count(&a.report.DeadLettered, e)
		} else {
			a.count(&a.report.Unbuildable, e)
		}
	case row, unsentRow:
		b.byEvent[e.event] = int32(len(b.rows))
		b.rows = append(b.rows, candidate{entry: *e, twin: last, queued: e.kind == unsentRow})
	case queued:
		for i := last; i >= 0; i = b.rows[i].twin {
			b.rows[i].queued = true
		}
	case stored:
		owner := b.credit(last, e)
		if owner != nil {
			p := &a.topics[e.topic].partitions[e.partition]
			p.firstXID = min(p.firstXID, owner.xid)
		}
		return a.addSuccessor(e, owner)
	}
	return nil
}

// credit gives a record to the row that it equals. Among rows that share an id it picks
// the one with the fewest copies; if it equals none, they all count as altered.
func (b *bucket) credit(last int32, record *entry) (owner *candidate) {
	for i := last; i >= 0; i = b.rows[i].twin {
		c := &b.rows[i]
		if c.content == record.content && (c.stamp == 0 || c.stamp == record.stamp) && (owner == nil || c.copies < owner.copies) {
			owner = c
		}
	}
	if owner != nil {
		owner.copies++
		return owner
	}
	for i := last; i >= 0; i = b.rows[i].twin {
		b.rows[i].altered, owner = true, &b.rows[i]
	}
	return owner
}

func (a *audit) judge(c *candidate) error {
	switch {
	case c.altered:
		a.topics[c.topic].Altered++
		a.count(&a.report.Altered, &c.entry)
	case c.copies > 0:
		if len(c.logged) > 0 {
			a.recorder.addRow(c.logged)
			a.report.Recorded++
		}
		if a.report.Matched++; c.copies > 1 {
			a.count(&a.report.Duplicate, &c.entry)
		}
	case a.isLetter(&c.entry):
		a.count(&a.report.DeadLettered, &c.entry)
	case c.queued || c.xid >= a.unsureFrom:
		a.count(&a.report.InFlight, &c.entry)
	case !a.topics[c.topic].Compacted:
		// By event, or one busy key would fill a bucket.
		return a.lanes.add(c.event[0], &c.entry)
	default:
		// A tombstone takes the earlier events of its key, and in time itself.
		if c.tombstone {
			if err := a.addSuccessor(&c.entry, c); err != nil {
				return err
			}
		}
		return a.lanes.add(c.lane, &c.entry)
	}
	return nil
}

// addSuccessor notes a record that compaction may have kept in place of others of its
// key. It is as late as its row if it has one, and else as its own timestamp.
func (a *audit) addSuccessor(record *entry, owner *candidate) error {
	if !a.topics[record.topic].Compacted {
		return nil
	}
	e := entry{kind: stored, fingerprint: record.fingerprint, at: record.at, xid: math.MinInt32}
	if owner != nil {
		e.at, e.xid = owner.at, owner.xid
	}
	return a.lanes.add(e.lane, &e)
}

func (a *audit) isLetter(e *entry) bool { return a.letters.Has(a.topics[e.topic].Name, e.id) }

func (a *audit) count(f *Finding, e *entry) {
	if f.Count++; len(f.Examples) < a.opts.Examples {
		f.Examples = append(f.Examples, Example{Topic: a.topics[e.topic].Name, ID: string(e.id)})
	}
}
