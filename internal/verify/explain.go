package verify

import (
	"context"
	"math"
	"time"
)

// latest returns the last microsecond that a record's timestamp, in milliseconds, can stand for.
func latest(timestamp time.Time) int64 { return timestamp.UnixMicro() + 999 }

// successor is the latest that a compacted topic holds for a key.
type successor struct {
	at  int64
	xid int32
	// rowless is set if some record of the key has no row, and so no transaction to compare.
	rowless bool
}

// replaces takes either clock's word, since neither follows commit order exactly. Where
// both tie, the table cannot tell which event was the later.
func (s successor) replaces(e *entry) bool {
	if e.at == noTime {
		return s.xid >= e.xid || s.rowless
	}
	return s.xid > e.xid || s.at > e.at || s.xid == e.xid && s.at == e.at
}

// explain tells the rows that Kafka has rightly let go from the missing ones.
func (a *audit) explain(ctx context.Context) error {
	for i := range buckets {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		successors, err := a.successors(i)
		if err != nil {
			return err
		}
		err = a.lanes.read(i, func(e *entry) error {
			switch s, found := successors[e.lane]; {
			case e.kind != row:
			case found && s.replaces(e):
				a.count(&a.report.Compacted, e)
			case a.expired(e):
				a.count(&a.report.PastRetention, e)
			default:
				a.topics[e.topic].Missing++
				a.count(&a.report.Missing, e)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *audit) successors(bucket int) (map[uint64]successor, error) {
	found := map[uint64]successor{}
	return found, a.lanes.read(bucket, func(e *entry) error {
		if e.kind == stored {
			s, known := found[e.lane]
			if !known {
				s = successor{at: e.at, xid: e.xid}
			}
			found[e.lane] = successor{at: max(s.at, e.at), xid: max(s.xid, e.xid), rowless: s.rowless || e.xid == math.MinInt32}
		}
		return nil
	})
}

// mayDelete reports whether the topic's retention lets a row of this time go.
func (t *topic) mayDelete(at int64) bool {
	return t.SizeLimited || t.Retention > 0 && (at == noTime || time.Since(time.UnixMicro(at)) >= t.Retention)
}

// expired reports whether retention may have taken the row, and it is older than all that
// its trimmed partition still has.
func (a *audit) expired(e *entry) bool {
	t := a.topics[e.topic]
	if int(e.partition) >= len(t.partitions) || !t.partitions[e.partition].Trimmed || !t.mayDelete(e.at) {
		return false
	}
	switch p := t.partitions[e.partition]; {
	case p.Oldest.IsZero():
		return true
	case e.at != noTime:
		return e.at <= latest(p.Oldest)
	default:
		return e.xid <= p.firstXID
	}
}
