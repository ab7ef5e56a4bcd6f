package record

import (
	"strings"
	"testing"
)

func TestDecodeMessage(t *testing.T) {
	for _, c := range []struct{ encoding, content, expected, expectedError string }{
		{"LATIN1", "caf\xe9", "café", ""},
		{"LATIN1", "café", "café", ""},
		{"WIN1252", "\xe9\x81", "é\ufffd", "cannot convert from server_encoding WIN1252"},
		{"EUC_JP", "\xc6\xfc\xcb\xdc", "日本", ""},
		{"EUC_JP", "日本", "日本", ""},
		{"EUC_KR", "\xc3\xa9", "\xc3\xa9", "valid both as UTF-8 and as server_encoding EUC_KR"},
		{"EUC_CN", "\x81\x40", "丂", "cannot convert from server_encoding EUC_CN"},
		{"EUC_TW", `"\u65e5"`, `"\u65e5"`, ""},
		{"EUC_TW", "\xa4\xe9", "\xa4\xe9", "cannot convert messages from server_encoding EUC_TW"},
	} {
		actual, err := DecodeMessage(c.encoding, []byte(c.content))
		if string(actual) != c.expected || (err == nil) != (c.expectedError == "") || err != nil && !strings.Contains(err.Error(), c.expectedError) {
			t.Errorf("%s %q: got %q and error %v, expected %q and error %q", c.encoding, c.content, actual, err, c.expected, c.expectedError)
		}
	}
}
