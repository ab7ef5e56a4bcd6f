package connect

import (
	"errors"
	"math"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// Jackson's limits on one token.
const (
	maxNumberLength = 1000
	maxNameLength   = 50_000
	maxStringLength = 20_000_000
)

var errNotJSON = errors.New("not a JSON object")

// parser reads JSON as Jackson's readTree does. A failure sets err and ends every loop.
type parser struct {
	*Arena
	in  []byte
	at  int
	err error
}

// parse reads the object that text starts with. Like Jackson, it ignores what follows.
func (a *Arena) parse(text []byte) (*Value, error) {
	if len(text) == 0 || text[0] != '{' {
		return nil, errNotJSON
	}
	a.itemStack, a.nameStack = a.itemStack[:0], a.nameStack[:0]
	p := parser{Arena: a, in: text}
	v := p.value(1)
	return v, p.err
}

func (p *parser) fail(err error) *Value {
	if p.err == nil {
		p.err = err
	}
	p.at = len(p.in)
	return nil
}

// peek skips white space and returns the next byte, or 0 at the end.
func (p *parser) peek() byte {
	for ; p.at < len(p.in); p.at++ {
		if c := p.in[p.at]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *parser) accept(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.at++
	return true
}

func (p *parser) value(depth int) *Value {
	if p.spent++; p.spent > maxValues {
		return p.fail(ErrTooLarge)
	}
	switch p.peek() {
	case '{':
		return p.container(Struct, '}', depth)
	case '[':
		return p.container(Array, ']', depth)
	case '"':
		text, verbatim := p.quoted(maxStringLength)
		v := p.Scalar(String, text)
		v.verbatim = verbatim
		return v
	case 't':
		return p.Scalar(Boolean, p.word("true"))
	case 'f':
		return p.Scalar(Boolean, p.word("false"))
	case 'n':
		p.word("null")
		return nil
	}
	return p.number()
}

func (p *parser) word(word string) []byte {
	end := p.at + len(word)
	if end > len(p.in) || string(p.in[p.at:end]) != word {
		p.fail(errNotJSON)
		return nil
	}
	p.at = end
	return p.in[end-len(word) : end]
}

func (p *parser) container(t Type, closer byte, depth int) *Value {
	if depth > maxDepth {
		return p.fail(errNotJSON)
	}
	p.at++
	firstItem, firstName := len(p.itemStack), len(p.nameStack)
	for more := !p.accept(closer); more; {
		if t == Struct {
			if p.peek() != '"' {
				return p.fail(errNotJSON)
			}
			name, _ := p.quoted(maxNameLength)
			if p.nameStack = append(p.nameStack, name); !p.accept(':') {
				return p.fail(errNotJSON)
			}
		}
		item := p.value(depth + 1)
		p.itemStack = append(p.itemStack, item)
		if more = p.accept(','); !more && !p.accept(closer) {
			return p.fail(errNotJSON)
		}
	}
	v, items := p.Scalar(t, nil), p.itemStack[firstItem:]
	v.Items = p.items.take(len(items))
	if t == Struct {
		p.members(v, p.nameStack[firstName:], items)
	} else {
		copy(v.Items, items)
	}
	p.itemStack, p.nameStack = p.itemStack[:firstItem], p.nameStack[:firstName]
	return v
}

// members fills an object. A repeated name keeps its first place and its last value.
func (p *parser) members(v *Value, names [][]byte, items []*Value) {
	seen := index{arena: p.Arena, names: p.names.take(len(names))[:0]}
	for i, name := range names {
		at := seen.find(name)
		if at < 0 {
			at, seen.names = len(seen.names), append(seen.names, name)
		}
		v.Items[at] = items[i]
	}
	seen.close()
	v.Names, v.Items = seen.names, v.Items[:len(seen.names)]
}

// quoted reads a string, and reports whether it can be written back as it is.
func (p *parser) quoted(limit int) (text []byte, verbatim bool) {
	start := p.at + 1
	end := start + plainPrefix(p.in[start:])
	verbatim = true
	escaped := false
	for ; end < len(p.in) && p.in[end] != '"' && p.in[end] >= ' '; end++ {
		if verbatim = false; p.in[end] == '\\' {
			escaped = true
			end++
		}
	}
	if end >= len(p.in) || p.in[end] != '"' {
		p.fail(errNotJSON)
		return nil, false
	}
	if text, p.at = p.in[start:end], end+1; escaped {
		text = p.unescape(text)
	}
	if len(text) > limit && utf8.RuneCount(text) > limit {
		p.fail(errNotJSON)
	}
	return text, verbatim
}

var unescapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

func (p *parser) unescape(in []byte) []byte {
	out := p.Buffer(len(in))
	for len(in) > 0 {
		if in[0] != '\\' {
			out, in = append(out, in[0]), in[1:]
			continue
		}
		if c := unescapes[in[1]]; c != 0 {
			out, in = append(out, c), in[2:]
			continue
		}
		r := codeUnit(in)
		if r < 0 {
			p.fail(errNotJSON)
			return nil
		}
		in = in[6:]
		if !utf16.IsSurrogate(r) {
			out = utf8.AppendRune(out, r)
		} else if pair := utf16.DecodeRune(r, codeUnit(in)); pair != utf8.RuneError {
			out, in = utf8.AppendRune(out, pair), in[6:]
		} else {
			out = append(out, 0xED, 0x80|byte(r>>6&0x3F), 0x80|byte(r&0x3F))
		}
	}
	return out
}

// codeUnit returns the value of the \uXXXX that in starts with, or -1.
func codeUnit(in []byte) rune {
	if len(in) < 6 || in[0] != '\\' || in[1] != 'u' {
		return -1
	}
	n, err := strconv.ParseUint(string(in[2:6]), 16, 16)
	if err != nil {
		return -1
	}
	return rune(n)
}

func (p *parser) digits() int {
	start := p.at
	for p.at < len(p.in) && p.in[p.at]-'0' <= 9 {
		p.at++
	}
	return p.at - start
}

// next consumes the next byte if it is a or b, without skipping white space.
func (p *parser) next(a, b byte) bool {
	if p.at == len(p.in) || p.in[p.at] != a && p.in[p.at] != b {
		return false
	}
	p.at++
	return true
}

func (p *parser) number() *Value {
	start := p.at
	p.next('-', '-')
	whole := p.digits()
	valid := whole == 1 || whole > 1 && p.in[p.at-whole] != '0'
	fraction, exponent := 0, 0
	if p.next('.', '.') {
		fraction = p.digits()
		valid = valid && fraction > 0
	}
	if p.next('e', 'E') {
		p.next('+', '-')
		exponent = p.digits()
		valid = valid && exponent > 0
	}
	text := p.in[start:p.at]
	switch {
	case !valid || whole+fraction+exponent > maxNumberLength:
		return p.fail(errNotJSON)
	case fraction+exponent == 0:
		return p.integer(text)
	case exponent == 0 && whole <= 7 && whole+fraction <= 15 && (text[len(text)-fraction-2] != '0' || whole > 1):
		// A double holds 15 digits exactly, and Java prints 1 to 10^7 without an exponent.
		for ; fraction > 1 && text[len(text)-1] == '0'; fraction-- {
			text = text[:len(text)-1]
		}
		return p.Scalar(Float64, text)
	}
	f, _ := strconv.ParseFloat(string(text), 64) // out of range is infinite, as in Java
	return p.Float(Float64, f)
}

func (p *parser) integer(text []byte) *Value {
	const longestInt64 = len("-9223372036854775808")
	switch {
	case string(text) == "-0":
		return p.Scalar(Int32, text[1:])
	case len(text) < 10:
		return p.Scalar(Int32, text)
	case len(text) > longestInt64:
		return p.Scalar(bigInteger, text)
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	switch {
	case err != nil:
		return p.Scalar(bigInteger, text)
	case n < math.MinInt32 || n > math.MaxInt32:
		return p.Scalar(Int64, text)
	}
	return p.Scalar(Int32, text)
}
