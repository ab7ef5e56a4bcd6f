// Package deadletter keeps events that can never be delivered, and the later
// events of their keys, in walpost.dead_letters, and releases them in order.
package deadletter

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// State is where a letter stands.
type State string

// An operator sets Retry and Discard; only the slot's holder sets the others.
const (
	Dead      State = "dead"
	Parked    State = "parked"
	Retry     State = "retry"
	Discard   State = "discard"
	Delivered State = "delivered"
	Discarded State = "discarded"
)

// Letter is an event kept as its row, so that a retry builds it with the config of
// that day. It owns its bytes.
type Letter struct {
	// ID is 0 until the letter is stored.
	ID     int64
	State  State
	Reason string
	// loggable is a new dead letter's reason without the payload's member names.
	loggable string
	// EventID, Topic and Key are as far as they could be built; Topic may be empty.
	EventID  []byte
	Topic    string
	Key      []byte
	Envelope decoder.Envelope
	Created  time.Time
	// identity is set when the letter is stored, and when it is read for release.
	identity identity
}

// lane is the events that must keep their order. An empty topic stands for all.
type lane struct{ topic, key string }

// lane returns the letter's lane; a keyless letter has none, and holds nothing back.
func (l *Letter) lane() (lane, bool) { return lane{l.Topic, string(l.Key)}, l.Key != nil }

type lanes map[lane]struct{}

func (s lanes) add(l *Letter) {
	if lane, ok := l.lane(); ok {
		s[lane] = struct{}{}
	}
}

func (s lanes) blocks(topic string, key []byte) bool {
	if len(s) == 0 || key == nil {
		return false
	}
	_, here := s[lane{topic, string(key)}]
	_, everywhere := s[lane{"", string(key)}]
	return here || everywhere
}

// identity recognises an event when it comes again. The digest guards against a
// position reused by another WAL history, and stands alone for rows without one.
type identity struct {
	position decoder.Position
	digest   [16]byte
}

func identify(env *decoder.Envelope) identity {
	hash := sha256.New()
	for _, value := range env.Values {
		hash.Write(binary.BigEndian.AppendUint32(nil, uint32(len(value))))
		hash.Write(value)
	}
	hash.Write([]byte(env.Relation.String()))
	return identity{env.Position, [16]byte(hash.Sum(nil))}
}

func rowBytes(env *decoder.Envelope) (n int) {
	for _, value := range env.Values {
		n += len(value)
	}
	return n
}

// reasonOf returns text that every database encoding can store.
func reasonOf(text string) string {
	const longest = 1000
	reason := make([]byte, 0, 128)
	for _, r := range text {
		if r >= ' ' && r <= '~' {
			reason = append(reason, byte(r))
		} else {
			quoted := strconv.QuoteRuneToASCII(r)
			reason = append(reason, quoted[1:len(quoted)-1]...)
		}
	}
	return string(reason[:min(len(reason), longest)])
}

// memos packs an envelope to travel with its record through the sink, from where it
// is needed again only if the record is withdrawn. The payload is not copied twice:
// where the record's value is one of the row's, the memo only says which.
type memos struct {
	relations []*decoder.Relation
	indexes   map[*decoder.Relation]uint32
	buf       []byte
}

const (
	memoHeader = 4 + 8 + 4 + 8 + 2 + 1 + 1
	noColumn   = 0xffff
)

func (m *memos) pack(env *decoder.Envelope, event *record.Event) []byte {
	index, ok := m.indexes[env.Relation]
	if !ok {
		index = uint32(len(m.relations))
		m.relations, m.indexes[env.Relation] = append(m.relations, env.Relation), index
	}
	shared := noColumn
	for i, value := range env.Values {
		if len(value) > 0 && len(value) == len(event.Value) && &value[0] == &event.Value[0] {
			shared = i
		}
	}
	var neverKeyed byte
	if event.NeverKeyed {
		neverKeyed = 1
	}
	b := binary.LittleEndian.AppendUint32(m.buf[:0], index)
	b = binary.LittleEndian.AppendUint64(b, uint64(env.Position.LSN))
	b = binary.LittleEndian.AppendUint32(b, env.Position.Ordinal)
	b = binary.LittleEndian.AppendUint64(b, uint64(env.CommitTime.UnixMicro()))
	b = binary.LittleEndian.AppendUint16(b, uint16(shared))
	b = sink.AppendField(append(b, byte(env.Origin), neverKeyed), event.ID)
	for i, value := range env.Values {
		if i != shared {
			b = sink.AppendField(b, value)
		}
	}
	if cap(b) <= 1<<20 {
		m.buf = b
	}
	return b
}

func readPosition(memo []byte) decoder.Position {
	return decoder.Position{LSN: replication.LSN(binary.LittleEndian.Uint64(memo[4:])), Ordinal: binary.LittleEndian.Uint32(memo[12:])}
}

func neverKeyed(memo []byte) bool { return memo[memoHeader-1] == 1 }

// unpack returns a letter that shares memo's and value's bytes.
func (m *memos) unpack(memo, value []byte) Letter {
	l := Letter{Envelope: decoder.Envelope{
		Relation:   m.relations[binary.LittleEndian.Uint32(memo)],
		Position:   readPosition(memo),
		CommitTime: time.UnixMicro(int64(binary.LittleEndian.Uint64(memo[16:]))),
		Origin:     decoder.Origin(memo[26]),
	}}
	shared := int(binary.LittleEndian.Uint16(memo[24:]))
	var rest []byte
	l.EventID, rest = sink.CutField(memo[memoHeader:])
	for i := range l.Envelope.Relation.Columns {
		field := value
		if i != shared {
			field, rest = sink.CutField(rest)
		}
		l.Envelope.Values = append(l.Envelope.Values, field)
	}
	return l
}
