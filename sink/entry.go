package sink

import (
	"encoding/binary"
)

// Acker hears which of its tickets Kafka has stored. Ack must not block or call
// the producer, and must not keep the slice.
type Acker interface {
	Ack(tickets []uint32)
}

// Receipt ties a record to its origin.
type Receipt struct {
	Acker  Acker
	Ticket uint32
	// Memo is kept with the record and handed back if the record is withdrawn.
	Memo []byte
	// Mark matters only with Transactions.
	Mark Mark
}

// receipts are consecutive tickets of one origin.
type receipts struct {
	acker   Acker
	tickets []uint32
}

// entry is a queued record. All its bytes sit in one run without pointers, which keeps
// the collector's work small with a full buffer.
type entry struct {
	// blob is key, value, memo, then each header's key and value, as fields.
	blob  []byte
	acker Acker
	order uint64
	// millis is the record's timestamp, if stamped; else that is the time of sending.
	millis    int64
	stamped   bool
	ticket    uint32
	partition int32
	memoSize  int32
}

// entryOverhead is what an entry costs beside its blob, here and in sarama's structs.
const entryOverhead = 128

func blobSize(r *Record, receipt *Receipt) int {
	size := 3*4 + len(r.Key) + len(r.Value) + len(receipt.Memo)
	for _, h := range r.Headers {
		size += 2*4 + len(h.Key) + len(h.Value)
	}
	return size
}

// newEntry copies the record into room, or to new memory if that is too small.
func newEntry(room []byte, r *Record, receipt *Receipt, order uint64) entry {
	blob := AppendField(AppendField(AppendField(room, r.Key), r.Value), receipt.Memo)
	for _, h := range r.Headers {
		blob = AppendField(AppendField(blob, h.Key), h.Value)
	}
	return entry{blob: blob, order: order, acker: receipt.Acker, ticket: receipt.Ticket, partition: r.Partition,
		millis: r.Timestamp.UnixMilli(), stamped: !r.Timestamp.IsZero(), memoSize: int32(len(receipt.Memo))}
}

func (e *entry) cost() int { return len(e.blob) + entryOverhead }

func (e *entry) key() []byte {
	key, _ := CutField(e.blob)
	return key
}

// open returns the entry's parts; headers is a run of fields.
func (e *entry) open() (key, value, memo, headers []byte) {
	key, rest := CutField(e.blob)
	value, rest = CutField(rest)
	memo, headers = CutField(rest)
	return key, value, memo, headers
}

// wireSize is a little above the record's uncompressed size in a batch.
func (e *entry) wireSize() int { return len(e.blob) - int(e.memoSize) + 16 }

// id returns the header that names the event, for messages.
func (e *entry) id() []byte {
	_, _, _, headers := e.open()
	for len(headers) > 0 {
		var key, value []byte
		key, headers = CutField(headers)
		if value, headers = CutField(headers); string(key) == "id" {
			return value
		}
	}
	return nil
}

const nullField = 1<<32 - 1

// AppendField appends a length-prefixed value, keeping nil apart from empty. The
// form lives only in memory; origins may use it for their memos.
func AppendField(dst, value []byte) []byte {
	if value == nil {
		return binary.LittleEndian.AppendUint32(dst, nullField)
	}
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(value))), value...)
}

// CutField undoes AppendField without copying.
func CutField(src []byte) (value, rest []byte) {
	n := binary.LittleEndian.Uint32(src)
	if n == nullField {
		return nil, src[4:]
	}
	return src[4 : 4+n : 4+n], src[4+n:]
}
