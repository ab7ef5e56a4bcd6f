package printable

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// WriteJSON writes value and a line feed, with a JSON escape for each character that Line
// would escape. encoding/json leaves DEL, C1 controls and bidirectional overrides as they are.
// An empty indent writes a single line.
func WriteJSON[T any](w io.Writer, value T, indent string) error {
	encoded, err := json.Marshal(value)
	if indent != "" {
		encoded, err = json.MarshalIndent(value, "", indent)
	}
	if err != nil {
		return err
	}
	escaped := make([]byte, 0, len(encoded)+1)
	for _, r := range string(encoded) {
		// Only a string can hold a character above '~', and encoding/json has escaped those below ' '.
		if r <= '~' || unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(escaped, '\n'))
	return err
}
