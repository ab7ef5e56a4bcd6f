package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

// LoggedTable is an outbox as one slot's delivery log sees it. This file computes the
// identity of its rows twice, in Go and in SQL, and the two must agree.
//
// An entry of the log names a row if their ids and checksums are equal, so an id that is used
// again does not match. The checksum survives an update of other columns and a table rewrite.
// Where the id is unique, an equal transaction id proves the same without reading the payload.
type LoggedTable struct {
	Store
	Table *replication.Table
	ID    decoder.Column
	// UniqueID is set if no two rows of one transaction can have the same id.
	UniqueID bool
	// Content holds the columns of the checksum.
	Content []decoder.Column
	// Time is nil unless a column gives the row's time with no doubt about its zone.
	Time *decoder.Column
}

// contentSeparator follows each value in the checksum's input.
const contentSeparator = 0x1f

func columnSQL(row string, column decoder.Column) string {
	return row + "." + replication.Quote(column.Name)
}

// idSQL is the text that the stream gives for the row's id. A cast would differ for some types.
func (t LoggedTable) idSQL(row string) string { return "concat(" + columnSQL(row, t.ID) + ")" }

func clientBytesSQL(text string) string { return "convert_to(" + text + ", pg_client_encoding())" }

func (t LoggedTable) checksumSQL(row string) string {
	parts := []string{"''"}
	for _, column := range t.Content {
		parts = append(parts, columnSQL(row, column), fmt.Sprintf("chr(%d)", contentSeparator))
	}
	return "('x' || encode(substr(sha256(" + clientBytesSQL("concat("+strings.Join(parts, ", ")+")") + "), 1, 4), 'hex'))::bit(32)::int"
}

// sameRowSQL is the condition that walpost_entry, which has the row's id, names the row.
func (t LoggedTable) sameRowSQL(row string) string {
	sameContent := "walpost_entry.checksum = " + t.checksumSQL(row)
	if !t.UniqueID {
		// As a plain equality it would join the hash key, and be computed for every row of the table.
		return "(" + sameContent + ") IS TRUE"
	}
	return "CASE WHEN walpost_entry.xid = " + row + ".xmin THEN true ELSE " + sameContent + " END"
}

// maxSeconds is the end of the year 9999. A later time is treated as none.
const maxSeconds = 253402300799

// timeSQL is row o's time, or the present if it has none.
func (t LoggedTable) timeSQL() string {
	if t.Time == nil {
		return "now()"
	}
	column := columnSQL("o", *t.Time)
	if t.Time.Type == pgtype.Int8OID {
		return fmt.Sprintf("CASE WHEN %s BETWEEN 1 AND %d THEN to_timestamp(%[1]s / 1000.0) ELSE now() END", column, maxSeconds*1000)
	}
	return fmt.Sprintf("CASE WHEN isfinite(%s) THEN %[1]s ELSE now() END", column)
}

// RowIdentifier computes the identity of the rows of one layout, for one goroutine.
type RowIdentifier struct {
	outbox, idType uint32
	// The columns' indexes in the layout. time is -1 if there is none.
	id, time     int
	content      []int
	timeInMillis bool

	hash       hash.Hash
	input, sum []byte
	// lastSecond is the text of the latest timestamp, up to its seconds, and lastTime its value.
	lastSecond []byte
	lastTime   int64
}

// NewRowIdentifier returns the identifier of env's layout, or nil if that lacks the id
// column. The layout may be older or newer than t.Table. eventID is the id that env's
// mapping took from it.
func (t LoggedTable) NewRowIdentifier(env *decoder.Envelope, eventID []byte) *RowIdentifier {
	layout := env.Relation
	// A renamed column is taken to have kept its index. If that is wrong, the entry names no row.
	findColumn := func(column decoder.Column) int {
		if index := slices.IndexFunc(layout.Columns, func(c decoder.Column) bool { return c.Name == column.Name }); index >= 0 {
			return index
		}
		if index := slices.Index(t.Table.Columns, column); index >= 0 && index < len(layout.Columns) && layout.Columns[index].Type == column.Type {
			return index
		}
		return -1
	}
	r := &RowIdentifier{outbox: layout.OID, time: -1, hash: sha256.New()}
	if slices.Contains(t.Table.Partitions, layout.OID) {
		r.outbox = t.Table.OID
	}
	r.id = slices.IndexFunc(env.Values, func(value []byte) bool { return len(value) > 0 && len(eventID) > 0 && &value[0] == &eventID[0] })
	if r.id < 0 {
		r.id = findColumn(t.ID)
	}
	if r.id < 0 {
		return nil
	}
	r.idType = layout.Columns[r.id].Type
	for _, column := range t.Content {
		r.content = append(r.content, findColumn(column))
	}
	if t.Time != nil {
		r.time, r.timeInMillis = findColumn(*t.Time), t.Time.Type == pgtype.Int8OID
	}
	return r
}

// Identify returns env's row, which borrows its id from env, and false if the id is NULL.
func (r *RowIdentifier) Identify(env *decoder.Envelope) (checkpoint.Row, bool) {
	// One call is much faster than one for each column. Only a large value is hashed where it is.
	const largeValue = 4096
	r.hash.Reset()
	input := r.input[:0]
	for _, index := range r.content {
		if index >= 0 && len(env.Values[index]) > largeValue {
			r.hash.Write(input)
			r.hash.Write(env.Values[index])
			input = input[:0]
		} else if index >= 0 {
			input = append(input, env.Values[index]...)
		}
		input = append(input, contentSeparator)
	}
	r.hash.Write(input)
	r.input, r.sum = input, r.hash.Sum(r.sum[:0])
	row := checkpoint.Row{
		Outbox: r.outbox, IDType: r.idType, ID: env.Values[r.id], XID: env.XID, Checksum: binary.BigEndian.Uint32(r.sum), LSN: env.Position.LSN,
	}
	if r.time >= 0 {
		row.Time = r.parseTime(env.Values[r.time])
	}
	return row, row.ID != nil
}

// parseTime returns Unix seconds, rounded up, or 0 for NULL and for a time out of range.
func (r *RowIdentifier) parseTime(text []byte) int64 {
	if r.timeInMillis {
		if millis, err := strconv.ParseInt(string(text), 10, 64); err == nil && millis > 0 && millis/1000 < maxSeconds {
			return millis/1000 + 1
		}
		return 0
	}
	if len(text) < len(time.DateTime) || !bytes.HasSuffix(text, []byte("+00")) {
		return 0
	}
	if second := text[:len(time.DateTime)]; !bytes.Equal(second, r.lastSecond) {
		r.lastSecond, r.lastTime = append(r.lastSecond[:0], second...), 0
		if at, err := time.Parse(time.DateTime, string(second)); err == nil {
			r.lastTime = at.Unix() + 1
		}
	}
	return r.lastTime
}
