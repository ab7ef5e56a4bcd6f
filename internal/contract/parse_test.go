package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"testing"
	"unicode/utf8"
)

func FuzzParseAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{`{"a": [1, -2.5e+3, true, false, null, {}, []], "b\"\u00e9": "\\\ud83d\ude00"}`, ` 0 `, `""`, `[[],1]`, `{"a":1,"\u0061":2}`, `{`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		got, err := parseJSON(payload)
		if errors.Is(err, errNotJSON) == (json.Valid(payload) && utf8.Valid(payload)) {
			t.Fatalf("%q: %v", payload, err)
		}
		if err != nil {
			return
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.UseNumber()
		if must(t, decoder.Decode(&want)); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q became %#v, want %#v", payload, got, want)
		}
	})
}
