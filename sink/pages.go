package sink

import (
	"math/bits"
	"slices"
)

// pages holds the bytes of one partition's records, end to end in the order of its
// queue. Writing and encoding then walk through memory, where scattered records would
// miss the cache once each. It is guarded by Producer.mu.
type pages struct {
	held []page
	// used is how much of them records have taken.
	used int
}

type page struct {
	// bytes is what records have taken; the rest of its capacity is free.
	bytes []byte
	// last is the order of its last record.
	last uint64
}

const (
	fullPage = 16 << 10
	// A new page for a larger record has just its size, so that no page ends in much waste.
	largestShared = fullPage / 8
)

// take returns room for the partition's next record. A new page is no larger than what
// the partition holds already, so that many quiet partitions stay small.
func (p *pages) take(from *spares, size int, order uint64) []byte {
	if n := len(p.held); n == 0 || cap(p.held[n-1].bytes)-len(p.held[n-1].bytes) < size {
		want := size
		if size <= largestShared {
			want = max(size, min(1<<bits.Len(uint(p.used))/2, fullPage))
		}
		p.held = append(p.held, page{bytes: from.page(want)})
	}
	open := &p.held[len(p.held)-1]
	start := len(open.bytes)
	open.bytes, open.last = open.bytes[:start+size], order
	p.used += size
	return open.bytes[start : start : start+size]
}

// release gives back the pages whose records all come before order.
func (p *pages) release(to *spares, order uint64) {
	n := 0
	for ; n < len(p.held) && p.held[n].last < order; n++ {
		p.used -= len(p.held[n].bytes)
		to.keepPage(p.held[n].bytes)
	}
	p.held = slices.Delete(p.held, 0, n)
}

// abandon leaves the pages to the collector. Records that leave the queue unstored may
// still be read, by a request under way or from another partition's queue.
func (p *pages) abandon() { *p = pages{} }
