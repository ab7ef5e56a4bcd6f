package contract

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits on a payload. They bound the recursion of the validator and the encoder,
// and their exact arithmetic, for which 1e999999 is a number of a million digits.
const (
	deepestNesting  = 100
	longestNumber   = 1000
	longestExponent = 3
)

var errNotJSON = errors.New("it is not JSON in UTF-8")

// parseJSON returns a payload as the values that both libraries take. encoding/json's
// decoder would let a repeated member hide from validation, and has no limits.
func parseJSON(payload []byte) (any, error) {
	if !utf8.Valid(payload) || !json.Valid(payload) {
		return nil, errNotJSON
	}
	p := parser{text: string(payload)}
	value := p.value(0)
	return value, p.err
}

// parser reads valid JSON, so it checks no syntax. Its strings share text.
type parser struct {
	text string
	at   int
	err  error
}

// next moves to the next token, and returns its first byte.
func (p *parser) next() byte {
	for ; ; p.at++ {
		if c := p.text[p.at]; c > ' ' && c != ',' && c != ':' {
			return c
		}
	}
}

func (p *parser) value(depth int) any {
	c := p.next()
	if (c == '{' || c == '[') && depth == deepestNesting {
		p.err = fmt.Errorf("it is nested more than %d deep", deepestNesting)
		return nil
	}
	switch c {
	case '{':
		return p.object(depth + 1)
	case '[':
		items := []any{}
		for p.at++; p.err == nil && p.next() != ']'; {
			items = append(items, p.value(depth+1))
		}
		p.at++
		return items
	case '"':
		return p.string()
	case 't':
		p.at += len("true")
		return true
	case 'f':
		p.at += len("false")
		return false
	case 'n':
		p.at += len("null")
		return nil
	}
	return p.number()
}

func (p *parser) object(depth int) map[string]any {
	members := map[string]any{}
	for p.at++; p.err == nil && p.next() != '}'; {
		name, before := p.string(), len(members)
		if members[name] = p.value(depth); len(members) == before && p.err == nil {
			p.err = repeated(name)
		}
	}
	p.at++
	return members
}

func repeated(name string) violation {
	return func(show func(string) string) string { return fmt.Sprintf("member %.60q is given twice", show(name)) }
}

func (p *parser) string() string {
	start, escaped := p.at, false
	for p.at++; p.text[p.at] != '"'; p.at++ {
		if p.text[p.at] == '\\' {
			escaped = true
			p.at++
		}
	}
	p.at++
	if !escaped {
		return p.text[start+1 : p.at-1]
	}
	var unquoted string
	_ = json.Unmarshal([]byte(p.text[start:p.at]), &unquoted) // it is valid
	return unquoted
}

func (p *parser) number() json.Number {
	start, exponent := p.at, ""
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c <= ' ' || c == ',' || c == ']' || c == '}' {
			break
		}
	}
	text := p.text[start:p.at]
	if e := strings.IndexAny(text, "eE"); e >= 0 {
		exponent = strings.TrimLeft(text[e+1:], "+-0")
	}
	if len(text) > longestNumber || len(exponent) > longestExponent {
		p.err = fmt.Errorf("the number at byte %d has more than %d digits, or %d in its exponent", start, longestNumber, longestExponent)
	}
	return json.Number(text)
}
