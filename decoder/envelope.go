package decoder

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
)

// Origin says where an envelope came from.
type Origin uint8

const (
	// Streamed envelopes were read from the WAL and have a position.
	Streamed Origin = iota
	// Backfilled envelopes were read from the table and have none.
	Backfilled
)

// Envelope is one event before it becomes a record: a typed row and its origin.
// Values borrow the reader's buffer, so they last only until the next read.
type Envelope struct {
	Relation *Relation
	// Values holds Postgres's text form of each of Relation's columns. NULL is nil;
	// an empty value is empty but not nil.
	Values [][]byte
	Origin Origin
	// Position is zero unless Origin is Streamed.
	Position Position
	// RowCount is the number of inserts in the transaction up to and including this event.
	// Unlike Position.Ordinal, it does not depend on whether the stream has logical messages.
	RowCount uint32
	// XID is the id of the top-level transaction, or 0 if it is not known.
	XID uint32
	// CommitTime is on the server's clock. For a row read from the table it is
	// the time of reading.
	CommitTime time.Time
}

// Position is unique, increasing and the same on redelivery, within one WAL history.
type Position struct {
	// LSN is where the transaction's commit record starts.
	LSN pglogrepl.LSN
	// Ordinal counts the transaction's inserts and messages from 0, before any filter.
	Ordinal uint32
}

// Append appends 16 and 8 hex digits joined by "-", which sort in commit order.
func (p Position) Append(dst []byte) []byte {
	var raw [12]byte
	binary.BigEndian.PutUint64(raw[:], uint64(p.LSN))
	binary.BigEndian.PutUint32(raw[8:], p.Ordinal)
	dst = append(hex.AppendEncode(dst, raw[:8]), '-')
	return hex.AppendEncode(dst, raw[8:])
}

// Before reports whether p comes earlier in commit order than other.
func (p Position) Before(other Position) bool {
	return p.LSN < other.LSN || p.LSN == other.LSN && p.Ordinal < other.Ordinal
}

// Next returns the lowest position after p.
func (p Position) Next() Position { return Position{p.LSN, p.Ordinal + 1} }

func (p Position) String() string { return string(p.Append(nil)) }

// Relation is a table's layout at one point in the WAL. It is never modified:
// ALTER TABLE yields a new one, so a pointer identifies a layout.
type Relation struct {
	OID     uint32   `json:"oid"`
	Schema  string   `json:"schema"`
	Name    string   `json:"name"`
	Columns []Column `json:"columns"`
}

// Column is one column of a Relation.
type Column struct {
	Name string `json:"name"`
	// Type is the OID of the column's type, or of its base type for a domain.
	Type uint32 `json:"type"`
	// Modifier is the type's modifier (length, precision), or -1.
	Modifier int32 `json:"modifier"`
}

// Messages is the relation of pg_logical_emit_message events. Its two values are
// the prefix and the content, both as raw bytes.
var Messages = &Relation{Name: "logical messages", Columns: []Column{{Name: "prefix"}, {Name: "content"}}}

// IsMessages reports whether r is Messages or a stored copy of it.
func (r *Relation) IsMessages() bool { return r.OID == 0 }

func (r *Relation) String() string {
	if r.IsMessages() {
		return r.Name
	}
	return r.Schema + "." + r.Name
}

// Equal reports whether both describe the same table with the same name and layout.
func (r *Relation) Equal(other *Relation) bool {
	return r.OID == other.OID && r.Schema == other.Schema && r.Name == other.Name &&
		slices.Equal(r.Columns, other.Columns)
}

// LargeRowBytes is the size above which a row is handled without avoidable copies.
// pgx allocates a buffer for each such message, and never reuses it.
const LargeRowBytes = 32 << 20

// IsLarge reports whether the total size of e.Values exceeds LargeRowBytes.
func (e *Envelope) IsLarge() bool {
	byteCount := 0
	for _, value := range e.Values {
		byteCount += len(value)
	}
	return byteCount > LargeRowBytes
}
