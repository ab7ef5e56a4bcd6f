package checkpoint

import (
	"time"

	"github.com/jackc/pglogrepl"
)

const (
	// MinInterval is the time between two stored checkpoints while events flow.
	MinInterval = 200 * time.Millisecond
	// maxInterval is the last interval of an idle relay. It allows for two of the records
	// that Postgres writes every 15 seconds, and that let a slot release WAL.
	maxInterval = 512 * MinInterval
	// activeBytes is the WAL without events that counts as activity. It is far above what
	// the checkpoints of all the relays of a server write, so they do not trigger each other.
	activeBytes = 1 << 20
)

// Schedule decides when to store a checkpoint. Storing one writes WAL, which moves the
// confirmable LSN again. So without activity the interval doubles, and then writes stop.
type Schedule struct {
	// SegmentBytes is the server's wal_segment_size.
	SegmentBytes uint64

	storedLSN pglogrepl.LSN
	storedAt  time.Time
	// idleWrites counts the checkpoints stored since the last activity.
	idleWrites int
}

// Delay returns how long to wait before storing lsn, and false if it need not be stored.
// hasEvents says that events were delivered since the last checkpoint.
func (s *Schedule) Delay(now time.Time, lsn pglogrepl.LSN, hasEvents bool) (time.Duration, bool) {
	if s.isActive(lsn, hasEvents) {
		return s.storedAt.Add(MinInterval).Sub(now), true
	}
	interval := MinInterval << s.idleWrites
	return s.storedAt.Add(interval).Sub(now), lsn > s.storedLSN && interval <= maxInterval
}

// Record notes a checkpoint that was stored at the given time.
func (s *Schedule) Record(now time.Time, lsn pglogrepl.LSN, hasEvents bool) {
	if s.idleWrites++; s.isActive(lsn, hasEvents) {
		s.idleWrites = 0
	}
	s.storedLSN, s.storedAt = lsn, now
}

func (s *Schedule) isActive(lsn pglogrepl.LSN, hasEvents bool) bool {
	from, to := uint64(s.storedLSN), uint64(max(lsn, s.storedLSN))
	// archive_timeout pads a segment after any write. Counting the padding would answer
	// each segment switch with a checkpoint, and so cause the next switch.
	if to/s.SegmentBytes == from/s.SegmentBytes+1 {
		from = to - to%s.SegmentBytes - 1
	}
	return hasEvents || to-from >= activeBytes
}
