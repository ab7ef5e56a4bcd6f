package checkpoint

import (
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
)

const segmentBytes = 16 << 20

func newSchedule(now time.Time, lsn pglogrepl.LSN) *Schedule {
	s := &Schedule{SegmentBytes: segmentBytes}
	s.Record(now, lsn, true)
	return s
}

func TestIdleRelaysStopTriggeringEachOther(t *testing.T) {
	// Each checkpoint is followed by its own WAL and by that of 30 other relays.
	const walPerRound = 31 * 2000
	start, lsn := time.Unix(0, 0), pglogrepl.LSN(segmentBytes)
	now, s, writeCount := start, newSchedule(start, lsn), 0
	for ; writeCount < 100; writeCount++ {
		lsn += walPerRound
		delay, needed := s.Delay(now, lsn, false)
		if !needed {
			break
		}
		now = now.Add(delay)
		s.Record(now, lsn, false)
	}
	if elapsed := now.Sub(start); writeCount != 10 || elapsed < time.Minute {
		t.Errorf("%d checkpoints in %s, expected 10 over more than a minute", writeCount, elapsed)
	}
}

func TestActivityEndsTheIdleState(t *testing.T) {
	const stored = segmentBytes + 5000
	for name, c := range map[string]struct {
		lsn                 pglogrepl.LSN
		hasEvents, expected bool
	}{
		"nothing":                         {lsn: stored},
		"a little WAL":                    {lsn: stored + 100_000},
		"a segment switch":                {lsn: 2 * segmentBytes},
		"an event":                        {lsn: stored + 100, hasEvents: true, expected: true},
		"a released dead letter":          {lsn: stored, hasEvents: true, expected: true},
		"a megabyte of WAL":               {lsn: stored + activeBytes, expected: true},
		"a megabyte in the next segment":  {lsn: 2*segmentBytes + activeBytes, expected: true},
		"a whole segment of WAL, or more": {lsn: 3 * segmentBytes, expected: true},
	} {
		now := time.Unix(0, 0)
		s := newSchedule(now, stored)
		for range 10 {
			s.Record(now, stored, false)
		}
		if delay, needed := s.Delay(now, c.lsn, c.hasEvents); needed != c.expected || needed && delay != MinInterval {
			t.Errorf("%s: needed is %t after %s, expected %t", name, needed, delay, c.expected)
		}
	}
}
