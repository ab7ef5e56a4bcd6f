package checkpoint

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
)

// Acker receives the tickets of acknowledged events.
type Acker interface {
	Ack(tickets []Ticket)
}

// Row identifies one outbox row in the delivery log.
type Row struct {
	// Outbox is the table's OID, and IDType that of the id column's type.
	Outbox, IDType uint32
	// ID is the id column's text.
	ID []byte
	// XID, or else Checksum, tells the row from another with the same id. XID may be 0.
	XID, Checksum uint32
	// LSN is where the row's commit record starts, or 0 for a row read from the table.
	LSN pglogrepl.LSN
	// Time is the row's own time in Unix seconds, rounded up, or 0 if it has none.
	Time int64
}

// Batch is one row of the delivery log.
type Batch struct {
	Outbox, IDType uint32
	// LSN and Time are the latest of the rows. Each is 0 if the rows have none.
	LSN  pglogrepl.LSN
	Time int64
	// IDs, XIDs and Checksums are Postgres arrays of Count elements in binary format. Their
	// first ArrayHeaderBytes are left for the writer to fill in.
	Count                int
	IDs, XIDs, Checksums []byte
}

// batchKey separates the rows that must not share a Batch.
type batchKey struct {
	outbox, idType uint32
	hasLSN         bool
	ageClass       int
}

// ArrayHeaderBytes is the size of the header of a one-dimensional array.
const ArrayHeaderBytes = 20

// MaxBatchRows bounds the rows that one row of the delivery log names.
const MaxBatchRows = 2000

// Deliveries collects the rows whose events the broker has acknowledged, until they are
// taken for the delivery log. It is safe for concurrent use.
type Deliveries struct {
	retainSeconds int64
	added         func(bytes int)

	mu      sync.Mutex
	tracked []trackedRow
	free    []Ticket
	batches []*Batch
	open    map[batchKey]*Batch
	bytes   int
	// last caches the entry of open for lastKey.
	last    *Batch
	lastKey batchKey
	// spare holds written batches, whose buffers are used again.
	spare []*Batch
}

type trackedRow struct {
	Row
	acker  Acker
	ticket Ticket
}

// NewDeliveries returns an empty collection. added, which must not block, is told its
// size whenever it has grown.
func NewDeliveries(retain time.Duration, added func(bytes int)) *Deliveries {
	return &Deliveries{retainSeconds: int64(retain / time.Second), added: added, open: map[batchKey]*Batch{}}
}

// Track copies row and returns a ticket that stands in for acker's. Acknowledging it adds
// the row first and then acknowledges acker's ticket, so a confirmable LSN implies its rows.
func (d *Deliveries) Track(row Row, acker Acker, ticket Ticket) Ticket {
	d.mu.Lock()
	defer d.mu.Unlock()
	index := Ticket(len(d.tracked))
	if n := len(d.free); n > 0 {
		index, d.free = d.free[n-1], d.free[:n-1]
	} else {
		d.tracked = append(d.tracked, trackedRow{})
	}
	row.ID = append(d.tracked[index].ID[:0], row.ID...)
	d.tracked[index] = trackedRow{row, acker, ticket}
	return index
}

// Lookup returns the acker and the ticket that were given to Track.
func (d *Deliveries) Lookup(ticket Ticket) (Acker, Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tracked[ticket].acker, d.tracked[ticket].ticket
}

// Untrack frees a ticket whose record the broker will not acknowledge.
func (d *Deliveries) Untrack(ticket Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free = append(d.free, ticket)
}

// Ack records that the broker has acknowledged tickets from Track. It overwrites tickets.
func (d *Deliveries) Ack(tickets []Ticket) {
	now := time.Now().Unix()
	for len(tickets) > 0 {
		acker, count := d.addRun(tickets, now)
		acker.Ack(tickets[:count])
		tickets = tickets[count:]
	}
}

// addRun adds the leading tickets that share an acker, and replaces them by that acker's.
func (d *Deliveries) addRun(tickets []Ticket, now int64) (acker Acker, count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	acker = d.tracked[tickets[0]].acker
	for ; count < len(tickets) && d.tracked[tickets[count]].acker == acker; count++ {
		tracked := &d.tracked[tickets[count]]
		d.add(&tracked.Row, now)
		d.free, tickets[count] = append(d.free, tickets[count]), tracked.ticket
	}
	d.added(d.bytes)
	return acker, count
}

// Add records a row whose event is known to be in the broker.
func (d *Deliveries) Add(row Row) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.add(&row, time.Now().Unix())
	d.added(d.bytes)
}

func (d *Deliveries) add(row *Row, now int64) {
	key := batchKey{row.Outbox, row.IDType, row.LSN != 0, classifyAge(row.Time, now, d.retainSeconds)}
	b := d.last
	if b == nil || key != d.lastKey {
		b = d.open[key]
	}
	if b == nil || b.Count == MaxBatchRows {
		b = d.newBatch(row)
		d.open[key], d.batches = b, append(d.batches, b)
	}
	d.last, d.lastKey = b, key
	be := binary.BigEndian
	b.Count, b.LSN, b.Time = b.Count+1, max(b.LSN, row.LSN), max(b.Time, row.Time)
	b.IDs = append(be.AppendUint32(b.IDs, uint32(len(row.ID))), row.ID...)
	b.XIDs = be.AppendUint32(be.AppendUint32(b.XIDs, 4), row.XID)
	b.Checksums = be.AppendUint32(be.AppendUint32(b.Checksums, 4), row.Checksum)
	d.bytes += len(row.ID) + 20
}

func (d *Deliveries) newBatch(row *Row) *Batch {
	b := &Batch{}
	if n := len(d.spare); n > 0 {
		b, d.spare = d.spare[n-1], d.spare[:n-1]
	}
	var header [ArrayHeaderBytes]byte
	*b = Batch{
		Outbox: row.Outbox, IDType: row.IDType, Time: row.Time,
		IDs: append(b.IDs[:0], header[:]...), XIDs: append(b.XIDs[:0], header[:]...), Checksums: append(b.Checksums[:0], header[:]...),
	}
	return b
}

// Recycle takes back batches that are stored. It keeps only as many as the last write used.
func (d *Deliveries) Recycle(batches []*Batch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.spare = batches
}

// classifyAge groups rows of a similar age, because a Batch expires with its newest row.
// Classes double in width, so that any mix of times makes few batches.
func classifyAge(rowTime, now, retainSeconds int64) int {
	const undated, firstExpired = 100, 200
	age := now - rowTime
	class := cmp.Compare(age, 0) * bits.Len64(uint64(max(age, -age))/4)
	switch {
	case rowTime == 0:
		return undated
	case age >= retainSeconds:
		return firstExpired + class
	}
	return class
}

// Bytes returns the size of the rows not yet taken.
func (d *Deliveries) Bytes() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.bytes
}

// Take removes and returns the rows added so far.
func (d *Deliveries) Take() []*Batch {
	d.mu.Lock()
	defer d.mu.Unlock()
	batches := d.batches
	d.batches, d.bytes, d.last = nil, 0, nil
	clear(d.open)
	return batches
}

// Restore puts back batches that were taken and could not be stored.
func (d *Deliveries) Restore(batches []*Batch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, b := range batches {
		d.bytes += len(b.IDs) + len(b.XIDs) + len(b.Checksums)
	}
	d.batches = append(batches, d.batches...)
}
