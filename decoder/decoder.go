// Package decoder turns pgoutput protocol 1 messages into envelopes. It does no
// I/O, and allocates nothing for a row or a transaction.
package decoder

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
)

// Kind is what a message means to the relay.
type Kind uint8

const (
	// Ignored messages ask nothing of the caller.
	Ignored Kind = iota
	// Begin opens a transaction.
	Begin
	// Event is an insert or a transactional logical message; see Decoder.Envelope.
	Event
	// Update is an update of a row of Decoder.Envelope's relation. Its values are
	// not decoded. Only a publication that walpost did not create sends these.
	Update
	// Commit closes the transaction; see Decoder.EndLSN.
	Commit
)

// Decoder holds the state of one stream. The zero value is ready.
type Decoder struct {
	relations map[uint32]*Relation
	baseTypes map[uint32]uint32

	begin  pglogrepl.BeginMessage
	commit pglogrepl.CommitMessage
	inTxn  bool
	next   uint32 // ordinal of the transaction's next event
	// rowCount is the number of inserts decoded in the transaction.
	rowCount uint32

	envelope Envelope
}

// Envelope returns the latest event. The next Decode overwrites it.
func (d *Decoder) Envelope() *Envelope { return &d.envelope }

// InTransaction reports whether a Begin still awaits its Commit.
func (d *Decoder) InTransaction() bool { return d.inTxn }

// CommitTime returns when the latest transaction committed, on the server's clock.
func (d *Decoder) CommitTime() time.Time { return d.begin.CommitTime }

// EndLSN returns the end of the latest Commit: the position that confirms it.
func (d *Decoder) EndLSN() pglogrepl.LSN { return d.commit.TransactionEndLSN }

// Decode reads one message. After an error the stream cannot be trusted.
func (d *Decoder) Decode(data []byte) (Kind, error) {
	if len(data) == 0 {
		return Ignored, errors.New("decode pgoutput: empty message")
	}
	// Clipped, so that a false length cannot reach stale bytes of the read buffer.
	kind, err := d.decode(pglogrepl.MessageType(data[0]), slices.Clip(data[1:]))
	if err != nil {
		return Ignored, fmt.Errorf("decode pgoutput message %q: %w", data[0], err)
	}
	return kind, nil
}

var (
	errTruncated = errors.New("truncated")
	errNoTxn     = errors.New("outside a transaction")
)

func (d *Decoder) decode(tag pglogrepl.MessageType, body []byte) (Kind, error) {
	switch tag {
	case pglogrepl.MessageTypeBegin:
		if d.inTxn {
			return Ignored, errors.New("inside a transaction")
		}
		d.inTxn, d.next, d.rowCount = true, 0, 0
		return Begin, d.begin.Decode(body)
	case pglogrepl.MessageTypeCommit:
		if !d.inTxn {
			return Ignored, errNoTxn
		}
		d.inTxn = false
		return Commit, d.commit.Decode(body)
	case pglogrepl.MessageTypeInsert:
		return Event, d.decodeInsert(body)
	case pglogrepl.MessageTypeUpdate:
		return Update, d.selectRelation(body)
	case pglogrepl.MessageTypeMessage:
		return d.decodeMessage(body)
	case pglogrepl.MessageTypeRelation:
		return Ignored, d.decodeRelation(body)
	case pglogrepl.MessageTypeType:
		return Ignored, d.decodeType(body)
	case pglogrepl.MessageTypeDelete, pglogrepl.MessageTypeTruncate, pglogrepl.MessageTypeOrigin:
		return Ignored, nil
	case pglogrepl.MessageTypeStreamAbort:
		// Protocol 1 sends only committed work, so a stray abort has nothing to undo.
		return Ignored, nil
	}
	return Ignored, errors.New("unknown message type")
}

func (d *Decoder) selectRelation(body []byte) error {
	if !d.inTxn {
		return errNoTxn
	}
	if len(body) < 4 {
		return errTruncated
	}
	oid := binary.BigEndian.Uint32(body)
	if d.envelope.Relation = d.relations[oid]; d.envelope.Relation == nil {
		return fmt.Errorf("relation %d was never described", oid)
	}
	return nil
}

// stamp makes the envelope the transaction's next event.
func (d *Decoder) stamp() {
	d.envelope.Position = Position{LSN: d.begin.FinalLSN, Ordinal: d.next}
	d.envelope.CommitTime, d.envelope.XID, d.envelope.RowCount = d.begin.CommitTime, d.begin.Xid, d.rowCount
	d.next++
}

// decodeInsert stands in for pglogrepl's, which copies every value byte by byte
// and trusts the lengths on the wire.
func (d *Decoder) decodeInsert(body []byte) error {
	if err := d.selectRelation(body); err != nil {
		return err
	}
	if len(body) < 7 || body[4] != 'N' {
		return errors.New("no new row")
	}
	count, want := int(binary.BigEndian.Uint16(body[5:])), len(d.envelope.Relation.Columns)
	if count != want {
		return fmt.Errorf("%d values for %d columns", count, want)
	}
	values, rest := d.envelope.Values[:0], body[7:]
	for range count {
		if len(rest) == 0 {
			return errTruncated
		}
		switch rest[0] {
		case pglogrepl.TupleDataTypeNull:
			values, rest = append(values, nil), rest[1:]
		case pglogrepl.TupleDataTypeText:
			if len(rest) < 5 || uint64(binary.BigEndian.Uint32(rest[1:])) > uint64(len(rest)-5) {
				return errTruncated
			}
			end := 5 + int(binary.BigEndian.Uint32(rest[1:]))
			values, rest = append(values, rest[5:end:end]), rest[end:]
		default:
			// Inserts carry TOASTed values whole, and we never ask for binary.
			return fmt.Errorf("value of kind %q", rest[0])
		}
	}
	if len(rest) != 0 {
		return errors.New("bytes after the last value")
	}
	d.envelope.Values = values
	d.rowCount++
	d.stamp()
	return nil
}

func (d *Decoder) decodeMessage(body []byte) (Kind, error) {
	var m pglogrepl.LogicalDecodingMessage
	if err := guarded(func() error { return m.Decode(body) }); err != nil {
		return Ignored, err
	}
	// A non-transactional message survives a rollback, so it is never an event.
	if !m.Transactional {
		return Ignored, nil
	}
	if !d.inTxn {
		return Ignored, errNoTxn
	}
	const prefixAt = 1 + 8 // after the flags and the LSN
	d.envelope.Relation = Messages
	d.envelope.Values = append(d.envelope.Values[:0], body[prefixAt:prefixAt+len(m.Prefix)], m.Content)
	d.stamp()
	return Event, nil
}

func (d *Decoder) decodeRelation(body []byte) error {
	var m pglogrepl.RelationMessage
	if err := guarded(func() error { return m.Decode(body) }); err != nil {
		return err
	}
	if m.RelationID == 0 {
		return errors.New("relation without an OID")
	}
	rel := &Relation{OID: m.RelationID, Schema: m.Namespace, Name: m.RelationName}
	for _, c := range m.Columns {
		typ := c.DataType
		if base, ok := d.baseTypes[typ]; ok {
			typ = base
		}
		rel.Columns = append(rel.Columns, Column{Name: c.Name, Type: typ, Modifier: c.TypeModifier})
	}
	// Postgres describes a table again after every ANALYZE; keep the pointer then.
	if old := d.relations[rel.OID]; old != nil && old.Equal(rel) {
		return nil
	}
	if d.relations == nil {
		d.relations = map[uint32]*Relation{}
	}
	d.relations[rel.OID] = rel
	return nil
}

// decodeType learns a domain's base type, which pgoutput gives by name, with an
// empty namespace for pg_catalog.
func (d *Decoder) decodeType(body []byte) error {
	var m pglogrepl.TypeMessage
	if err := m.Decode(body); err != nil {
		return err
	}
	if m.Namespace != "" {
		return nil
	}
	if base, ok := pgtype.NewMap().TypeForName(m.Name); ok {
		if d.baseTypes == nil {
			d.baseTypes = map[uint32]uint32{}
		}
		d.baseTypes[m.DataType] = base.OID
	}
	return nil
}

// guarded runs one of pglogrepl's decoders, which index past the end of a
// truncated message and panic.
func guarded(decode func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errTruncated
		}
	}()
	return decode()
}
