package outbox

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The limits of Postgres's numeric, in which jsonb stores numbers.
const (
	maxIntegerDigits  = 131072
	maxFractionDigits = 16383
	maxExponent       = 1<<30 - 2
)

// check fails for what Postgres would refuse, which would abort the caller's transaction.
func (e Event) check() error {
	for _, field := range [][2]string{{"AggregateType", e.AggregateType}, {"AggregateID", e.AggregateID}, {"Type", e.Type}} {
		if field[1] == "" {
			return errors.New("set AggregateType, AggregateID and Type")
		} else if !isText(field[1]) {
			return fmt.Errorf("its %s is not UTF-8 or contains NUL", field[0])
		}
	}
	for name, value := range e.Headers {
		if !isText(name) || !isText(value) {
			return fmt.Errorf("header %q is not UTF-8 or contains NUL", name)
		}
	}
	if len(e.Payload) == 0 {
		return nil
	}
	return checkPayload(e.Payload)
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// checkPayload fails unless jsonb accepts payload. Its errors never quote the payload.
func checkPayload(payload []byte) error {
	allowDuplicates := jsontext.AllowDuplicateNames(true)
	if !jsontext.Value(payload).IsValid(allowDuplicates) {
		return errors.New("its Payload is not JSON in UTF-8, or contains an unpaired surrogate escape")
	}
	tokens := jsontext.NewDecoder(bytes.NewBuffer(payload), allowDuplicates)
	for tokens.PeekKind() != 0 {
		token, _ := tokens.ReadToken() // payload is valid
		switch kind := token.Kind(); {
		case kind == '"' && strings.ContainsRune(token.String(), 0):
			return errors.New(`its Payload contains \u0000, which jsonb cannot store`)
		case kind == '0' && !fitsNumeric(token.String()):
			return errors.New("its Payload contains a number outside the range of jsonb")
		}
	}
	return nil
}

// fitsNumeric reports whether a valid JSON number is within the limits of numeric.
func fitsNumeric(number string) bool {
	mantissa, exponentText, hasExponent := strings.Cut(strings.ToLower(strings.TrimPrefix(number, "-")), "e")
	exponent := 0
	if hasExponent {
		var err error
		if exponent, err = strconv.Atoi(exponentText); err != nil || exponent > maxExponent || exponent < -maxExponent {
			return false
		}
	}
	integer, fraction, _ := strings.Cut(mantissa, ".")
	scale := len(fraction) - exponent
	precision := len(strings.TrimLeft(integer+fraction, "0"))
	return scale <= maxFractionDigits && (precision == 0 || precision-scale <= maxIntegerDigits)
}
