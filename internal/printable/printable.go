// Package printable keeps users' text from acting on a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line escapes control characters, line ends and invalid UTF-8 as Go would.
func Line(s string) string { return escape(s, false) }

// Text is Line but keeps line feeds.
func Text(s string) string { return escape(s, true) }

func escape(s string, keepLineFeeds bool) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && size == 1; !invalid && unicode.IsGraphic(r) || keepLineFeeds && r == '\n' {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}
