// Package checker compares the events that committed with the records that a
// consumer read. It imports only the standard library, so that no mistake of the
// relay can be repeated here and cancel out.
package checker

import (
	"fmt"
	"hash/maphash"
	"strconv"
)

// Place is a partition of a topic.
type Place struct {
	Topic     string
	Partition int32
}

// Digest stands for a key and a payload, so that millions of events fit in memory.
type Digest uint64

var digestSeed = maphash.MakeSeed()

// DigestOf tells a nil key from an empty one, as Kafka does.
func DigestOf(key, payload []byte) Digest {
	type content struct {
		keyless      bool
		key, payload uint64
	}
	return Digest(maphash.Comparable(digestSeed, content{key == nil, maphash.Bytes(digestSeed, key), maphash.Bytes(digestSeed, payload)}))
}

// Event is a committed row, and the place where it belongs.
type Event struct {
	ID int64
	Place
	Digest Digest
}

// Record is what a consumer read. ID is the text of its id header.
type Record struct {
	ID string
	Place
	Offset int64
	Digest Digest
}

// Checker judges one history.
type Checker struct {
	// committed is in commit order, so an index into it is an event's rank.
	committed []Event
	rankOf    map[int64]int
	seen      []bool
	// latest is the highest rank among each partition's first occurrences so far.
	latest map[Place]int
	tally  Tally
}

// New takes every committed event, in commit order. Their ids must differ.
func New(committed []Event) *Checker {
	c := &Checker{
		committed: committed,
		rankOf:    make(map[int64]int, len(committed)),
		seen:      make([]bool, len(committed)),
		latest:    map[Place]int{},
		tally:     Tally{Committed: len(committed)},
	}
	for rank, event := range committed {
		c.rankOf[event.ID] = rank
	}
	return c
}

// Observe takes the next record of its partition. Partitions may interleave freely.
func (c *Checker) Observe(r Record) {
	c.tally.Read++
	id, err := strconv.ParseInt(r.ID, 10, 64)
	rank, known := c.rankOf[id]
	if err != nil || !known {
		c.tally.Invented.add(r.String)
		return
	}
	// Every copy is inspected: a consumer may act on any of them.
	event := c.committed[rank]
	if r.Place != event.Place {
		c.tally.Misplaced.add(func() string { return fmt.Sprintf("%s belongs in %s/%d", r, event.Topic, event.Partition) })
	}
	if r.Digest != event.Digest {
		c.tally.Altered.add(r.String)
	}
	if c.seen[rank] {
		c.tally.Duplicates++
		return
	}
	c.seen[rank] = true
	if latest := c.latest[r.Place]; rank < latest {
		c.tally.OutOfOrder.add(func() string {
			return fmt.Sprintf("%s follows event %d, which committed later", r, c.committed[latest].ID)
		})
		return
	}
	c.latest[r.Place] = rank
}

// Tally counts as lost whatever has not been observed by now.
func (c *Checker) Tally() Tally {
	tally := c.tally
	for rank, seen := range c.seen {
		if !seen {
			event := c.committed[rank]
			tally.Lost.add(func() string {
				return fmt.Sprintf("event %d of %s/%d, number %d in commit order", event.ID, event.Topic, event.Partition, rank+1)
			})
		}
	}
	return tally
}

func (r Record) String() string {
	return fmt.Sprintf("event %q at %s/%d offset %d", r.ID, r.Topic, r.Partition, r.Offset)
}
