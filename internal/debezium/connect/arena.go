package connect

import (
	"bytes"
	"errors"
	"unsafe"
)

const (
	// maxDepth is Jackson's limit on nesting, in reading and in writing.
	maxDepth = 1000
	// maxValues and maxOutput bound the memory of one row. Expansion can square its
	// input, by writing every member of a union into every element of an array.
	maxValues = 1 << 21
	maxOutput = 96 << 20
	// maxKept is how many items a slab keeps between rows, so that one huge row is not held for good.
	maxKept = 1 << 17
	// narrow is how many names are faster to scan than to hash.
	narrow = 24
)

// ErrTooLarge means that a value would outgrow any record that Kafka accepts.
var ErrTooLarge = errors.New("the expanded JSON is too large for a Kafka record")

// Arena owns the values and schemas of one row. The zero value is ready.
type Arena struct {
	values    slab[Value]
	schemas   slab[Schema]
	items     slab[*Value]
	fields    slab[*Schema]
	names     slab[[]byte]
	text      slab[byte]
	spent     int // against maxValues
	itemStack []*Value
	nameStack [][]byte
	// positions is empty between uses; see index.
	positions map[string]int
}

// Reset takes back everything that the arena has handed out.
func (a *Arena) Reset() {
	if a.spent > maxKept {
		*a = Arena{}
	}
	a.values.reset()
	a.schemas.reset()
	a.items.reset()
	a.fields.reset()
	a.names.reset()
	a.text.reset()
	a.spent = 0
}

// Scalar returns a value that borrows text.
func (a *Arena) Scalar(t Type, text []byte) *Value {
	v := &a.values.take(1)[0]
	*v = Value{Type: t, Text: text}
	return v
}

// Struct returns a struct with the given fields, which the caller must all set.
func (a *Arena) Struct(names [][]byte) *Value {
	v := a.Scalar(Struct, nil)
	v.Names, v.Items = names, a.items.take(len(names))
	return v
}

// Buffer returns an empty slice with room for n bytes.
func (a *Arena) Buffer(n int) []byte { return a.text.take(n)[:0] }

// slab hands out stale memory from one block. A full block is left to those who
// point into it, and a larger one takes its place.
type slab[T any] struct{ block []T }

func (s *slab[T]) take(n int) []T {
	if s.block == nil || len(s.block)+n > cap(s.block) {
		s.block = make([]T, 0, max(2*cap(s.block), n, 64))
	}
	start := len(s.block)
	s.block = s.block[:start+n]
	return s.block[start : start+n : start+n]
}

func (s *slab[T]) reset() {
	if s.block = s.block[:0]; cap(s.block) > 8*maxKept {
		s.block = nil
	}
}

// index is a list of distinct names that is searched in constant time. Wide ones
// share the arena's map, so only one index may be open at a time.
type index struct {
	arena  *Arena
	names  [][]byte
	hashed int
}

func (x *index) find(name []byte) int {
	if len(x.names) <= narrow {
		for i, known := range x.names {
			if bytes.Equal(known, name) {
				return i
			}
		}
		return -1
	}
	if x.arena.positions == nil {
		x.arena.positions = map[string]int{}
	}
	for ; x.hashed < len(x.names); x.hashed++ {
		known := x.names[x.hashed]
		// The key borrows the name, and close deletes it before the name can change.
		x.arena.positions[unsafe.String(unsafe.SliceData(known), len(known))] = x.hashed
	}
	if i, ok := x.arena.positions[string(name)]; ok {
		return i
	}
	return -1
}

// close deletes key by key, since clearing costs as much as the widest object ever seen.
func (x *index) close() {
	for _, name := range x.names[:x.hashed] {
		delete(x.arena.positions, string(name))
	}
}
