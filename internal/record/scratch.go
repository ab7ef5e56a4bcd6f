package record

import (
	"encoding/json"
	"errors"

	"github.com/tidwall/gjson"
)

// scratch holds the bytes that one record does not borrow from its row. Growing it
// leaves earlier slices on the old array, which stays valid.
type scratch []byte

// reset starts the next record, and lets go of the room that a huge one needed.
func (s *scratch) reset() {
	if cap(*s) > 1<<20 {
		*s = nil
	}
	*s = (*s)[:0]
}

// keep adopts the result of an append to s and returns the new bytes, never nil.
func (s *scratch) keep(grown []byte) []byte {
	added := grown[len(*s):]
	*s = grown
	if len(added) == 0 {
		return []byte{}
	}
	return added
}

// member returns a JSON string unquoted, null as nil, and anything else as written.
func (s *scratch) member(value gjson.Result) []byte {
	switch value.Type {
	case gjson.Null:
		return nil
	case gjson.String:
		return s.keep(append(*s, value.Str...))
	}
	return s.keep(append(*s, value.Raw...))
}

// eachMember visits the members of a JSON object in the order of the text.
func eachMember(text []byte, visit func(name string, value gjson.Result)) error {
	object := gjson.ParseBytes(text)
	// gjson checks nothing; encoding/json also bounds the nesting.
	if !json.Valid(text) || !object.IsObject() {
		return errors.New("not a JSON object")
	}
	object.ForEach(func(name, value gjson.Result) bool {
		visit(name.Str, value)
		return true
	})
	return nil
}
