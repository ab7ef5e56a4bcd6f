package connect

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
)

// Integer returns n as a value of type t.
func (a *Arena) Integer(t Type, n int64) *Value {
	return a.Scalar(t, strconv.AppendInt(a.Buffer(20), n, 10))
}

// Float returns f as a Float32 or Float64, in the notation of Java 19 and later.
func (a *Arena) Float(t Type, f float64) *Value {
	bits := 64
	if t == Float32 {
		bits = 32
	}
	return a.Scalar(t, appendFloat(a.Buffer(32), f, bits))
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size == 0 || size >= 1e-3 && size < 1e7:
		if dst = strconv.AppendFloat(dst, f, 'f', -1, bits); f == math.Trunc(f) {
			dst = append(dst, ".0"...)
		}
		return dst
	}
	var room [32]byte
	text := strconv.AppendFloat(room[:0], f, 'e', -1, bits)
	if bytes.IndexByte(text, '.') < 0 {
		// Java prints at least two digits, and the closest two: 4.9E-324, not 5.0E-324.
		text = strconv.AppendFloat(room[:0], f, 'e', 1, bits)
	}
	e := bytes.IndexByte(text, 'e')
	if dst = append(append(dst, text[:e]...), 'E'); text[e+1] == '-' {
		dst = append(dst, '-')
	}
	return append(dst, bytes.TrimLeft(text[e+2:], "0")...)
}

// appendDecimal turns plain notation into BigDecimal's, which has an exponent below 10^-6.
func appendDecimal(dst, plain []byte) []byte {
	unsigned := bytes.TrimPrefix(plain, []byte("-"))
	fraction, small := bytes.CutPrefix(unsigned, []byte("0."))
	digits := bytes.TrimLeft(fraction, "0")
	if len(digits) == 0 {
		digits = []byte("0")
	}
	exponent := len(digits) - 1 - len(fraction)
	if !small || exponent >= -6 {
		return append(dst, plain...)
	}
	dst = append(append(dst, plain[:len(plain)-len(unsigned)]...), digits[0])
	if len(digits) > 1 {
		dst = append(append(dst, '.'), digits[1:]...)
	}
	return strconv.AppendInt(append(dst, 'E'), int64(exponent), 10)
}

// AppendUnscaled appends the digits of a plain decimal as the shortest
// big-endian two's-complement integer.
func AppendUnscaled(dst, plain []byte) []byte {
	var room [24]byte
	whole, fraction, _ := bytes.Cut(plain, []byte("."))
	digits := append(append(room[:0], whole...), fraction...)
	if len(digits) <= 18 {
		n, _ := strconv.ParseInt(string(digits), 10, 64)
		size := 1
		for n>>(8*size-1) != n>>63 {
			size++
		}
		return append(dst, binary.BigEndian.AppendUint64(room[:0], uint64(n))[8-size:]...)
	}
	n, ok := new(big.Int).SetString(string(digits), 10)
	if !ok {
		return dst
	}
	var flip byte
	if n.Sign() < 0 {
		n, flip = n.Not(n), 0xFF
	}
	for _, b := range n.FillBytes(make([]byte, n.BitLen()/8+1)) {
		dst = append(dst, b^flip)
	}
	return dst
}
