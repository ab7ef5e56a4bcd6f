package connect

import (
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

// plain marks the bytes that Jackson writes as they are. 0xED may start a lone
// surrogate, and 0xF0 and above start a character that it writes as two escapes.
var plain = func() (table [256]bool) {
	for c := ' '; c < 0xF0; c++ {
		table[c] = c != '"' && c != '\\' && c != 0xED
	}
	return table
}()

// plainPrefix counts the leading plain bytes, eight at a time while they are ASCII.
func plainPrefix(text []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i+8 <= len(text); i += 8 {
		w := binary.LittleEndian.Uint64(text[i:])
		if (w|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&highs != 0 {
			break
		}
	}
	for i < len(text) && plain[text[i]] {
		i++
	}
	return i
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

// appendEscaped appends the inside of a JSON string as Jackson writes it.
func appendEscaped(dst, text []byte) []byte {
	for {
		n := plainPrefix(text)
		if dst, text = append(dst, text[:n]...), text[n:]; len(text) == 0 {
			return dst
		}
		size := 1
		switch c := text[0]; {
		case shortEscapes[c] != 0:
			dst = append(dst, '\\', shortEscapes[c])
		case c < ' ':
			dst = appendCodeUnit(dst, rune(c))
		case startsWithSurrogate(text):
			dst, size = appendCodeUnit(dst, 0xD000|rune(text[1]&0x3F)<<6|rune(text[2]&0x3F)), 3
		default:
			var r rune
			if r, size = utf8.DecodeRune(text); r > 0xFFFF {
				high, low := utf16.EncodeRune(r)
				dst = appendCodeUnit(appendCodeUnit(dst, high), low)
			} else {
				dst = utf8.AppendRune(dst, r)
			}
		}
		text = text[size:]
	}
}

func appendQuoted(dst, text []byte) []byte {
	return append(appendEscaped(append(dst, '"'), text), '"')
}

func appendCodeUnit(dst []byte, r rune) []byte {
	const hex = "0123456789ABCDEF"
	return append(dst, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}

func startsWithSurrogate(text []byte) bool {
	return len(text) >= 3 && text[0] == 0xED && text[1] >= 0xA0
}
