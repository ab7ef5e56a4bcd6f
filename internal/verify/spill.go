package verify

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"

	"github.com/walpost/walpost/internal/fault"
)

// buckets is how many parts a spill has. One part's rows are in memory at a time.
const buckets = 128

// kind is what an entry stands for.
type kind uint8

const (
	// row is a kept row, unsentRow one that a poller has yet to mark, and unbuiltRow one
	// that makes no record.
	row kind = iota
	unsentRow
	unbuiltRow
	// queued is an event that the slot has yet to confirm.
	queued
	// stored is a record in Kafka.
	stored
)

// entry is what verify keeps of a row or a record: digests, and never a payload.
type entry struct {
	kind kind
	fingerprint
	topic     uint32
	partition int32
	// at is a row's time or a record's timestamp, in Unix microseconds, or noTime.
	at int64
	// xid is a row's transaction, counted from the horizon at the start.
	xid int32
	// id and tombstone are set for rows.
	id        []byte
	tombstone bool
	// logged is a row's identity in the delivery log, if that is recorded.
	logged []byte
}

// spill is entries on disk, split by hash so that all that must meet are in one bucket.
// Each bucket keeps the order of writing. The files have no names, so even a kill leaves none.
type spill struct {
	files   [buckets]*os.File
	writers [buckets]*bufio.Writer
	scratch []byte
}

const entryHeader = 1 + 6*8 + 5*4 + 1

func (s *spill) add(hash uint64, e *entry) error {
	i := hash % buckets
	if s.files[i] == nil {
		file, err := os.CreateTemp("", "walpost-verify-")
		if err != nil {
			return spillFault(err)
		}
		s.files[i], s.writers[i] = file, bufio.NewWriterSize(file, 32<<10)
		if err := os.Remove(file.Name()); err != nil {
			return spillFault(err)
		}
	}
	le := binary.LittleEndian
	b := s.scratch[:0]
	b = append(b, byte(e.kind))
	for _, n := range [...]uint64{e.event[0], e.event[1], e.lane, e.content, e.stamp, uint64(e.at)} {
		b = le.AppendUint64(b, n)
	}
	for _, n := range [...]uint32{e.topic, uint32(e.partition), uint32(e.xid), uint32(len(e.id)), uint32(len(e.logged))} {
		b = le.AppendUint32(b, n)
	}
	var tombstone byte
	if e.tombstone {
		tombstone = 1
	}
	s.scratch = append(append(append(b, tombstone), e.id...), e.logged...)
	_, err := s.writers[i].Write(s.scratch)
	return spillFault(err)
}

// read visits a bucket's entries. Each is overwritten by the next, but keeps its id.
func (s *spill) read(i int, visit func(*entry) error) error {
	if s.files[i] == nil {
		return nil
	}
	if err := s.writers[i].Flush(); err != nil {
		return spillFault(err)
	}
	in, le := bufio.NewReaderSize(io.NewSectionReader(s.files[i], 0, math.MaxInt64), 64<<10), binary.LittleEndian
	var b [entryHeader]byte
	var e entry
	for {
		if _, err := io.ReadFull(in, b[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return spillFault(err)
		}
		long, short := func(i int) uint64 { return le.Uint64(b[1+8*i:]) }, func(i int) uint32 { return le.Uint32(b[1+8*6+4*i:]) }
		e = entry{
			kind: kind(b[0]), event: [2]uint64{long(0), long(1)}, lane: long(2), content: long(3), stamp: long(4),
			at: int64(long(5)), topic: short(0), partition: int32(short(1)), xid: int32(short(2)), id: make([]byte, short(3)+short(4)),
			tombstone: b[entryHeader-1] == 1,
		}
		if _, err := io.ReadFull(in, e.id); err != nil {
			return spillFault(err)
		}
		e.id, e.logged = e.id[:short(3)], e.id[short(3):]
		if err := visit(&e); err != nil {
			return err
		}
	}
}

func (s *spill) close() {
	for _, file := range s.files {
		if file != nil {
			_ = file.Close()
		}
	}
}

func spillFault(err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.Setup, "use a temporary file: %w", err).Fix("point TMPDIR at a writable folder with 200 bytes free for each row")
}
