package connect

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// The differential test in test/debezium is the authority on the bytes. These
// tests cover what it cannot: hostile sizes, and properties of all inputs.

func expandAs(c Converter, e Expansion, text string) ([]byte, error) {
	var a Arena
	d, err := e.Expand(&a, []byte("payload"), Datum{optional[String], a.Scalar(String, []byte(text))})
	if err != nil {
		return nil, err
	}
	return c.Convert(new([]byte), d)
}

func repeated(n int, format string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, ",")
}

func TestOutputThatSquaresItsInputIsRefused(t *testing.T) {
	for name, text := range map[string]string{
		"a union of many shapes":       `{"a":[` + repeated(20_000, `{"m%d":1}`) + `]}`,
		"a long path to many children": `{"` + strings.Repeat("x", 40_000) + `":{` + repeated(10_000, `"m%d":{}`) + `}}`,
	} {
		if _, err := expandAs(Converter{Format: JSON, Schemas: true}, Expansion{}, text); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: got %v, want ErrTooLarge", name, err)
		}
	}
}

func TestAVeryWideObjectIsKept(t *testing.T) {
	members := repeated(300_000, `"m%d":1`)
	got, err := expandAs(Converter{Format: JSON}, Expansion{}, `{"gone":null,`+members+`}`)
	if err != nil || string(got) != "{"+members+"}" {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestEndlessNestingStaysText(t *testing.T) {
	text := `{"a":` + strings.Repeat("[", 5_000_000)
	if got, err := expandAs(Converter{Format: ToString}, Expansion{}, text); err != nil || string(got) != text {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestUnlikeElementsAreUnitedInTheOrderOfTheText(t *testing.T) {
	got, err := expandAs(Converter{Format: JSON}, Expansion{}, `{"a":[{"y":{"p":1}},{"x":2,"y":{"q":3}}]}`)
	if want := `{"a":[{"y":{"p":1},"x":null},{"y":{"p":null},"x":2}]}`; err != nil || string(got) != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

func TestRecursiveMergeKeepsNestedMembers(t *testing.T) {
	actual, err := expandAs(Converter{Format: JSON}, Expansion{MergeRecursively: true}, `{"a":[{"y":{"p":1}},{"x":2,"y":{"q":3}}]}`)
	if expected := `{"a":[{"y":{"p":1,"q":null},"x":null},{"y":{"p":null,"q":3},"x":2}]}`; err != nil || string(actual) != expected {
		t.Errorf("got %s and %v, expected %s", actual, err, expected)
	}
}

func TestRecursiveMergeRefusesQuadraticWork(t *testing.T) {
	// Each level merges the wide object with an empty one at the same path.
	const depth = 100
	nested := `{` + repeated(50_000, `"m%d":1`) + `}`
	for level := range depth {
		nested = `{"a":[` + nested + `,` + strings.Repeat(`{"a":[`, level) + `{}` + strings.Repeat(`]}`, level) + `]}`
	}
	if _, err := expandAs(Converter{Format: JSON}, Expansion{MergeRecursively: true}, nested); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v, expected ErrTooLarge", err)
	}
}

func FuzzExpand(f *testing.F) {
	for _, seed := range []string{
		`{"a":[{"b":1.50,"c":null},{"b":2.0,"d":[]}],"e":"\ud83d\n😀"}`, `[[],[1]]`, `{"a":1e999,"a":-0}`, `{"a":"\`, "{" + repeated(40, `"%d":1`) + "}",
	} {
		f.Add(seed, true, false)
	}
	f.Fuzz(func(t *testing.T, text string, keepNulls, keepEmpty bool) {
		_, err := new(Arena).parse([]byte(text))
		isJSON := json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)) == nil && text[0] == '{'
		if len(text) < maxNumberLength && isJSON != (err == nil) {
			t.Fatalf("parse says %v, and encoding/json says valid=%v", err, isJSON)
		}
		e := Expansion{KeepNulls: keepNulls, KeepEmptyArrays: keepEmpty}
		if out, err := expandAs(Converter{Format: JSON, Schemas: true}, e, text); err == nil && !json.Valid(out) {
			t.Fatalf("invalid JSON: %s", out)
		}
		for _, format := range []Format{ToString, SimpleHeader} {
			if out, err := expandAs(Converter{Format: format}, e, text); err != nil || utf8.ValidString(text) && !utf8.Valid(out) {
				t.Fatalf("got %q and %v", out, err)
			}
		}
	})
}

func FuzzShortDecimalsAgreeWithDoubles(f *testing.F) {
	f.Add(int32(-10), uint64(50), uint8(2))
	f.Add(int32(9999999), uint64(99999999), uint8(8))
	f.Fuzz(func(t *testing.T, whole int32, fraction uint64, width uint8) {
		text := fmt.Sprintf("%d.%0*d", whole, width%20, fraction)
		v, err := new(Arena).parse([]byte(`{"a":` + text + "}"))
		number, _ := strconv.ParseFloat(text, 64)
		if want := appendFloat(nil, number, 64); err != nil || string(v.Items[0].Text) != string(want) {
			t.Fatalf("%s: want %s; error %v", text, want, err)
		}
	})
}

func TestDoublesThatJava17PrintsDifferently(t *testing.T) {
	for f, want := range map[float64]string{2e23: "2.0E23", 1e23: "1.0E23", math.SmallestNonzeroFloat64: "4.9E-324"} {
		if got := appendFloat(nil, f, 64); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// Debezium's own result here depends on the order of a hash set.
func TestTheFirstShapeInTheTextGivesAMemberItsType(t *testing.T) {
	for text, expands := range map[string]bool{`{"a":[{"p":[1]},{"p":[]}]}`: true, `{"a":[{"p":[]},{"p":[1]}]}`: false} {
		want := text
		if !expands {
			want = strconv.Quote(text)
		}
		if got, err := expandAs(Converter{Format: JSON}, Expansion{KeepEmptyArrays: true}, text); err != nil || string(got) != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}
