package sink

import "slices"

// minTransactionBytes is the initial and the lowest limit on a transaction's records. They fit
// in one request to each broker, so such a transaction never waits for a throttle time.
const minTransactionBytes = 64 << 10

// Delays of up to transactionTimeout / tolerableThrottleDivisor do not count as throttling. Under a quota on requests, smaller
// transactions cost more for each byte, so shrinking at every delay would only cause more.
const tolerableThrottleDivisor = 20

// transactionSizer limits transactions to a size that a produce quota lets through before
// they time out. It is guarded by Producer.mu.
type transactionSizer struct {
	limit int64
	// wasLimited is set if the records of the last limitCut call exceeded limit.
	wasLimited bool
	// boundaries are the uncommitted cuts at which a limited transaction can end, in order.
	// At most minTransactionBytes or a single record lie between two of them.
	boundaries []cut
	// boundaryBytes is cut.bytes of the last boundary that was added.
	boundaryBytes int64
}

// addRecord is called for each enqueued record, with the cut before it.
func (s *transactionSizer) addRecord(before cut, size int) {
	if before.bytes > s.boundaryBytes && before.bytes+int64(size)-s.boundaryBytes > minTransactionBytes {
		s.boundaries, s.boundaryBytes = append(s.boundaries, before), before.bytes
	}
}

// limitCut returns end, or an earlier cut if the records from committed to end exceed the limit.
func (s *transactionSizer) limitCut(committed, end cut) cut {
	if s.wasLimited = end.bytes-committed.bytes > s.limit; !s.wasLimited {
		return end
	}
	limited, found := end, false
	for _, boundary := range s.boundaries {
		if boundary.order >= end.order || found && boundary.bytes-committed.bytes > s.limit {
			break
		}
		if boundary.order > committed.order {
			limited, found = boundary, true
		}
	}
	return limited
}

// adjustLimit follows the commit of the records from start to end. Kafka allows a burst of about
// 10 s of a quota, so 1.5 times an unthrottled transaction takes well under transactionTimeout.
func (s *transactionSizer) adjustLimit(start, end cut, wasThrottled bool) {
	if size := end.bytes - start.bytes; wasThrottled {
		s.limit = max(minTransactionBytes, min(s.limit, size)/2)
	} else if s.wasLimited {
		s.limit += s.limit / 2
	}
	s.boundaries = slices.DeleteFunc(s.boundaries, func(boundary cut) bool { return boundary.order <= end.order })
}
